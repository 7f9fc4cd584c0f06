"""Values that do not fit in a line, kept behind handles."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

KEPT_BYTES = 64 * 1024 * 1024
_VALUE_PAGE_BYTES = 30_000  # JSON inside a JSON string at most doubles


class TextOnDisk:
    """Holds a long text as a JSON string in a nameless file, and is sliced like its bytes."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(b'"')
        self._file.writelines(codec.encode(piece)[1:-2] for piece in pieces)
        self._file.write(b'"')
        self._file.flush()

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError, OSError):
            self._file.close()

    def __len__(self) -> int:
        return self._file.tell()

    def __getitem__(self, part: slice) -> bytes:
        return os.pread(self._file.fileno(), part.stop - part.start, part.start)


class OverflowStore:
    """Keeps the newest large values as JSON. A pinned one is outside the budget until dropped."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._recent: dict[str, bytes | TextOnDisk] = {}
        self._recent_bytes = 0
        self._pinned: dict[str, bytes] = {}

    def fit(self, event: Mapping[str, Any]) -> bytes:
        """Encode an event, with handles in place of its largest fields if it is too long."""
        line = codec.encode(event)
        if len(line) <= codec.MAX_OUTPUT_LINE:
            return line
        fields = {name: codec.encode(value)[:-1] for name, value in event.items()}
        slim = {**event, "overflow": {}}
        size = len(line)
        for name in sorted(fields, key=lambda name: -len(fields[name])):
            slim[name] = None
            slim["overflow"][name] = self.keep(fields[name])
            size -= len(fields[name])
            if size <= codec.MAX_OUTPUT_LINE - 1024:
                break
        return codec.encode(slim)

    def pin(self, value: object) -> str:
        handle = f"v{next(self._numbers)}"
        self._pinned[handle] = codec.encode(value)[:-1]
        return handle

    def drop(self, handle: str) -> None:
        del self._pinned[handle]

    def read(self, handle: str, offset: int) -> tuple[str, int | None]:
        """Return one page of a value, and the offset of the next."""
        data = self._pinned.get(handle) or self._recent.get(handle)
        if data is None:
            problem = f"No value has the handle {handle!r}, or it has expired."
            raise LurusError("not_found", f"{problem} Read a value as soon as it is announced.")
        end = min(offset + _VALUE_PAGE_BYTES, len(data))
        while end < len(data) and _continues(data[end : end + 1][0]):
            end -= 1
        if offset >= len(data) or _continues(data[offset : offset + 1][0]):
            raise LurusError("invalid_request", "`offset` must be 0 or a page's `nextOffset`.")
        return data[offset:end].decode(), end if end < len(data) else None

    def keep(self, data: bytes | TextOnDisk) -> str:
        while self._recent_bytes > KEPT_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))
        handle = f"v{next(self._numbers)}"
        self._recent[handle] = data
        self._recent_bytes += len(data)
        return handle


def _continues(byte: int) -> bool:
    """Say whether `byte` is in the middle of a UTF-8 character."""
    return byte & 0xC0 == 0x80
