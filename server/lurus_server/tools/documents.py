"""What Read shows of images, PDFs and notebooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import clip
from lurus_server.shell.escapes import plain_text
from lurus_server.tools.base import ToolResult
from lurus_server.tools.conversion import MAX_INPUT_BYTES, convert
from lurus_server.tools.images import fit_image, image_type
from lurus_server.tools.notebooks import HOW_TO_EDIT, Notebook, joined
from lurus_server.tools.paging import PAGE_CHARS, fitting, page

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus_server.core.conversation import ImageBlock, Json
    from lurus_server.tools.files import Files

MAX_OUTPUT_CHARS = 4000  # of one cell
MAX_NOTEBOOK_IMAGES = 5
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NO_TEXT = "[No text. For a scan or a figure, make an image of the page, as with pdftoppm.]"


async def read_document(
    files: Files, name: str, data: bytes, first: int, limit: int
) -> ToolResult | None:
    """Show an image, a PDF or a notebook. Return None for a notebook that must be read as text."""
    if image_type(data):
        image, words = await fit_image(name, data)
        return ToolResult(f"[{name}: {words}]", images=(image,))
    if data.startswith(b"%PDF-"):
        return await read_pdf(files, name, data, first, limit)
    if len(data) > MAX_INPUT_BYTES:
        return None
    notebook = await trio.to_thread.run_sync(Notebook.parse, data.decode(errors="replace"))
    return await _read_notebook(files, notebook, first, limit) if notebook else None


async def read_pdf(files: Files, name: str, data: bytes, first: int, limit: int) -> ToolResult:
    found = await convert("pdf", name, data, first=first, limit=limit, chars=PAGE_CHARS)
    rows = [
        f"[Page {number}]\n{clip(files.secrets.mask(text), PAGE_CHARS) or _NO_TEXT}"
        for number, text in enumerate(found["pages"], first)
    ]
    if first - 1 + len(rows) < found["total"]:
        limit, rows = len(rows), [*rows, ""]  # stands for the pages that were not extracted
    return page(rows, first, limit, "pages", f"{found['total']:,}")


async def _read_notebook(files: Files, notebook: Notebook, first: int, limit: int) -> ToolResult:
    if not notebook.cells:
        return ToolResult(f"[The notebook has no cells.]\n{HOW_TO_EDIT}")

    def rows() -> Iterator[str]:
        for index in range(first - 1, len(notebook.cells)):
            text = files.secrets.mask(f"{notebook.headers[index]}\n{notebook.sources[index]}")
            text = clip(text, PAGE_CHARS - MAX_OUTPUT_CHARS, "A command shows them.")
            outputs = "\n".join(_shown(each) for each in _outputs(notebook.cells[index]))
            outputs = clip(files.secrets.mask(plain_text(outputs)), MAX_OUTPUT_CHARS)
            yield f"{text}\n<output>\n{outputs}\n</output>" if outputs else text

    shown, _ = await trio.to_thread.run_sync(fitting, rows(), limit)
    cells = notebook.cells[first - 1 :][: len(shown)]
    more = [""] * (first - 1 + len(shown) < len(notebook.cells))
    result = page([*shown, *more], first, len(shown) or 1, "cells", f"{len(notebook.cells):,}")
    images, notes = await _images([each for cell in cells for each in _outputs(cell)])
    return result._replace(text="\n".join([result.text, *notes, HOW_TO_EDIT]), images=images)


def _outputs(cell: Json) -> list[Json]:
    outputs = cell.get("outputs")
    return [each for each in outputs if isinstance(each, dict)] if isinstance(outputs, list) else []


def _shown(output: Json) -> str:
    try:
        if "traceback" in output:
            return "\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}"
        if "text" in output:
            return joined(output["text"]).rstrip("\n")
        if _image_of(output):
            return "[image]"
        data = output["data"]
        return joined(data.get("text/markdown") or data.get("text/plain") or f"[{', '.join(data)}]")
    except (KeyError, TypeError, AttributeError):
        return "[unreadable]"


def _image_of(output: Json) -> str | None:
    data = output.get("data")
    found = [data[kind] for kind in _IMAGES if kind in data] if isinstance(data, dict) else []
    return "".join(map(str, found[0])) if found and isinstance(found[0], str | list) else None


async def _images(outputs: list[Json]) -> tuple[tuple[ImageBlock, ...], list[str]]:
    encoded = list(filter(None, map(_image_of, outputs)))
    images, notes = [], []
    for number, data in enumerate(encoded[:MAX_NOTEBOOK_IMAGES], 1):
        try:
            images.append((await fit_image(f"Image {number}", data))[0])
        except ToolError as error:
            notes.append(f"[{error}]")
    if len(encoded) > MAX_NOTEBOOK_IMAGES:
        notes.append(f"[Only the first {MAX_NOTEBOOK_IMAGES} images are shown. Read fewer cells.]")
    return tuple(images), notes
