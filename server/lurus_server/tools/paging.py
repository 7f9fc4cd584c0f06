"""Cuts lines, entries, cells or pages to what one result holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.core.text import MAX_OUTPUT_CHARS
from lurus_server.tools.base import ToolResult

if TYPE_CHECKING:
    from collections.abc import Iterable

PAGE_CHARS = MAX_OUTPUT_CHARS - 1000  # leaves room for the notes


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


def page(rows: Iterable[str], first: int, limit: int, noun: str, total: str) -> ToolResult:
    """Return as many rows as fit, and say how to go on."""
    shown, more = fitting(rows, limit)
    if not shown:
        raise ToolError(f"offset {first} is past the end. The number of {noun} is {total}.")
    if more:
        after = first + len(shown)
        shown.append(f"[Showed {noun} {first}-{after - 1} of {total}. Go on with offset={after}.]")
    return ToolResult("\n".join(shown), partial=more)
