"""A server's tools and their results, in a form that every model provider accepts."""

from __future__ import annotations

import binascii
import re
import zlib
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.text import clip
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, Tool, ToolResult
from lurus_server.tools.read import MAX_IMAGE_BYTES, image_type

if TYPE_CHECKING:
    from lurus_server.core.conversation import ImageBlock, Json
    from lurus_server.extensions.mcp.server import Server

MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 8192
MAX_IMAGES = 20

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINATORS, "not", "enum", "$schema")


class McpTool(Tool):
    """Never `concurrent`: that a tool only reads is the server's claim."""

    def __init__(self, name: str, listed: Json, server: Server) -> None:
        self._server = server
        self._listed_name: str = listed["name"]
        description = server.secrets.mask(listed.get("description") or listed["name"])
        self.spec = {
            "name": name,
            "description": clip(description, MAX_DESCRIPTION_CHARS),
            "parameters": _parameters(listed["inputSchema"]),
        }

    def parse(self, input_: Json) -> Json:
        return input_  # the server judges them

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "mcp", self.spec["name"])

    async def run(self, call: Call) -> ToolResult:
        return _result(await self._server.call(self._listed_name, call.input))


def tools_of(server_name: str, server: Server, listing: list[Json], taken: set[str]) -> list[Tool]:
    """In order of name. A name that is too long or `taken` ends in a checksum."""
    usable = {f"mcp__{server_name}__{tool['name']}": tool for tool in listing if _usable(tool)}
    tools: dict[str, Tool] = {}
    # A name that is portable as it stands has the first claim.
    for full in sorted(usable, key=lambda full: (_portable(full) != full, full)):
        name, checksum = _portable(full), 0
        while len(name) > MAX_NAME_CHARS or name in taken or name in tools:
            checksum = zlib.crc32(codec.dumps(full), checksum)
            name = f"{_portable(full)[: MAX_NAME_CHARS - 9]}_{checksum:08x}"
        tools[name] = McpTool(name, usable[full], server)
    return [tools[name] for name in sorted(tools)]


def _portable(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _usable(tool: Json) -> bool:
    needs_tasks = (tool.get("execution") or {}).get("taskSupport") == "required"
    return not needs_tasks and not codec.too_deep(tool["inputSchema"])


def _parameters(schema: Json) -> Json:
    """Providers refuse a whole request unless each schema is a plain object at its top."""
    branches = [
        branch
        for key in _COMBINATORS
        if isinstance(schema.get(key), list)
        for branch in schema[key]
    ]
    properties: Json = {}
    for part in (*branches, schema):
        if isinstance(part, dict) and isinstance(part.get("properties"), dict):
            properties |= part["properties"]
    kept = {k: v for k, v in schema.items() if k not in _NOT_AT_THE_TOP and v is not None}
    return kept | {"type": "object", "properties": properties}


def _result(result: Json) -> ToolResult:
    texts: list[str] = []
    images: list[ImageBlock] = []
    for block in result.get("content", ()):
        part = block.get("resource", block)
        if block["type"] == "resource_link":
            texts.append(f"[Resource {block['name']}: {block['uri']}]")
        elif "text" in part:
            texts.append(f"[{part['uri']}]\n{part['text']}" if "uri" in part else part["text"])
        elif len(images) < MAX_IMAGES and (image := _image(part.get("data") or part.get("blob"))):
            images.append(image)
            texts.append(f"[Image: {image['mediaType']}]")
        else:
            texts.append(
                f"[Left out: {part.get('mimeType') or block['type']} data. Only {MAX_IMAGES} PNG, "
                f"JPEG, GIF or WebP images of up to {MAX_IMAGE_BYTES:,} bytes can be shown.]"
            )
    # A server should repeat its structured result as text, but not all do.
    has_text = any(block["type"] == "text" for block in result.get("content", ()))
    if not has_text and result.get("structuredContent") is not None:
        texts.append(codec.dumps(result["structuredContent"]).decode())
    failed = bool(result.get("isError"))
    return ToolResult("\n".join(texts) or "[No content]", failed, tuple(images))


def _image(encoded: str | None) -> ImageBlock | None:
    """Judged by its bytes: a provider refuses every later request over one mislabelled image."""
    try:
        data = binascii.a2b_base64(encoded or "")
    except ValueError:
        return None
    if len(data) > MAX_IMAGE_BYTES or not (media_type := image_type(data)):
        return None
    clean = binascii.b2a_base64(data, newline=False).decode()
    return {"type": "image", "mediaType": media_type, "data": clean}
