"""Makes images fit for a model, whether Read, an attachment or an MCP server brings them."""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.tools.files.conversion import convert

if TYPE_CHECKING:
    from lurus_server.core.messages import ImageBlock

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among providers
MAX_IMAGE_SIDE = 2000  # Anthropic refuses more once a conversation holds over 20 images
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


def image_type(head: bytes) -> str | None:
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)


async def fit_image(name: str, data: bytes | str) -> tuple[ImageBlock, str]:
    """Return an image, given as bytes or base64, and words such as "image/png, scaled from …".

    Its bytes decide its type: a provider refuses every later request over one wrong label.
    """
    try:
        data = binascii.a2b_base64(data) if isinstance(data, str) else data
    except ValueError:
        data = b""
    if not (media_type := image_type(data)):
        raise ToolError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it to one.")
    if media_type != "image/png" or not _is_ready(data):
        new = await convert("image", name, data, side=MAX_IMAGE_SIDE, bytes=MAX_IMAGE_BYTES)
        if new:
            words = f"{new['mediaType']}, {new['note']}"
            return {"type": "image", "mediaType": new["mediaType"], "data": new["data"]}, words
    encoded = binascii.b2a_base64(data, newline=False).decode()
    return {"type": "image", "mediaType": media_type, "data": encoded}, media_type


def _is_ready(png: bytes) -> bool:
    """Tell whether a PNG is small, whole and upright. That spares most screenshots a process."""
    side = max(int.from_bytes(png[16:20]), int.from_bytes(png[20:24]))
    is_small = side <= MAX_IMAGE_SIDE and len(png) <= MAX_IMAGE_BYTES
    return is_small and png[-8:-4] == b"IEND" and b"eXIf" not in png


async def add_image(images: list[ImageBlock], data: str, description: str) -> str:
    """Add a tool's image to its result's `images` if it can be shown, and return its caption."""
    try:
        image, caption = await fit_image("It", data)
    except ToolError as error:
        return f"[Left out: {description}. {error}]"
    images.append(image)
    return f"[Image: {caption}]"
