"""The two tools through which a model finds and calls tools that its requests leave out.

A schema that was found is an ordinary result. So the request's tool list, and with it the
provider's cache, never changes, and a resume or a compaction has nothing to restore.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping

import trio

from lurus_protocol import codec
from lurus_server.core.conversation import MCP_CALL, Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.mcp.server import SharedServer
from lurus_server.mcp.tools import McpTool, split_words, words
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, Tool, ToolResult, tool_spec

_UNNAMED_WAIT_SECONDS = 15
_FULL_MATCHES = 5
_FULL_BYTES = 24_000
_NAMED_MATCHES = 20
_SUMMARY_WORDS = 24
_SUMMARIES_CHARS = 3000


class McpSearch(Tool):
    """The tool that finds MCP tools by keyword, and shows their schemas."""

    concurrent = True

    def __init__(
        self, servers: Mapping[SharedServer, str], tools: Callable[[], list[McpTool]]
    ) -> None:
        """Search `tools`. Each of the `servers` comes with a summary of what it offers."""
        self._servers, self._tools = list(servers), tools
        room = max(40, _SUMMARIES_CHARS // len(servers))
        lines = (one_line(f"- {each.name}: {text}", room) for each, text in servers.items())
        self.spec = tool_spec(
            "McpSearch",
            f"Find more tools, to call with {MCP_CALL}. Search before you conclude that you lack "
            "a tool. `query` is a few keywords or a tool's name; without it, all names are listed. "
            "The servers:\n" + "\n".join(lines),
            {},
            {"query": {"type": "string"}, "server": {"type": "string"}},
        )

    def access(self, input_: Json) -> Access:
        return Access("McpSearch", "none", input_.get("query", ""))

    async def run(self, call: Call) -> ToolResult:
        query, named = call.input.get("query", ""), call.input.get("server")
        servers = [each for each in self._servers if not named or each.name == named]
        if not servers:
            names = ", ".join(each.name for each in self._servers)
            raise ToolError(f"There is no such server. Use one of: {names}.")

        def search() -> list[McpTool]:
            return ranked([t for t in self._tools() if not named or t.server in servers], query)

        async def wait(server: SharedServer) -> None:
            await server.wait_for_start()
            if search():  # a mute server must not hold up what another can answer
                nursery.cancel_scope.cancel()

        if starting := [each for each in servers if each.state == "starting" and not search()]:
            with trio.move_on_after(math.inf if named else _UNNAMED_WAIT_SECONDS):
                async with trio.open_nursery() as nursery:
                    for server in starting:
                        nursery.start_soon(wait, server)
        found = search()
        if not found:
            parts = ["No tool matches. Try other words, or leave `query` out."]
        else:
            parts = _described(found) if query.strip() else [_names(found)]
        for server in servers:
            if server.state == "starting":
                parts.append(f"{server.name} is still starting. Give it as `server` to wait.")
            elif server.state == "failed":
                parts.append(f"{server.name} has failed. {server.message}")
        return ToolResult("\n\n".join(parts))


class McpCall(Tool):
    """The wrapper of a found tool's call. The gate takes it off, unless the call is malformed."""

    def __init__(self) -> None:
        arguments = {"type": "object", "additionalProperties": True}
        self.spec = tool_spec(
            MCP_CALL,
            "Call a tool that McpSearch found, with arguments that follow its schema.",
            {"name": {"type": "string"}, "arguments": arguments},
        )

    def parse(self, input_: Json) -> Json:
        problem = "Give `name`, a full name from McpSearch (mcp__SERVER__TOOL), and `arguments`"
        raise ToolError(f"{problem}, an object that holds all of that tool's arguments.")

    def access(self, input_: Json) -> Access:
        raise AssertionError("unreachable")

    async def run(self, call: Call) -> ToolResult:
        raise AssertionError("unreachable")


def summary(tool_names: list[str]) -> str:
    """Return the words that are most common in a server's tool names."""
    counts = Counter(word for name in tool_names for word in split_words(name))
    common = " ".join(word for word, _ in counts.most_common(_SUMMARY_WORDS))
    return common or "it was slow to start; search with `server` to see its tools"


def ranked(tools: list[McpTool], query: str) -> list[McpTool]:
    """Return the tools that match, best first. Rare words and words of the name count most."""
    asked = set(re.split(r"[\s,]+", query))
    exact = [tool for tool in tools if tool.spec["name"] in asked]
    if exact or not (wanted := words(query)):
        return exact or tools
    scores: dict[McpTool, float] = {}
    for word in sorted(wanted):
        holders = [tool for tool in tools if word in tool.words]
        for tool in holders:
            weight = 2 + 1 / len(tool.name_words) if word in tool.name_words else 1
            scores[tool] = scores.get(tool, 0) + weight * math.log(1 + len(tools) / len(holders))
    return sorted(scores, key=lambda tool: (tool.listed_name not in asked, -scores[tool]))


def _described(found: list[McpTool]) -> list[str]:
    full = found[:_FULL_MATCHES]
    while len(full) > 1 and sum(tool.size for tool in full) > _FULL_BYTES:
        full.pop()
    parts = [codec.dumps(tool.spec).decode() for tool in full]
    if others := found[len(full) : len(full) + _NAMED_MATCHES]:
        parts.append(_names(others))
    return [*parts, *dict.fromkeys(tool.guidance for tool in full if tool.guidance)]


def _names(tools: list[McpTool]) -> str:
    return "Search for a name to get its schema: " + ", ".join(tool.spec["name"] for tool in tools)
