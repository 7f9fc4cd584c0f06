"""The Read tool: a slice of a text file, a folder's listing, or an image."""

from __future__ import annotations

import io
import os
import stat
from binascii import b2a_base64
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS, printable
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, FileTool, ToolResult, tool_spec
from lurus_server.tools.files import (
    BOM,
    SMALL_FILE_BYTES,
    STRING,
    decode,
    is_binary,
    readable,
    version,
)

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from pathlib import Path

    from lurus_server.core.conversation import ImageBlock, Json
    from lurus_server.tools.files import Files

DEFAULT_LINES = 2000
MAX_LINE_CHARS = 2000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among providers
_PAGE_CHARS = MAX_OUTPUT_CHARS - 1000  # leaves room for the notes
# Far more of a line is masked than shown, so that a secret across the cut is still recognised.
_LINE_BYTES = 256 * 1024
_CHUNK_BYTES = 256 * 1024
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


class Read(FileTool):
    spec = tool_spec(
        "Read",
        "Read a text file (numbered lines), an image or a folder. "
        "offset: first line; limit: number of lines.",
        {"file_path": STRING},
        {"offset": {"type": "integer", "minimum": 0}, "limit": {"type": "integer", "minimum": 1}},
    )
    concurrent = True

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
        return await self._file(files, path, first, limit)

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
        return _page(rows, first, limit, "entries", f"{len(entries):,}")

    async def _file(self, files: Files, path: Path, first: int, limit: int) -> ToolResult:
        name = files.name(path)
        with files.open(path) as file:
            status = os.fstat(file.fileno())
            head = file.read(SMALL_FILE_BYTES + 1) or b""
            if media_type := image_type(head):
                result = await trio.to_thread.run_sync(_image, name, media_type, file)
            elif is_binary(head):
                # The model now knows all that Read can tell, and may choose to replace the file.
                files.seen[path] = version(status, head)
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
        files.seen[path] = version(status, head)
        return result

    def _small_text(self, files: Files, data: bytes, first: int, limit: int) -> ToolResult:
        total = data.count(b"\n") + (not data.endswith(b"\n"))
        lines = islice(io.BytesIO(data), min(first - 1, total), None)
        return _page(self._rows(files, lines, first, limit), first, limit, "lines", f"{total:,}")

    def _large_text(
        self, files: Files, file: BinaryIO, size: int, first: int, limit: int
    ) -> ToolResult:
        passed = _seek_line(file, first)
        total = f"a file of {size:,} bytes" if passed is None else f"{passed:,}"
        return _page(self._rows(files, _lines(file), first, limit), first, limit, "lines", total)

    def _rows(self, files: Files, lines: Iterable[bytes], first: int, limit: int) -> Iterator[str]:
        width = _PAGE_CHARS if limit == 1 else MAX_LINE_CHARS
        for number, data in enumerate(lines, first):
            line = readable(decode(data)).removesuffix("\n").removesuffix("\r")
            if number == 1:
                line = line.removeprefix(BOM)
            if len(line) > width and len(line := files.secrets.mask(line)) > width:
                more = "a command shows the rest" if limit == 1 else "limit=1 shows more"
                line = f"{line[:width]}… [line cut; {more}]"
            yield f"{number}\t{line}"


def _page(rows: Iterable[str], first: int, limit: int, noun: str, total: str) -> ToolResult:
    """Return as many rows as fit, and say how to go on."""
    shown: list[str] = []
    size = 0
    for row in rows:
        size += len(row) + 1
        if len(shown) == limit or (shown and size > _PAGE_CHARS):
            after = first + len(shown)
            more = f"[Showed {noun} {first}-{after - 1} of {total}. Go on with offset={after}.]"
            return ToolResult("\n".join([*shown, more]), partial=True)
        shown.append(row)
    if not shown:
        raise ToolError(f"offset {first} is past the end. The number of {noun} is {total}.")
    return ToolResult("\n".join(shown))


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


def image_type(head: bytes) -> str | None:
    if head[:4] == b"RIFF" and head[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)


def _image(name: str, media_type: str, file: BinaryIO) -> ToolResult:
    file.seek(0)
    data = file.read(MAX_IMAGE_BYTES + 1)
    if len(data) > MAX_IMAGE_BYTES:
        raise ToolError(f"{name} is an image of over {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
    encoded = b2a_base64(data, newline=False).decode()
    image: ImageBlock = {"type": "image", "mediaType": media_type, "data": encoded}
    return ToolResult(f"[{name}: {media_type}, {len(data):,} bytes]", images=(image,))
