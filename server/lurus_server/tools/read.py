"""The Read tool: a slice of a text file, a folder's listing, an image, a PDF or a notebook."""

from __future__ import annotations

import io
import os
import re
import stat
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import printable
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, FileTool, ToolResult, tool_spec
from lurus_server.tools.buffers import UNSAVED_NOTE
from lurus_server.tools.files import (
    BOM,
    SMALL_FILE_BYTES,
    STRING,
    decode,
    is_binary,
    readable,
    version,
)
from lurus_server.tools.images import image_type
from lurus_server.tools.paging import PAGE_CHARS, page

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files

DEFAULT_LINES = 2000
MAX_LINE_CHARS = 2000
# Far more of a line is masked than shown, so that a secret across the cut is still recognised.
_LINE_BYTES = 256 * 1024
_CHUNK_BYTES = 256 * 1024


class Read(FileTool):
    spec = tool_spec(
        "Read",
        "Read a text file (numbered lines), image, PDF, notebook or folder. "
        "offset: first line, page or cell; limit: how many.",
        {"file_path": STRING},
        {"offset": {"type": "integer", "minimum": 0}, "limit": {"type": "integer", "minimum": 1}},
    )
    concurrent = True

    def parse(self, input_: Json) -> Json:
        input_ = dict(input_)
        if (pages := input_.pop("pages", None)) not in (None, ""):  # Claude's way to page a PDF
            found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(pages).replace(" ", ""))
            if not found:
                raise ToolError("pages takes one page or one range, like 3-5. Correct it.")
            first, last = int(found[1]), int(found[2] or found[1])
            input_ |= {"offset": first, "limit": last - first + 1}
        return super().parse(input_)

    def access(self, input_: Json) -> Access:
        return Access("Read", "read", input_["file_path"])

    async def run(self, call: Call) -> ToolResult:
        files = call.files
        path = files.workspace.resolve(call.input["file_path"])
        first = call.input.get("offset") or 1  # models often write 0 for the start
        limit = call.input.get("limit", DEFAULT_LINES)
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise await trio.to_thread.run_sync(files.missing, path) from None
        if stat.S_ISDIR(status.st_mode):
            return await trio.to_thread.run_sync(self._folder, path, call, first, limit)
        files.learn_secrets()
        await files.buffers.fetch(path)
        result = await self._file(files, path, first, limit)
        if path in files.buffers:
            return result._replace(text=f"{result.text}\n{UNSAVED_NOTE}")
        return result

    def _folder(self, path: Path, call: Call, first: int, limit: int) -> ToolResult:
        visible = call.files.visible(path, call.granted)
        with os.scandir(path) as found:
            entries = sorted(found, key=lambda entry: entry.name)
        rows = (
            printable(entry.name + "/" * os.path.isdir(entry))
            if visible(path / entry.name)
            else "[hidden]"
            for entry in entries[first - 1 :]
        )
        if not entries:
            return ToolResult(f"[{call.files.name(path)} is an empty folder.]")
        return page(rows, first, limit, "entries", f"{len(entries):,}")

    async def _file(self, files: Files, path: Path, first: int, limit: int) -> ToolResult:
        name = files.name(path)
        with files.open(path) as file:
            status = os.fstat(file.fileno())
            if path in files.buffers:  # its first lines show how the saved file ends them
                file = io.BytesIO(files.buffers.content(path, file.read(SMALL_FILE_BYTES)))
            head = file.read(SMALL_FILE_BYTES + 1) or b""
            if document := await self._document(files, path, file, head, first, limit):
                result = document
            elif is_binary(head):
                # The model now knows all that Read can tell, and may choose to replace the file.
                files.note_read(path, version(status, head))
                raise ToolError(
                    f"{name} is binary or UTF-16 ({status.st_size:,} bytes). "
                    "Inspect or convert it with a command."
                )
            elif not head:
                result = ToolResult(f"[{name} is empty.]")
            elif len(head) <= SMALL_FILE_BYTES:
                result = self._small_text(files, head, first, limit)
            else:
                size = status.st_size
                result = await trio.to_thread.run_sync(
                    self._large_text, files, file, size, first, limit
                )
        files.note_read(path, version(status, head))
        return result

    async def _document(
        self, files: Files, path: Path, file: BinaryIO, head: bytes, first: int, limit: int
    ) -> ToolResult | None:
        if not (image_type(head) or head.startswith(b"%PDF-") or path.suffix == ".ipynb"):
            return None
        from lurus_server.tools.conversion import MAX_INPUT_BYTES
        from lurus_server.tools.documents import read_document

        data = head + await trio.to_thread.run_sync(file.read, MAX_INPUT_BYTES)
        return await read_document(files, files.name(path), data, first, limit)

    def _small_text(self, files: Files, data: bytes, first: int, limit: int) -> ToolResult:
        total = data.count(b"\n") + (not data.endswith(b"\n"))
        lines = islice(io.BytesIO(data), min(first - 1, total), None)
        return page(self._rows(files, lines, first, limit), first, limit, "lines", f"{total:,}")

    def _large_text(
        self, files: Files, file: BinaryIO, size: int, first: int, limit: int
    ) -> ToolResult:
        passed = _seek_line(file, first)
        total = f"a file of {size:,} bytes" if passed is None else f"{passed:,}"
        return page(self._rows(files, _lines(file), first, limit), first, limit, "lines", total)

    def _rows(self, files: Files, lines: Iterable[bytes], first: int, limit: int) -> Iterator[str]:
        width = PAGE_CHARS if limit == 1 else MAX_LINE_CHARS
        for number, data in enumerate(lines, first):
            line = readable(decode(data)).removesuffix("\n").removesuffix("\r")
            if number == 1:
                line = line.removeprefix(BOM)
            if len(line) > width and len(line := files.secrets.mask(line)) > width:
                more = "a command shows the rest" if limit == 1 else "limit=1 shows more"
                line = f"{line[:width]}… [line cut; {more}]"
            yield f"{number}\t{line}"


def _seek_line(file: BinaryIO, number: int) -> int | None:
    """Moves to the start of that line. If there is none, returns how many lines there are."""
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
