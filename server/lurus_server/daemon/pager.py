"""Long lists, a page at a time."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

KEPT_CURSORS = 16
_PAGE_BYTES = 56_000


class Pager:
    """The unread rests of long lists. A cursor holds one, so a page costs only its items."""

    def __init__(self, tag: str) -> None:
        """Make cursors that end with `tag`."""
        self._tag = tag
        self._numbers = itertools.count(1)
        self._rests: dict[tuple[str, str], tuple[list[Any], Iterator[Any]]] = {}

    async def page(
        self, request: Mapping[str, Any], read: Callable[[], Awaitable[Iterable[Any]]]
    ) -> tuple[list[Any], str | None]:
        """Return a page and the next one's cursor. `read` is called for the first page only."""
        kind, cursor = request["type"], request.get("cursor", "")
        if (kind, cursor) in self._rests:
            page, rest = self._rests.pop((kind, cursor))
        elif cursor:
            problem = f"The cursor {cursor!r} is unknown, used or expired."
            raise LurusError("not_found", f"{problem} Start again without one.")
        else:
            page, rest = [], iter(await read())
        # In a thread, since the items are read from the disk as they are asked for.
        if not (left_over := await trio.to_thread.run_sync(_fill, page, rest)):
            return page, None
        if len(self._rests) == KEPT_CURSORS:
            del self._rests[next(iter(self._rests))]
        cursor = f"c{next(self._numbers)}{self._tag}"
        self._rests[kind, cursor] = left_over, rest
        return page, cursor


def _fill(page: list[Any], rest: Iterator[Any]) -> list[Any]:
    """Add items to the page, and return the one that did not fit, if any."""
    size = len(codec.encode(page))
    for item in rest:
        size += len(codec.encode(item))
        if page and size > _PAGE_BYTES:
            return [item]
        page.append(item)
    return []
