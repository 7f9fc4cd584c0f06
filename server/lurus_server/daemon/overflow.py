"""Values that do not fit in a line, kept behind handles."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

KEPT_BYTES = 64 * 1024 * 1024
_VALUE_PAGE_BYTES = 30_000  # JSON inside a JSON string at most doubles


class TextOnDisk:
    """A long text, as a JSON string in a nameless file. It is sliced like its bytes."""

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
    """The newest large values, as JSON. A pinned one is outside the budget until dropped."""

    def __init__(self, tag: str = "") -> None:
        """Make handles that end with `tag`."""
        self.tag = tag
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
        slim = {**event, "overflow": {**event.get("overflow", {})}}
        size = len(line)
        for name in sorted(fields, key=lambda name: -len(fields[name])):
            slim[name] = None
            slim["overflow"][name] = self.keep(fields[name])
            size -= len(fields[name])
            if size <= codec.MAX_OUTPUT_LINE - 1024:
                break
        return codec.encode(slim)

    def pin(self, value: object) -> str:
        handle = f"v{next(self._numbers)}{self.tag}"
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
        if offset >= len(data) or _continues(data[offset : offset + 1][0]):
            raise LurusError("invalid_request", "`offset` must be 0 or a page's `nextOffset`.")
        # The value is valid UTF-8, so only a character that the page's end cuts is dropped.
        text = data[offset : offset + _VALUE_PAGE_BYTES].decode(errors="ignore")
        end = offset + len(text.encode())
        return text, end if end < len(data) else None

    def keep(self, data: bytes | TextOnDisk) -> str:
        while self._recent_bytes > KEPT_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))
        handle = f"v{next(self._numbers)}{self.tag}"
        self._recent[handle] = data
        self._recent_bytes += len(data)
        return handle


def _continues(byte: int) -> bool:
    """Return whether `byte` is in the middle of a UTF-8 character."""
    return byte & 0xC0 == 0x80
