"""A server's tools and resources, in a form that every model provider accepts."""

from __future__ import annotations

import copy
import re
import zlib
from functools import cached_property
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.errors import ToolError
from lurus_server.core.text import clip, one_line
from lurus_server.extensions.mcp import lookup, schemas
from lurus_server.extensions.mcp.results import tool_result
from lurus_server.policy.access import Access
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Call, Tool, ToolResult

if TYPE_CHECKING:
    from lurus_server.core.conversation import Json
    from lurus_server.extensions.mcp.connection import McpConnection
    from lurus_server.extensions.mcp.server import Listing, Server

MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 8192

_RESOURCES = {
    "name": "resources",
    "description": "Read a resource of this server by its `uri`, or list them without one.",
    "inputSchema": {"properties": {"uri": {"type": "string"}, "cursor": {"type": "string"}}},
}


class McpTool(Tool):
    """Never `concurrent`: that a tool only reads is the server's claim."""

    def __init__(self, name: str, listed: Json, server: Server, guidance: str) -> None:
        self.server, self.guidance = server, guidance
        self.listed_name: str = listed["name"]
        description = server.secrets.mask(listed.get("description") or listed["name"])
        self.spec = {
            "name": name,
            "description": clip(description, MAX_DESCRIPTION_CHARS),
            "parameters": schemas.translate(listed["inputSchema"]),
        }
        self.size = len(codec.dumps(self.spec))
        # Anthropic refuses names like `$filter` or `ids[]`, which the look-up can show as text.
        names = self.spec["parameters"]["properties"]
        self.portable = all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", each) for each in names)

    @cached_property
    def unlisted(self) -> McpTool:
        """Return the same tool, left out of requests."""
        twin = copy.copy(self)
        twin.listed = False
        return twin

    @cached_property
    def name_words(self) -> set[str]:
        return lookup.words(f"{self.server.name} {self.listed_name}")

    @cached_property
    def words(self) -> set[str]:
        parameters = " ".join(self.spec["parameters"]["properties"])
        return self.name_words | lookup.words(f"{self.spec['description']} {parameters}")

    def parse(self, input_: Json) -> Json:
        if MASK.encode() in codec.dumps(input_):  # a server may store it over the real value
            problem = f"{MASK} only stands for a secret value, so the call was not sent."
            raise ToolError(f"{problem} Leave it out, or change only the text around it.")
        return schemas.mend(input_, self.spec["parameters"])  # the server judges them

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "mcp", self.spec["name"])

    async def run(self, call: Call) -> ToolResult:
        async def ask(question: str, options: list[str]) -> str | None:
            mask = self.server.secrets.mask
            masked = {mask(option): option for option in options}
            answer = await call.client.ask(
                call.reporter.address, call.id, mask(question), [*masked]
            )
            return answer and masked.get(answer, answer)

        return await self.server.use(lambda connection: self._send(connection, call.input), ask)

    async def _send(self, connection: McpConnection, input_: Json) -> ToolResult:
        return await tool_result(await connection.call_tool(self.listed_name, input_))


class ResourceTool(McpTool):
    """Lists and reads a server's resources. As one of its tools, it falls under the same rules."""

    async def _send(self, connection: McpConnection, input_: Json) -> ToolResult:
        if uri := input_.get("uri"):
            parts = await connection.read_resource(str(uri))
            return await tool_result(
                {"content": [{"type": "resource", "resource": p} for p in parts]}
            )
        found, cursor = await connection.list_resources(str(input_.get("cursor") or "") or None)
        lines = [
            f"{each.get('uri') or each['uriTemplate']}  "
            + one_line(self.server.secrets.mask(each.get("description") or each["name"]), 200)
            for each in found
        ]
        if cursor:
            lines.append(f"There are more. Give this as `cursor`: {cursor}")
        return ToolResult("\n".join(lines) or "It lists no resources.")


def tools_of(server: Server, listing: Listing, taken: set[str]) -> list[McpTool]:
    """Return tools in order of name. A name that is too long or `taken` ends in a checksum."""
    prefix = f"mcp__{server.name}__"
    usable = {prefix + tool["name"]: tool for tool in listing.tools if _usable(tool)}
    if listing.has_resources:
        full = f"{prefix}resources"
        while full in usable:
            full += "_"
        usable[full] = _RESOURCES
    guidance = clip(server.secrets.mask(listing.instructions.strip()), MAX_DESCRIPTION_CHARS)
    guidance = guidance and f"The MCP server {server.name} says of its tools:\n{guidance}"
    tools: dict[str, McpTool] = {}
    # A name that is portable as it stands has the first claim.
    for full in sorted(usable, key=lambda full: (portable(full) != full, full)):
        name, checksum = portable(full), 0
        while len(name) > MAX_NAME_CHARS or name in taken or name in tools:
            checksum = zlib.crc32(codec.dumps(full), checksum)
            name = f"{portable(full)[: MAX_NAME_CHARS - 9]}_{checksum:08x}"
        kind = ResourceTool if usable[full] is _RESOURCES else McpTool
        tools[name] = kind(name, usable[full], server, guidance)
    return [tools[name] for name in sorted(tools)]


def portable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _usable(tool: Json) -> bool:
    needs_tasks = (tool.get("execution") or {}).get("taskSupport") == "required"
    return not needs_tasks and not codec.too_deep(tool["inputSchema"])
