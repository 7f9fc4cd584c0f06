"""Turns an image upright, and scales it to what providers accept."""

import base64
import io
from typing import Any

from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

# An image is sent again with every request, so a photograph is not kept as a large PNG.
_LOSSLESS_BYTES = 1_000_000


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the scaled image and a note on it, or nothing if the image fits as it is."""
    ImageFile.LOAD_TRUNCATED_IMAGES = True  # for the header, whose damaged metadata viewers ignore
    try:
        opened = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP"))
    except UnidentifiedImageError:
        raise ValueError("it is damaged") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False
    side, (width, height) = options["side"], opened.size
    # OpenAI refuses animations. A phone's JPEG with a second picture in it (MPO) is none.
    animated = opened.format in ("GIF", "WEBP") and getattr(opened, "is_animated", False)
    opened.draft("RGB", (side, side))  # a JPEG then decodes at a fraction of its size
    opened.load()  # a provider refuses every later request over one image that is cut short
    # A model sees the pixels as they are stored, and none of the metadata.
    is_turned = opened.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    fits = max(width, height) <= side and len(data) <= options["bytes"]
    if fits and not animated and not is_turned:
        return {}
    image = ImageOps.exif_transpose(opened)
    if image.mode == "I;16":  # `convert` would clip these greys to white
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    kind, encoded = _encode(image, lossless=opened.format not in ("JPEG", "MPO"))
    notes = ["its first frame"] if animated else []
    if is_turned:
        notes.append("turned upright")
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
