"""Parses one file's hunks into numbered lines."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from lurus_protocol.errors import LurusError

_HUNK = re.compile(r"@@ -(\d{1,10})(?:,(\d{1,10}))? \+(\d{1,10})(?:,(\d{1,10}))? @@(.*)", re.A)


class DiffLine(NamedTuple):
    """One line of a hunk, with its numbers in the old and the new file."""

    mark: str  # `+`, `-` or a space
    old: int | None
    new: int | None
    text: str  # without its line end
    ending: str
    hunk: int


class FileDiff:
    """One changed file. Findings name its new lines or, where it has none left, its old ones."""

    def __init__(self, path: str, header: str, hunks: str) -> None:
        self.path, self.header = path, header
        self.headings: list[str] = []  # of each hunk: the function that it is in, if git knows
        self.lines: list[DiffLine] = []
        self._parse(hunks)
        self.is_removed = bool(self.lines) and not any(line.new for line in self.lines)
        self.numbered = {number: line for line in self.lines if (number := self.number(line))}
        if len(self.numbered) < sum(bool(self.number(line)) for line in self.lines):
            raise self._damaged()  # hunks overlap

    def number(self, line: DiffLine) -> int | None:
        return line.old if self.is_removed else line.new

    def span(self, first: int, last: int) -> list[DiffLine]:
        """Return those lines if one hunk has them all, and otherwise none."""
        start, end = self.numbered.get(first), self.numbered.get(last)
        if not (start and end and start.hunk == end.hunk):
            return []
        return [self.numbered[number] for number in range(first, last + 1)]

    def ranges(self) -> list[tuple[int, int]]:
        """Return the first and last number of each hunk."""
        found: dict[int, tuple[int, int]] = {}
        for number, line in self.numbered.items():
            found[line.hunk] = (found.get(line.hunk, (number,))[0], number)
        return list(found.values())

    @cached_property
    def anchors(self) -> dict[int, tuple[str, int]]:
        """Name each line in a way that outlasts a shift: by its text, and how often that came."""
        seen, anchors = Counter[str](), {}
        for number, line in self.numbered.items():
            seen[text := line.text.strip()] += 1
            anchors[number] = text, seen[text]
        return anchors

    def _parse(self, hunks: str) -> None:
        old = new = old_end = new_end = 0
        for row in hunks.removesuffix("\n").split("\n") if hunks else ():
            mark = row[:1] or " "  # as with git's diff.suppressBlankEmpty
            if mark == "\\":  # "No newline at end of file"
                continue
            if (old, new) == (old_end, new_end) and (found := _HUNK.match(row)):
                if 0 < int(found[3]) < new_end:
                    raise self._damaged()
                old, new = int(found[1]), int(found[3])
                old_end, new_end = old + int(found[2] or 1), new + int(found[4] or 1)
                self.headings.append(found[5].strip())
                continue
            in_old, in_new = mark in " -", mark in " +"
            if not (in_old or in_new) or old + in_old > old_end or new + in_new > new_end:
                raise self._damaged()
            text, ending = (row[1:-1], "\r\n") if row.endswith("\r") else (row[1:], "\n")
            numbers = old if in_old else None, new if in_new else None
            self.lines.append(DiffLine(mark, *numbers, text, ending, len(self.headings) - 1))
            old, new = old + in_old, new + in_new
        if (old, new) != (old_end, new_end):
            raise self._damaged()

    def _damaged(self) -> LurusError:
        problem = f"The diff of {self.path!r} is damaged: its lines do not match its hunks."
        return LurusError("no_diff", f"{problem} Check the change out, and use --base.")
