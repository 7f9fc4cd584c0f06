"""Finds the place of each of a patch's hunks, or refuses the patch.

A hunk is looked for in the whole file, so the order of the hunks cannot lead one astray.

1. Its `@@` lines narrow the search. One that opens an indented block, as a function's first line
   does, keeps the hunk out of the bodies of other blocks. Any other only says "below this".
2. The strictest comparison that finds the hunk's lines there gives the places where it fits.
3. Of several, it takes the first after the hunk before. That stands if other hunks change the
   rest, or if the hunk before or the `@@` line leads straight to it.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.tools.editing.matching import NotFound, plain
from lurus_server.tools.editing.patch_format import Hunk
from lurus_server.tools.files.view import readable

# From strict to loose.
_COMPARISONS: tuple[Callable[[str], str], ...] = (
    lambda line: line,
    lambda line: plain(line).rstrip(),
    lambda line: plain(line).strip(),
)
_EXACT, _ANY_PUNCTUATION, _ANY_INDENTATION = range(3)
# Brackets and comments end no block, however little they are indented. `#id {` is CSS.
_NO_STATEMENT = re.compile(r"\s*+(?:$|[)\]{}]|/[/*]|#(?!.*\{$))")


class HunkPlace(NamedTuple):
    """The line at which a hunk goes."""

    hunk: Hunk
    start: int
    level: int  # of the comparison that found it

    @property
    def end(self) -> int:
        return self.start + len(self.hunk.side("-"))

    @property
    def first_change(self) -> int:
        return self.start + _leading_context(self.hunk)

    @property
    def has_same_columns(self) -> bool:
        return self.level != _ANY_INDENTATION


class _Fits(NamedTuple):
    """All the lines at which a hunk could go."""

    hunk: Hunk
    starts: list[int]
    level: int


class _Lines:
    """A file's lines, searchable by each of the comparisons, and the blocks that they form."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = [readable(line).removesuffix("\n").removesuffix("\r") for line in lines]
        self.total = len(lines)
        self.find = cache(self._find)
        self.reach = cache(self._reach)
        self.anchored = cache(self._anchored)
        self._index = cache(self._make_index)

    def indent(self, at: int) -> int:
        """Return the indentation of the first line from `at` on that is not blank."""
        rest = (self._lines[number].expandtabs() for number in range(at, self.total))
        line = next((line for line in rest if line.strip()), "")
        return len(line) - len(line.lstrip())

    def dedent(self, depth: int, start: int, end: int) -> int:
        """Return the first statement from `start` on that lies above `depth`, or else `end`."""
        for at in range(start, min(end, self.total)) if depth else ():
            if not _NO_STATEMENT.match(self._lines[at]) and self.indent(at) < depth:
                return at
        return end

    def _reach(self, anchor: int) -> int:
        """Return the end of the block that a line opens, or of the file if it opens none."""
        depth = self.indent(anchor)
        end = self.dedent(depth + 1, anchor + 1, self.total)
        is_block = any(self.indent(at) > depth for at in range(anchor + 1, end))
        return end if is_block else self.total

    def _anchored(self, anchors: tuple[str, ...]) -> list[int]:
        """Return each line that the last anchor may mean. Models drop its indentation."""
        found = self.find(_ANY_INDENTATION, anchors[-1:])
        if len(anchors) == 1:
            return found
        outer = self.anchored(anchors[:-1])
        return _within(found, [(at + 1, self.reach(at) - 1) for at in outer])

    def _find(self, level: int, sought: tuple[str, ...]) -> list[int]:
        keys, places = self._index(level)
        wanted = list(map(_COMPARISONS[level], sought))
        rarest = min(range(len(wanted)), key=lambda at: len(places.get(wanted[at], ())))
        starts = (at - rarest for at in places.get(wanted[rarest], ()) if at >= rarest)
        return [at for at in starts if keys[at : at + len(wanted)] == wanted]

    def _make_index(self, level: int) -> tuple[list[str], dict[str, list[int]]]:
        keys = list(map(_COMPARISONS[level], self._lines))
        places: dict[str, list[int]] = {}
        for at, key in enumerate(keys):
            places.setdefault(key, []).append(at)
        return keys, places


def place_hunks(file: list[str], hunks: list[Hunk]) -> tuple[list[HunkPlace], list[str]]:
    """Return the places in the file's order, and a sentence on each that is not quite sure."""
    lines = _Lines(file)
    all_fits = [_find_fits(lines, hunk, number) for number, hunk in enumerate(hunks, 1)]
    places: list[HunkPlace] = []
    for hunk, starts, level in all_fits:
        following = bisect_left(starts, places[-1].end if places else 0)
        places.append(HunkPlace(hunk, starts[following % len(starts)], level))
    doubts = list(_doubts(lines, places, all_fits))
    # A hunk of mere context only leads to the next.
    changing = [(n, place) for n, place in enumerate(places, 1) if _changes(place.hunk)]
    changing.sort(key=lambda each: (each[1].start, each[1].end))
    for (number, place), (next_number, next_place) in pairwise(changing):
        if next_place.start < place.end:
            problem = f"hunks {number} and {next_number} overlap at line {next_place.start + 1}."
            raise ToolError(f"{problem} Make one hunk of them.")
    return [place for _, place in changing], doubts


