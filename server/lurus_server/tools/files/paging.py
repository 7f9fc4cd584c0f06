"""Cuts lines, entries, cells or pages to what one result holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS
from lurus_server.tools.base import ToolResult

PAGE_CHARS = MAX_OUTPUT_CHARS - 1000  # leaves room for the notes


class CutRow(str):
    """A row of which only a part is shown."""


class Page(NamedTuple):
    """What one result shows of a file."""

    result: ToolResult
    rows: list[list[int]]  # the first and last of each stretch of whole rows
    total: int | None  # the number of rows, if it reaches the end


def whole(result: ToolResult) -> Page:
    """Return the page of a file that has no rows, and of which `result` tells all there is."""
    return Page(result, [], 0)


def fitting(rows: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """Return as many rows as fit, and whether more follow."""
    shown: list[str] = []
    size = 0
    for row in rows:
        size += len(row) + 1
        if len(shown) == limit or (shown and size > PAGE_CHARS):
            return shown, True
        shown.append(row)
    return shown, False


def page(rows: Iterable[str], first: int, limit: int, noun: str, total: str) -> Page:
    """Return as many rows as fit, and say how to go on."""
    shown, more = fitting(rows, limit)
    if not shown:
        raise ToolError(f"offset {first} is past the end. The number of {noun} is {total}.")
    after, stretches = first + len(shown), [[first, first - 1]]
    for number, row in enumerate(shown, first):
        if isinstance(row, CutRow):
            stretches.append([number + 1, number])
        else:
            stretches[-1][1] = number
    if more:
        shown.append(f"[Showed {noun} {first}-{after - 1} of {total}. Go on with offset={after}.]")
    result = ToolResult("\n".join(shown), partial=more)
    return Page(
        result, [each for each in stretches if each[0] <= each[1]], None if more else after - 1
    )
