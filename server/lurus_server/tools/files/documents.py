"""What Read shows of images, PDFs and notebooks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import clip
from lurus_server.environment.shell.escapes import plain_text
from lurus_server.tools.base import ToolResult
from lurus_server.tools.files.conversion import MAX_INPUT_BYTES, convert
from lurus_server.tools.files.images import fit_image, image_type
from lurus_server.tools.files.notebooks import HOW_TO_EDIT, Notebook, joined
from lurus_server.tools.files.paging import PAGE_CHARS, CutRow, Page, fitting, page, whole
from lurus_server.tools.files.view import Files

if TYPE_CHECKING:
    from lurus_server.core.messages import ImageBlock

MAX_OUTPUT_CHARS = 4000  # of one cell
MAX_NOTEBOOK_IMAGES = 5
_MAX_HTML_CHARS = 2_000_000  # in one Read; the outputs past that are shown as plain text
# What IPython gives as the plain text of something that has only a rich form.
_OBJECT = re.compile(r"<[\w.]+(?: object)?(?: at 0x[0-9a-f]+)?>")
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_JSON = "application/json"
_NO_TEXT = "[No text. For a scan or a figure, make an image of the page, as with pdftoppm.]"


async def read_document(
    files: Files, name: str, data: bytes, first: int, limit: int
) -> Page | None:
    """Show an image, a PDF or a notebook. Return None for a notebook that must be read as text."""
    if image_type(data):
        image, words = await fit_image(name, data)
        return whole(ToolResult(f"[{name}: {words}]", images=(image,)))
    if data.startswith(b"%PDF-"):
        return await _read_pdf(files, name, data, first, limit)
    if len(data) > MAX_INPUT_BYTES:
        return None
    notebook = await trio.to_thread.run_sync(Notebook.parse, data.decode(errors="replace"))
    return await _read_notebook(files, notebook, first, limit) if notebook else None


async def _read_pdf(files: Files, name: str, data: bytes, first: int, limit: int) -> Page:
    found = await convert("pdf", name, data, first=first, limit=limit, chars=PAGE_CHARS)
    rows = [
        f"[Page {number}]\n{clip(files.secrets.mask(text), PAGE_CHARS) or _NO_TEXT}"
        for number, text in enumerate(found["pages"], first)
    ]
    if first - 1 + len(rows) < found["total"]:
        limit, rows = len(rows), [*rows, ""]  # stands for the pages that were not extracted
    return page(rows, first, limit, "pages", f"{found['total']:,}")


async def _read_notebook(files: Files, notebook: Notebook, first: int, limit: int) -> Page:
    if not notebook.cells:
        return whole(ToolResult(f"[The notebook has no cells.]\n{HOW_TO_EDIT}"))

    markdown = await _markdown_of_html(notebook.cells[first - 1 :][:limit])

    def rows() -> Iterator[str]:
        for index in range(first - 1, len(notebook.cells)):
            cell = files.secrets.mask(f"{notebook.headers[index]}\n{notebook.sources[index]}")
            text = clip(cell, PAGE_CHARS - MAX_OUTPUT_CHARS, "A command shows them.")
            outputs = "\n".join(_shown(each, markdown) for each in _outputs(notebook.cells[index]))
            outputs = clip(files.secrets.mask(plain_text(outputs)), MAX_OUTPUT_CHARS)
            row = f"{text}\n<output>\n{outputs}\n</output>" if outputs else text
            yield row if text == cell else CutRow(row)

    shown, _ = await trio.to_thread.run_sync(fitting, rows(), limit)
    cells = notebook.cells[first - 1 :][: len(shown)]
    more = [""] if first - 1 + len(shown) < len(notebook.cells) else []
    found = page([*shown, *more], first, len(shown) or 1, "cells", f"{len(notebook.cells):,}")
    parts = [each for cell in cells for each in (*_attachments(cell), *_outputs(cell))]
    images, notes = await _images(parts)
    text = "\n".join([found.result.text, *notes, HOW_TO_EDIT])
    return found._replace(result=found.result._replace(text=text, images=images))


def _outputs(cell: Json) -> list[Json]:
    outputs = cell.get("outputs")
    return [each for each in outputs if isinstance(each, dict)] if isinstance(outputs, list) else []


def _attachments(cell: Json) -> list[Json]:
    """Return the images that were pasted into a Markdown cell, in the form of outputs."""
    pasted = cell.get("attachments")
    return [{"data": each} for each in pasted.values()] if isinstance(pasted, dict) else []


def _form(output: Json, kind: str) -> str:
    """Return an output's text of one media type, or nothing if that only names an object."""
    data = output.get("data")
    value = data.get(kind) if isinstance(data, dict) else None
    text = "".join(map(str, value)) if isinstance(value, str | list) else ""
    return "" if kind == "text/plain" and _OBJECT.fullmatch(text) else text


async def _markdown_of_html(cells: list[Json]) -> dict[str, str]:
    """Convert the outputs that say nothing as plain text, such as a styled table."""
    sources, room = [], _MAX_HTML_CHARS
    for output in (each for cell in cells for each in _outputs(cell)):
        source = _form(output, "text/html")
        if 0 < len(source) <= room and not _form(output, "text/plain"):
            sources.append(source)
            room -= len(source)
    try:
        found = await convert("outputs", "It", json.dumps(sources).encode()) if sources else None
    except ToolError:  # the cells are worth more than these outputs
        return {}
    return dict(zip(sources, found["texts"], strict=True)) if found else {}


def _shown(output: Json, markdown: dict[str, str]) -> str:
    try:
        if "traceback" in output:
            return "\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}"
        if "text" in output:
            return joined(output["text"]).rstrip("\n")
        if _image_of(output):
            return f"[image] {_form(output, 'text/latex')}".rstrip()
        data = output["data"]
        return (
            _form(output, "text/markdown")
            or _form(output, "text/plain")
            or markdown.get(_form(output, "text/html"))
            or _form(output, "text/latex")
            or (json.dumps(data[_JSON], ensure_ascii=False) if _JSON in data else "")
            or joined(data.get("text/plain") or f"[{', '.join(data)}]")
        )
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
