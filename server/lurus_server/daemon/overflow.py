"""What does not fit in a line: large values behind handles, and long lists behind cursors."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, TypeVar

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

KEPT_BYTES = 64 * 1024 * 1024
KEPT_CURSORS = 16
_VALUE_PAGE_BYTES = 30_000  # JSON inside a JSON string at most doubles
_LIST_PAGE_BYTES = 56_000

Item = TypeVar("Item")


class OverflowStore:
    """The newest values, as JSON. A pinned one is outside the budget until it is dropped."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._recent: dict[str, bytes] = {}
        self._recent_bytes = 0
        self._pinned: dict[str, bytes] = {}

    def fit(self, event: Mapping[str, Any]) -> bytes:
        """The event's line, with its largest fields replaced by handles if it is too long."""
        line = codec.encode(event)
        if len(line) <= codec.MAX_OUTPUT_LINE:
            return line
        fields = {name: codec.encode(value)[:-1] for name, value in event.items()}
        slim = {**event, "overflow": {}}
        size = len(line)
        for name in sorted(fields, key=lambda name: -len(fields[name])):
            slim[name] = None
            slim["overflow"][name] = self._keep(fields[name])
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
        """One page, and the offset of the next."""
        data = self._pinned.get(handle) or self._recent.get(handle)
        if data is None:
            problem = f"No value has the handle {handle!r}, or it has expired."
            raise LurusError("not_found", f"{problem} Read a value as soon as it is announced.")
        end = min(offset + _VALUE_PAGE_BYTES, len(data))
        while end < len(data) and _continues(data[end]):
            end -= 1
        if offset >= len(data) or _continues(data[offset]):
            raise LurusError("invalid_request", "`offset` must be 0 or a page's `nextOffset`.")
        return data[offset:end].decode(), end if end < len(data) else None

    def _keep(self, data: bytes) -> str:
        while self._recent_bytes > KEPT_BYTES:
            self._recent_bytes -= len(self._recent.pop(next(iter(self._recent))))
        handle = f"v{next(self._numbers)}"
        self._recent[handle] = data
        self._recent_bytes += len(data)
        return handle


def _continues(byte: int) -> bool:
    """Whether `byte` is in the middle of a UTF-8 character."""
    return byte & 0xC0 == 0x80


class Pager:
    """A cursor holds the rest of a list, so that a page costs no more than its own items."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._rests: dict[str, tuple[str, Any, Iterator[Any]]] = {}

    def first(self, kind: str, items: Iterable[Item]) -> tuple[list[Item], str | None]:
        return self._fill(kind, [], iter(items))

    def following(self, kind: str, cursor: str) -> tuple[list[Any], str | None]:
        if cursor not in self._rests or self._rests[cursor][0] != kind:
            problem = f"The cursor {cursor!r} is unknown, used or expired."
            raise LurusError("not_found", f"{problem} Start again without one.")
        _, item, rest = self._rests.pop(cursor)
        return self._fill(kind, [item], rest)

    def _fill(
        self, kind: str, page: list[Item], rest: Iterator[Item]
    ) -> tuple[list[Item], str | None]:
        size = len(codec.encode(page))
        for item in rest:
            size += len(codec.encode(item))
            if page and size > _LIST_PAGE_BYTES:
                if len(self._rests) == KEPT_CURSORS:
                    del self._rests[next(iter(self._rests))]
                cursor = f"c{next(self._numbers)}"
                self._rests[cursor] = (kind, item, rest)
                return page, cursor
            page.append(item)
        return page, None
