"""What Read shows: a slice of a text file, a folder's listing, an image, a PDF or a notebook."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import trio

from lurus_server.core.fingerprints import SMALL_FILE_BYTES, version
from lurus_server.core.text import printable
from lurus_server.tools.base import Call, ToolResult
from lurus_server.tools.editing.matching import as_saved
from lurus_server.tools.files.buffers import UNSAVED_NOTE
from lurus_server.tools.files.conversion import MAX_INPUT_BYTES
from lurus_server.tools.files.documents import read_document
from lurus_server.tools.files.images import image_type
from lurus_server.tools.files.paging import PAGE_CHARS, CutRow, Page, page, whole
from lurus_server.tools.files.seen import shown
from lurus_server.tools.files.view import BOM, Files, decode, is_binary, readable

DEFAULT_LINES = 2000
MAX_LINE_CHARS = 2000
# Far more of a line is masked than shown, so that a secret across the cut is still recognised.
_LINE_BYTES = 256 * 1024
_CHUNK_BYTES = 256 * 1024


async def read(call: Call) -> ToolResult:
    files = call.files
    path = files.workspace.resolve(call.input["file_path"])
    first = call.input.get("offset") or 1  # models often write 0 for the start
    limit = call.input.get("limit", DEFAULT_LINES)
    status = await files.status(path)
    if stat.S_ISDIR(status.st_mode):
        return await trio.to_thread.run_sync(_folder, path, call, first, limit)
    files.learn_secrets()
    await files.buffers.fetch(path)
    result = await _file(files, path, first, limit)
    if path in files.buffers.unsaved:
        return result._replace(text=f"{result.text}\n{UNSAVED_NOTE}")
    return result


def _folder(path: Path, call: Call, first: int, limit: int) -> ToolResult:
    visible = call.files.visible(path, call.granted)
    with os.scandir(path) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    rows = (
        printable(f"{entry.name}/" if os.path.isdir(entry) else entry.name)
        if visible(path / entry.name)
        else "[hidden]"
        for entry in entries[first - 1 :]
    )
    if not entries:
        return ToolResult(f"[{call.files.name(path)} is an empty folder.]")
    return page(rows, first, limit, "entries", f"{len(entries):,}").result


async def _file(files: Files, path: Path, first: int, limit: int) -> ToolResult:
    name = files.name(path)
    with files.open(path) as file:
        status = os.fstat(file.fileno())
        if path in files.buffers.unsaved:  # its first lines show how the saved file ends them
            file = io.BytesIO(as_saved(file.read(SMALL_FILE_BYTES), files.buffers.unsaved[path]))
        head = file.read(SMALL_FILE_BYTES + 1) or b""
        document = None
        if image_type(head) or head.startswith(b"%PDF-") or path.suffix == ".ipynb":
            data = head + await trio.to_thread.run_sync(file.read, MAX_INPUT_BYTES)
            document = await read_document(files, name, data, first, limit)
        if document:
            found = document
        elif is_binary(head):
            # The model now knows all that Read can tell, and may choose to replace the file.
            problem = f"{name} is binary or UTF-16 ({status.st_size:,} bytes)."
            found = whole(ToolResult(f"{problem} Inspect or convert it with a command.", True))
        elif not head:
            found = whole(ToolResult(f"[{name} is empty.]"))
        elif len(head) <= SMALL_FILE_BYTES:
            found = _small_text(files, head, first, limit)
        else:
            size = status.st_size
            found = await trio.to_thread.run_sync(_large_text, files, file, size, first, limit)
    sighting = shown(path, version(status, head), found.rows, found.total)
    return found.result._replace(seen=(sighting,))


def _small_text(files: Files, data: bytes, first: int, limit: int) -> Page:
    total = data.count(b"\n") + (not data.endswith(b"\n"))
    lines = islice(io.BytesIO(data), min(first - 1, total), None)
    return page(_rows(files, lines, first, limit), first, limit, "lines", f"{total:,}")


def _large_text(files: Files, file: BinaryIO, size: int, first: int, limit: int) -> Page:
    passed = _seek_line(file, first)
    total = f"a file of {size:,} bytes" if passed is None else f"{passed:,}"
    return page(_rows(files, _lines(file), first, limit), first, limit, "lines", total)


def _rows(files: Files, lines: Iterable[bytes], first: int, limit: int) -> Iterator[str]:
    width = PAGE_CHARS if limit == 1 else MAX_LINE_CHARS
    for number, data in enumerate(lines, first):
        line = readable(decode(data)).removesuffix("\n").removesuffix("\r")
        if number == 1:
            line = line.removeprefix(BOM)
        if len(line) > width and len(line := files.secrets.mask(line)) > width:
            more = "a command shows the rest" if limit == 1 else "limit=1 shows more"
            yield CutRow(f"{number}\t{line[:width]}… [line cut; {more}]")
        else:
            yield f"{number}\t{line}"


def _seek_line(file: BinaryIO, number: int) -> int | None:
    """Move to the start of that line. If there is none, return how many lines there are."""
    file.seek(0)
    passed, unended = 0, False
    while chunk := file.read(_CHUNK_BYTES):
        trio.from_thread.check_cancelled()
        count = chunk.count(b"\n")
        if passed + count >= number - 1:
            rest = chunk.split(b"\n", number - 1 - passed)[-1]
            file.seek(-len(rest), os.SEEK_CUR)
            if rest:
                return None
        passed, unended = passed + count, not chunk.endswith(b"\n")
    return passed + unended


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Yield the start of each line, so that an endless one needs no more memory."""
    while line := file.readline(_LINE_BYTES):
        yield line
        while line and not line.endswith(b"\n"):
            trio.from_thread.check_cancelled()
            line = file.readline(_LINE_BYTES)
