"""What a server returns, as text and images for the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import orjson

from lurus_protocol import codec
from lurus_server.core.errors import ToolError
from lurus_server.tools.base import ToolResult
from lurus_server.tools.images import fit_image

if TYPE_CHECKING:
    from lurus_server.core.conversation import ImageBlock, Json

MAX_IMAGES = 20


async def tool_result(result: Json) -> ToolResult:
    texts: list[str] = []
    images: list[ImageBlock] = []
    for block in result.get("content", ()):
        part = block.get("resource", block)
        if block["type"] == "resource_link":
            texts.append(f"[Resource {block['name']}: {block['uri']}]")
        elif "text" in part:
            texts.append(f"[{part['uri']}]\n{part['text']}" if "uri" in part else part["text"])
        elif len(images) < MAX_IMAGES:
            try:
                image, words = await fit_image("It", part.get("data") or part.get("blob") or "")
            except ToolError as error:
                texts.append(f"[Left out: {part.get('mimeType') or block['type']} data. {error}]")
            else:
                images.append(image)
                texts.append(f"[Image: {words}]")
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
