"""Colours fenced code and diffs."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from rich.text import Text

from lurus.terminal import paint

if TYPE_CHECKING:
    from collections.abc import Iterator

    from rich.syntax import Syntax

# A line's colours depend on those before it, such as an open string. They are lexed again with it,
# so they are let go at the first top-level line after this much, and at four times it anywhere.
_CONTEXT_CHARS = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_SIGN_STYLES = {"+": "green", "-": "red"}


class CodeBlock:
    """Colours a fenced block. Its lines get no margin or wrapping, so that they copy exactly."""

    def __init__(self, indent: int, fence: str, language: str) -> None:
        self._indent = indent
        self._fence = fence
        self._syntax = _syntax(language.lower()) if language else None
        self._context: list[str] = []
        self._chars = 0
        self._untaken = 0
        self._coloured: list[Text] = []

    def ends_at(self, line: str) -> bool:
        mark = line.strip()
        near = len(line) - len(line.lstrip()) < self._indent + 4
        return near and mark.startswith(self._fence) and not mark.strip(self._fence[0])

    def add(self, line: str) -> None:
        top_level = self._context[-1:] == [""] and line[self._indent :][:1].strip()
        if self._chars > _CONTEXT_CHARS * (1 if top_level else 4):
            self._colour()
            self._context, self._chars = [], 0
        self._context.append(paint.prose(line).plain)
        self._chars += len(line) + 1
        self._untaken += 1

    def take(self) -> list[Text]:
        self._colour()
        lines, self._coloured = self._coloured, []
        return lines

    def _colour(self) -> None:
        if not self._untaken:
            return
        first = len(self._context) - self._untaken
        lines = [Text(line) for line in self._context[first:]]
        if self._syntax:
            coloured = self._syntax.highlight("\n".join(self._context) + "\n")
            rows = list(coloured.split("\n", allow_blank=True))[first:]
            for line, row in zip(lines, rows, strict=False):
                line.spans = row.spans if row.plain == line.plain else []
        self._coloured += lines
        self._untaken = 0


@functools.lru_cache(maxsize=64)
def _syntax(language: str) -> Syntax | None:
    from rich.syntax import Syntax

    lexer = Syntax("", language).lexer
    # This theme has no bright colours, so it can be read on a dark background as well.
    return Syntax("", lexer, theme="ansi_light") if lexer else None


def diff_lines(diff: str) -> list[str]:
    """Return the lines of a unified diff's hunks, without the file's names."""
    lines = diff.removesuffix("\n").split("\n")
    return lines[2:] if lines[0].startswith("--- ") else lines


def diff_rows(lines: list[str]) -> Iterator[Text]:
    old = new = 0
    for position, line in enumerate(lines):
        sign = line[:1]
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            if position:
                yield paint.label("     ⋮", "dim")
        elif sign in ("+", "-", " "):
            style = _SIGN_STYLES.get(sign, "")
            margin = paint.label(f"{old if sign == '-' else new:>6} ", "dim")
            text = paint.prose(line[1:].removesuffix("\r"), style)
            yield from paint.wrapped(text, margin + paint.label(f"{sign} ", style))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:
            yield from paint.wrapped(paint.prose(line, "dim"), Text(" " * 7))
