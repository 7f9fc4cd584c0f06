"""Applies a patch's hunks to a text. As in `matching.py`, every other byte survives."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.tools.diffs import split_lines
from lurus_server.tools.files import BOM, readable
from lurus_server.tools.matching import NotFound, line_ending, merge, plain

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from lurus_server.tools.patch_format import Hunk

# From strict to loose. Each is tried on all the rest of the file before the next.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    lambda line: line,
    lambda line: plain(line).rstrip(),
    lambda line: plain(line).strip(),
)
_ANY_INDENTATION = 2


class _Place(NamedTuple):
    hunk: Hunk
    start: int
    level: int  # of the comparison that found it

    @property
    def end(self) -> int:
        return self.start + len(self.hunk.side("-"))


class _Finder:
    def __init__(self, lines: list[str]) -> None:
        self._lines = [readable(line).removesuffix("\n").removesuffix("\r") for line in lines]
        self._view = cache(self._make_view)

    def find(
        self, sought: list[str], start: int, *, at_end: bool = False
    ) -> tuple[int, int] | None:
        """Return the first line from `start` on that begins `sought`, and by which comparison."""
        start = max(start, len(self._lines) - len(sought)) if at_end else start
        for level in range(len(_COMPARISONS)):
            if (found := self.find_by(level, sought, start)) is not None:
                return found, level
        return None

    def find_by(self, level: int, sought: list[str], start: int, end: int = -1) -> int | None:
        view, offsets = self._view(level)
        needle = "".join(f"\n{_COMPARISONS[level](line)}" for line in sought) + "\n"
        at = view.find(needle, offsets[start], offsets[end] + 1)
        return bisect_left(offsets, at) if at >= 0 else None

    def _make_view(self, level: int) -> tuple[str, list[int]]:
        keys = list(map(_COMPARISONS[level], self._lines))
        offsets = list(accumulate((len(key) + 1 for key in keys), initial=0))
        return "\n".join(["", *keys, ""]), offsets


def apply_hunks(text: str, hunks: list[Hunk]) -> tuple[str, list[str]]:
    """Return the new text, and a sentence on each hunk that may have gone to the wrong place."""
    bom, text = BOM * text.startswith(BOM), text.removeprefix(BOM)
    ending, unended = line_ending(text), bool(text) and not text.endswith("\n")
    lines = split_lines(text + ending * unended)
    finder = _Finder(lines)
    places: list[_Place] = []
    for number, hunk in enumerate(hunks, 1):
        places.append(_place(finder, hunk, places[-1].end if places else 0, len(lines), number))
    doubts = list(_doubts(finder, places, len(lines)))
    parts: list[str] = []
    at = 0
    for place in places:
        found, alike = lines[place.start : place.end], place.level != _ANY_INDENTATION
        parts += [*lines[at : place.start], *_changed(found, place.hunk, ending, alike=alike)]
        at = place.end
    new = "".join(parts + lines[at:])
    if unended and new.endswith("\n"):
        new = new.removesuffix(ending if new.endswith(ending) else "\n")
    return bom + new, doubts


def _doubts(finder: _Finder, places: list[_Place], total: int) -> Iterator[str]:
    """Yield what is unsure about the places, or raise if nothing tells two of them apart."""
    limits = [*(place.start for place in places[1:]), total]
    for number, (hunk, start, level) in enumerate(places, 1):
        if level == _ANY_INDENTATION:
            yield f"Hunk {number} fitted at line {start + 1} only with other indentation."
        old = hunk.side("-")
        if not old or old == hunk.side("+") or hunk.anchors or hunk.at_end:
            continue
        other = finder.find_by(level, old, start + 1, limits[number - 1])
        if other is not None and number == 1:
            raise ToolError(
                f"hunk 1 fits at lines {start + 1} and {other + 1}. Add context or an @@ line."
            )
        if other is not None:  # the first place after the hunk before is what Codex takes too
            yield f"Hunk {number} went to line {start + 1}; line {other + 1} fits too."


def _place(finder: _Finder, hunk: Hunk, at: int, total: int, number: int) -> _Place:
    """Find where a hunk goes, from the line `at` on."""
    start = at
    for anchor in hunk.anchors:
        if found := finder.find([anchor], start):
            start = found[0] + 1
        elif not finder.find([anchor], 0):  # or else a hunk before this one has passed it
            problem = f"hunk {number} has no place: @@ takes a whole line of the file, or none."
            raise NotFound(problem, anchor)
    if not (old := hunk.side("-")):
        # Codex appends even after `@@ line`, which is never what is meant.
        return _Place(hunk, start if start > at and not hunk.at_end else total, 0)
    # Models repeat the anchor as the first line of context, and end on a blank line too many.
    start = max(at, start - 1)
    if found := finder.find(old, start, at_end=hunk.at_end):
        return _Place(hunk, *found)
    if hunk.lines[-1] == (" ", "") and len(old) > 1:
        shorter = hunk._replace(lines=hunk.lines[:-1])
        if found := finder.find(old[:-1], start, at_end=hunk.at_end):
            return _Place(shorter, *found)
    problem = f"the lines of hunk {number} were not found. Copy them exactly."
    if elsewhere := finder.find(old, 0):
        problem = (
            f"the lines of hunk {number} are at line {elsewhere[0] + 1}, which is out of order. "
            "Put hunks in the file's order, without overlap, and check @@ and End of File."
        )
    raise NotFound(problem, "\n".join(old))


def _changed(found: list[str], hunk: Hunk, ending: str, *, alike: bool) -> list[str]:
    """Return what takes the place of `found`. Its columns are the hunk's if they are `alike`."""
    parts: list[str] = []
    at = 0
    for is_context, group in groupby(hunk.lines, lambda line: line[0] == " "):
        run = list(group)
        old, new = ("".join(f"{text}\n" for sign, text in run if sign != other) for other in "+-")
        kept = "".join(found[at : (at := at + old.count("\n"))])
        if is_context:
            parts.append(kept)
        elif alike and old and new:
            parts.append(merge(kept, old, new, ending))
        else:
            parts.append(new.replace("\n", ending))
    return parts