def _find_fits(lines: _Lines, hunk: Hunk, number: int) -> _Fits:
    anchors: list[int] = []
    for count, anchor in enumerate(hunk.anchors, 1):
        if not (anchors := lines.anchored(tuple(hunk.anchors[:count]))):
            rule = "a line within the @@ before" if count > 1 else "a whole line of the file"
            raise NotFound(f"hunk {number} has no place: @@ takes {rule}, or none.", anchor)
    if not (old := hunk.side("-")):
        # Codex appends even after `@@ line`, which is never what is meant.
        after_anchors = [] if hunk.at_end else [at + 1 for at in anchors]
        return _Fits(hunk, after_anchors or [lines.total], _EXACT)
    forms = [hunk]
    if hunk.lines[-1] == (" ", "") and len(old) > 1:  # models end on a blank line too many
        forms.append(hunk._replace(lines=hunk.lines[:-1]))
    for narrow in (_in_blocks, _beside_blocks) if anchors else (_anywhere,):
        found = (
            _Fits(form, narrow(lines, form, _starts(lines, form, level), anchors), level)
            for form in forms
            for level in range(len(_COMPARISONS))
        )
        if fits := next((each for each in found if each.starts), None):
            if anchors:  # what the model cannot see must not decide between twins
                loose = _starts(lines, fits.hunk, max(fits.level, _ANY_PUNCTUATION))
                twins = narrow(lines, fits.hunk, loose, anchors)
                if twins != fits.starts and (len(anchors) > 1 or twins[0] < fits.starts[0]):
                    raise _fits_twice(number, *twins[:2])
            return fits
    problem = f"the lines of hunk {number} were not found. Copy them exactly."
    if elsewhere := lines.find(_ANY_INDENTATION, tuple(old)):
        problem = (
            f"the lines of hunk {number} are at line {elsewhere[0] + 1}, which is not where its "
            "@@ or End of File says. Correct that, or the lines."
        )
    raise NotFound(problem, "\n".join(old))


def _starts(lines: _Lines, hunk: Hunk, level: int) -> list[int]:
    old = tuple(hunk.side("-"))
    found = lines.find(level, old)
    return [at for at in found[-1:] if at + len(old) == lines.total] if hunk.at_end else found


def _anywhere(lines: _Lines, hunk: Hunk, starts: list[int], anchors: list[int]) -> list[int]:
    return starts


def _in_blocks(lines: _Lines, hunk: Hunk, starts: list[int], anchors: list[int]) -> list[int]:
    """Keep the fits that an anchor reaches. Models repeat it in the context."""
    context = _leading_context(hunk)
    return _within(starts, [(at - context, lines.reach(at) - 1) for at in anchors])


def _beside_blocks(lines: _Lines, hunk: Hunk, starts: list[int], anchors: list[int]) -> list[int]:
    """Keep the later fits that show that they have left the block, as hunks of git's do."""
    depth, shown = lines.indent(anchors[0]) + 1, _leading_context(hunk) + 1
    later = starts[bisect_left(starts, anchors[0]) :]
    return [at for at in later if lines.dedent(depth, at, at + shown) < at + shown]


def _within(numbers: list[int], spans: list[tuple[int, int]]) -> list[int]:
    """Return the sorted numbers that lie in a span. Spans include their ends, and are sorted."""
    kept: list[int] = []
    done = 0
    for first, last in spans:
        start = bisect_left(numbers, first, done)
        done = bisect_right(numbers, last, start)
        kept += numbers[start:done]
    return kept


def _doubts(lines: _Lines, places: list[HunkPlace], all_fits: list[_Fits]) -> Iterator[str]:
    """Yield what is unsure about the places, or raise if nothing tells two of them apart."""
    changed = {place.first_change for place in places if _changes(place.hunk)}
    for number, (place, fits) in enumerate(zip(places, all_fits, strict=True), 1):
        hunk, start, level = place
        if level == _ANY_INDENTATION:
            yield f"Hunk {number} fitted at line {start + 1} only with other indentation."
        context = _leading_context(hunk)
        others = (at for at in fits.starts if at != start and at + context not in changed)
        if not _changes(hunk) or (other := next(others, None)) is None:
            continue
        later = fits.starts[bisect_right(fits.starts, start) :][:1]
        lead = _lead(lines, hunk, places[: number - 1], all_fits[: number - 1])
        if lead is None or not _leads_to(lines, lead, place, later):
            raise _fits_twice(number, *sorted((start, other)))
        yield f"Hunk {number} went to line {start + 1}; line {other + 1} fits too."


def _lead(lines: _Lines, hunk: Hunk, before: list[HunkPlace], fits: list[_Fits]) -> int | None:
    """Return the line after a hunk's `@@` line, or else after the hunk before, if that is sure."""
    if hunk.anchors:
        anchors = lines.anchored(tuple(hunk.anchors))
        return anchors[0] + 1 if len(anchors) == 1 else None
    if before and (_changes(before[-1].hunk) or len(fits[-1].starts) == 1):
        return before[-1].end
    return None


def _leads_to(lines: _Lines, lead: int, place: HunkPlace, later: list[int]) -> bool:
    """Tell whether a place is in the block of the line `lead`, with no rival in an inner block."""
    if place.start < lead - 1:
        return False
    changed = max(place.start - 1, min(place.first_change, place.end - 1))
    if lines.dedent(lines.indent(changed), lead, place.start) == place.start and place.end > lead:
        return True
    depth = max(lines.indent(lead - 1), lines.indent(lead))
    end = lines.dedent(depth, lead, lines.total)
    return depth > 0 and place.start < end and all(at >= end for at in later)


def _fits_twice(number: int, first: int, second: int) -> ToolError:
    problem = f"hunk {number} fits at lines {first + 1} and {second + 1}."
    return ToolError(f"{problem} Add context, or an @@ line for its class and its function.")


def _changes(hunk: Hunk) -> bool:
    return _leading_context(hunk) < len(hunk.lines)


def _leading_context(hunk: Hunk) -> int:
    return next((at for at, (sign, _) in enumerate(hunk.lines) if sign != " "), len(hunk.lines))
