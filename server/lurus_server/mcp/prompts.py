"""The prompts of servers, as commands named `/mcp__SERVER__PROMPT`."""

from __future__ import annotations

import re

from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.core.waiting import step_aside
from lurus_server.mcp.server import SharedServer
from lurus_server.mcp.session import McpServers
from lurus_server.mcp.tools import portable, tool_result
from lurus_server.project.commands import Command
from lurus_server.project.templates import Piece

_WORD = r"""(?:([\w.-]+)=)?(?:"([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+))\s*"""


async def prompt_commands(held: McpServers, wanted: str | None) -> list[Command]:
    """Return the commands. Only the server of a `wanted` name is awaited to its deadline."""
    if wanted is None:
        step_aside(keep_order=False)
    elif not wanted.startswith("mcp__"):
        return []
    for server in held.servers.values():
        if wanted and wanted.startswith(portable(f"mcp__{server.name}__")):
            await server.wait_for_start()
            if not server.listing:
                problem = f"The MCP server {server.name} is not running."
                raise LurusError("invalid_request", f"{problem} {server.message}")
    await held.refresh()
    return [
        _command(server, prompt)
        for server in held.servers.values()
        for prompt in (server.listing.prompts if server.listing else ())
    ]


def read_arguments(text: str, names: list[str]) -> dict[str, str]:
    """Assign words to `names`, in order or as `name=value`. The last name takes all the rest."""
    values: dict[str, str] = {}
    words: list[tuple[str, re.Match[str]]] = []
    for match in re.finditer(_WORD, text):
        value = match[2] or match[3] or match[4] or ""
        if match[1] in names:
            values[match[1]] = value
        else:
            words.append((match[0].rstrip() if match[1] else value, match))
    free = [name for name in names if name not in values]
    values |= {name: value for name, (value, _) in zip(free, words, strict=False)}
    if len(words) > len(free):
        if not free:
            raise ValueError("It has no argument left for " + one_line(repr(words[0][0])))
        values[free[-1]] = "".join(match[0] for _, match in words[len(free) - 1 :]).rstrip()
    return values


def _command(server: SharedServer, prompt: Json) -> Command:
    name = portable(f"mcp__{server.name}__{prompt['name']}")
    required = {each["name"]: each.get("required") for each in prompt.get("arguments") or ()}
    hint = one_line(" ".join(f"<{n}>" if needed else f"[{n}]" for n, needed in required.items()))

    async def expand(text: str) -> list[Piece]:
        try:
            values = read_arguments(text, list(required))
            if missing := [n for n, needed in required.items() if needed and n not in values]:
                raise ValueError(f"It needs {one_line(missing[0])}")
            messages = await server.use(lambda peer: peer.get_prompt(prompt["name"], values))
        except (ValueError, ToolError) as error:
            cause = server.secrets.mask(str(error)).rstrip(".")
            raise LurusError("invalid_request", f"{cause}. Usage: /{name} {hint}".strip()) from None
        texts = [await _text(message) for message in messages]
        return [Piece(server.secrets.mask("\n\n".join(texts)))]

    description = server.secrets.mask(prompt.get("description") or prompt.get("title") or "")
    return Command(name, one_line(description), hint, expand, mentions_files=False)


async def _text(message: Json) -> str:
    result = await tool_result({"content": [message["content"]]})
    text = "[An image was left out.]" if result.images else result.text
    return f"Assistant: {text}" if message["role"] == "assistant" else text
