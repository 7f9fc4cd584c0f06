"""A server's tools, resources and results, in a form that every model provider accepts."""

from __future__ import annotations

import copy
import re
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson

from lurus_protocol import codec
from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import clip, one_line
from lurus_server.mcp import schemas
from lurus_server.mcp.calls import ServerListing
from lurus_server.mcp.server import SharedServer
from lurus_server.policy.access import Access
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Call, Tool, ToolResult
from lurus_server.tools.files.images import add_image

if TYPE_CHECKING:
    from lurus_server.core.messages import ImageBlock
    from lurus_server.mcp.connection import McpConnection

MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 8192
MAX_IMAGES = 20

_RESOURCES = {
    "name": "resources",
    "description": "Read a resource of this server by its `uri`, or list them without one.",
    "inputSchema": {"properties": {"uri": {"type": "string"}, "cursor": {"type": "string"}}},
}


class McpTool(Tool):
    """One tool of a server. It is never `concurrent`: that it only reads is the server's claim."""

    def __init__(self, name: str, listed: Json, server: SharedServer, guidance: str) -> None:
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
        return words(f"{self.server.name} {self.listed_name}")

    @cached_property
    def words(self) -> set[str]:
        parameters = " ".join(self.spec["parameters"]["properties"])
        return self.name_words | words(f"{self.spec['description']} {parameters}")

    def effect(self, call: Call) -> Effect:
        return "anything"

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
            answer = await call.environment.client.ask(
                call.reporter.address, call.id, mask(question), [*masked]
            )
            return answer and masked.get(answer, answer)

        return await self.server.use(lambda connection: self._send(connection, call.input), ask)

    async def _send(self, connection: McpConnection, input_: Json) -> ToolResult:
        return await tool_result(await connection.call_tool(self.listed_name, input_))


class ResourceTool(McpTool):
    """The tool that lists and reads a server's resources, under the rules for its other tools."""

    async def _send(self, connection: McpConnection, input_: Json) -> ToolResult:
        if uri := input_.get("uri"):
            parts = await connection.read_resource(str(uri))
            content = [{"type": "resource", "resource": part} for part in parts]
            return await tool_result({"content": content})
        found, cursor = await connection.list_resources(str(input_.get("cursor") or "") or None)
        lines = [
            f"{each.get('uri') or each['uriTemplate']}  "
            + one_line(self.server.secrets.mask(each.get("description") or each["name"]), 200)
            for each in found
        ]
        if cursor:
            lines.append(f"There are more. Give this as `cursor`: {cursor}")
        return ToolResult("\n".join(lines) or "It lists no resources.")


def tools_of(server: SharedServer, listing: ServerListing, taken: set[str]) -> list[McpTool]:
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


def words(text: str) -> set[str]:
    """Return the words of a text, such that `listIssues` meets "list an issue"."""
    return {re.sub(r"(?<=...)(ies|es|s|e|y)$", "", word) for word in split_words(text)}


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


async def tool_result(result: Json) -> ToolResult:
    """Convert what a server returned to text and images for the model."""
    texts: list[str] = []
    images: list[ImageBlock] = []
    for block in result.get("content", ()):
        part = block.get("resource", block)
        if block["type"] == "resource_link":
            texts.append(f"[Resource {block['name']}: {block['uri']}]")
        elif "text" in part:
            texts.append(f"[{part['uri']}]\n{part['text']}" if "uri" in part else part["text"])
        elif len(images) < MAX_IMAGES:
            data, kind = part.get("data") or part.get("blob"), part.get("mimeType") or block["type"]
            texts.append(await add_image(images, data or "", f"{kind} data"))
        else:
            texts.append(f"[Left out: more data. Only {MAX_IMAGES} images can be shown.]")
    structured = result.get("structuredContent")
    if structured is not None and not _repeated(structured, result.get("content", ())):
        texts.append(codec.dumps(structured).decode())
    failed = bool(result.get("isError"))
    return ToolResult("\n".join(texts) or "[No content]", failed, tuple(images))


def _repeated(structured: Any, content: list[Json]) -> bool:
    """Tell whether the text says the same. Many servers give only a summary there."""
    texts = [block["text"] for block in content if block["type"] == "text"]
    parsed = list(map(_parsed, texts))
    # The official SDKs wrap a plain value in an object, and give a list as a block for each item.
    wrapped = structured.values() if isinstance(structured, dict) and len(structured) == 1 else ()
    forms = (*texts, *parsed, texts, parsed, content) if texts else ()
    return any(value in forms for value in (structured, *wrapped))


def _parsed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except ValueError:
        return text
