"""Says what fills the model's window, in labelled parts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_protocol import codec
from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.compaction import COMPACT_AT, SUMMARY_START
from lurus_server.agent.context.history import History, estimate, tokens_in
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.context.system_prompt import refresh_epoch
from lurus_server.core.text import one_line
from lurus_server.core.waiting import step_aside
from lurus_server.tools.catalog import describe

if TYPE_CHECKING:
    from lurus_protocol.requests import ContextPart, ContextReport
    from lurus_server.core.messages import Message, ToolSpec, UserBlock

MAX_ITEMS = 5
_LABEL_CHARS = 80
_ORDER = (
    "System prompt", "Instructions", "Tools", "MCP tools", "Skills", "Summary", "Messages",
    "Thinking", "Answers", "Tool calls", "Tool results",
)  # fmt: skip
_TAGGED_PARTS = {"instructions": "Instructions", "skill": "Skills", "pull_request": "Messages"}


class _Piece(NamedTuple):
    part: str
    item: str  # empty for what has no name of its own
    tokens: int


async def describe_contents(context: AgentContext) -> ContextReport:
    """Describe the main agent's conversation as it stands. Nothing is recorded or sent."""
    history = context.history
    start = history if history.epoch_record else await _first_request(context)
    if history.epoch_record:  # also if a prompt has begun meanwhile
        start, total = history, history.tokens
    else:
        total = start.tokens + sum(map(estimate, history.epoch.messages))
    pieces = [
        *_of_system_prompt(context, start.epoch.system),
        *map(_of_tool, start.epoch.tools),
        *_of_messages(history.epoch.messages, context.environment.workspace.cwd),
    ]
    window = context.model_config.window
    return {
        "contextTokens": total,
        "contextWindow": window,
        "compactsAtTokens": int(window * COMPACT_AT),
        "parts": _parts(pieces, total),
    }


async def _first_request(context: AgentContext) -> History:
    """Return a history with the system prompt and tools that a first request would have."""
    step_aside(keep_order=False)
    if context.toolbox.mcp:  # since one that a list of tools goes without stays out of later ones
        await context.toolbox.mcp.wait()
    history = History()
    history.orientation = await context.briefing.describe_project()
    refresh_epoch(context._replace(recorder=Recorder(history)), await context.toolbox.all())
    return history


def _of_system_prompt(context: AgentContext, system: str) -> Iterator[_Piece]:
    mcp = context.toolbox.mcp
    for text, server in {t.guidance: t.server.name for t in (mcp.listed() if mcp else ())}.items():
        if text and text in system:
            system = system.replace(text, "", 1)
            yield _Piece("MCP tools", server, tokens_in(text))
    appended = context.environment.config.options.get("appendSystemPrompt", "")
    if appended and system.endswith(appended):
        system = system.removesuffix(appended)
        yield _Piece("System prompt", "", tokens_in(appended))
    own, *files = re.split(r"(?m)^# Instructions from (.*)$", system)
    yield _Piece("System prompt", "", tokens_in(own))
    for name, text in zip(files[::2], files[1::2], strict=True):
        yield _Piece("Instructions", name, tokens_in(text))


def _of_tool(spec: ToolSpec) -> _Piece:
    name, tokens = spec["name"], tokens_in(codec.dumps(spec))
    if name.startswith("mcp__"):
        return _Piece("MCP tools", name.split("__")[1], tokens)
    return _Piece("MCP tools" if name in ("McpSearch", "McpCall") else "Tools", name, tokens)


def _of_messages(messages: list[Message], cwd: Path) -> Iterator[_Piece]:
    results: dict[str, tuple[str, str]] = {}  # the part and the item, by the call's id
    for message in messages:
        if message["role"] == "user":
            yield from map(_of_user_block, message["content"])
        elif message["role"] == "tool":
            yield _Piece(*results[message["result"]["id"]], estimate(message))
        else:
            for block in message["content"]:
                tokens = estimate({"role": "assistant", "content": [block]})
                if block["type"] != "tool_call":
                    yield _Piece("Answers" if block["type"] == "text" else "Thinking", "", tokens)
                    continue
                title = describe(block, cwd)["title"]
                yield _Piece("Tool calls", title, tokens)
                if block["name"] == "Skill":
                    results[block["id"]] = "Skills", str(block["input"].get("skill"))
                else:
                    results[block["id"]] = "Tool results", title


def _of_user_block(block: UserBlock) -> _Piece:
    tokens = estimate({"role": "user", "content": [block]})
    if block["type"] != "text":
        return _Piece("Messages", "Images", tokens)
    start = block["text"][:1000]
    if start.startswith(SUMMARY_START):
        return _Piece("Summary", "", tokens)
    if (tag := re.match(r"""<(\w+) name=['"](.*)['"]>\n""", start)) and tag[1] in _TAGGED_PARTS:
        return _Piece(_TAGGED_PARTS[tag[1]], tag[2], tokens)
    return _Piece("Messages", start, tokens)


def _parts(pieces: list[_Piece], total: int) -> list[ContextPart]:
    """Group the pieces, and scale their estimates so that the parts add up to `total`."""
    by_part = {label: Counter[str]() for label in _ORDER}
    for piece in pieces:
        by_part[piece.part][piece.item] += piece.tokens
    estimated = max(sum(piece.tokens for piece in pieces), 1)
    parts: list[ContextPart] = []
    so_far = 0
    for label, items in by_part.items():
        before, so_far = so_far, so_far + items.total()
        if tokens := so_far * total // estimated - before * total // estimated:
            del items[""]
            parts.append({"label": label, "tokens": tokens, "items": []})
            for name, size in items.most_common(MAX_ITEMS):
                parts[-1]["items"].append(
                    {"label": one_line(name, _LABEL_CHARS), "tokens": size * total // estimated}
                )
    return parts
