"""Scales an image to what providers accept."""

import base64
import io
from typing import Any

from PIL import Image, ImageOps, UnidentifiedImageError

# An image is sent again with every request, so a photograph is not kept as a large PNG.
_LOSSLESS_BYTES = 1_000_000


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the scaled image and a note on it, or nothing if the image fits as it is."""
    try:
        opened = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP"))
    except UnidentifiedImageError:
        raise ValueError("it is damaged") from None
    side, (width, height) = options["side"], opened.size
    # OpenAI refuses animations. A phone's JPEG with a second picture in it (MPO) is none.
    animated = opened.format in ("GIF", "WEBP") and getattr(opened, "is_animated", False)
    if max(width, height) <= side and len(data) <= options["bytes"] and not animated:
        return {}
    opened.draft("RGB", (side, side))  # a JPEG then decodes at a fraction of its size
    image = ImageOps.exif_transpose(opened)
    if image.mode == "I;16":  # `convert` would clip these greys to white
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    kind, encoded = _encode(image, lossless=opened.format not in ("JPEG", "MPO"))
    notes = ["its first frame"] * animated
    if max(width, height) > side:
        turned = (width > height) != (image.width > image.height)
        before = f"{height}x{width}" if turned else f"{width}x{height}"
        notes.append(f"scaled from {before} to {image.width}x{image.height}")
    return {
        "mediaType": f"image/{kind}",
        "data": base64.b64encode(encoded).decode(),
        "note": ", ".join(notes) or "compressed",
    }


def _encode(image: Image.Image, *, lossless: bool) -> tuple[str, bytes]:
    if lossless:
        image.save(file := io.BytesIO(), "PNG", compress_level=3)
        if file.tell() <= _LOSSLESS_BYTES:
            return "png", file.getvalue()
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image if image.mode == "RGBA" else None)
    flat.save(file := io.BytesIO(), "JPEG", quality=80)
    return "jpeg", file.getvalue()
