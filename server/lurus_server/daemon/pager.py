"""Long lists, a page at a time."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

KEPT_CURSORS = 16
_PAGE_BYTES = 56_000

Item = TypeVar("Item")


class Pager:
    """Cuts lists into pages. A cursor holds the rest, so a page costs only its own items."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._rests: dict[tuple[str, str], tuple[list[Any], Iterator[Any]]] = {}

    async def first(self, kind: str, items: Iterable[Item]) -> tuple[list[Item], str | None]:
        return await self._page(kind, [], iter(items))

    async def following(self, kind: str, cursor: str) -> tuple[list[Any], str | None]:
        if (kind, cursor) not in self._rests:
            problem = f"The cursor {cursor!r} is unknown, used or expired."
            raise LurusError("not_found", f"{problem} Start again without one.")
        return await self._page(kind, *self._rests.pop((kind, cursor)))

    async def _page(
        self, kind: str, page: list[Item], rest: Iterator[Item]
    ) -> tuple[list[Item], str | None]:
        # In a thread, since the items are read from the disk as they are asked for.
        if not (left_over := await trio.to_thread.run_sync(_fill, page, rest)):
            return page, None
        if len(self._rests) == KEPT_CURSORS:
            del self._rests[next(iter(self._rests))]
        cursor = f"c{next(self._numbers)}"
        self._rests[kind, cursor] = left_over, rest
        return page, cursor


def _fill(page: list[Item], rest: Iterator[Item]) -> list[Item]:
    """Add items to the page, and return the one that did not fit, if any."""
    size = len(codec.encode(page))
    for item in rest:
        size += len(codec.encode(item))
        if page and size > _PAGE_BYTES:
            return [item]
        page.append(item)
    return []
