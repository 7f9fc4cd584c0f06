"""Line comparison and unified diffs, in time close to linear.

difflib takes quadratic time or worse on a large file with many changes, so lines are aligned the
patience way: on those that occur exactly once on each side.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lurus_server.core.text import printable

_CONTEXT = 3
_MAX_DEPTH = 4
_STRIDE = 65536


class Gap(NamedTuple):
    """One difference: `old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(text: str) -> list[str]:
    """Split text into lines with their endings.

    `str.splitlines` would also split at form feeds and U+2028.
    """
    *ended, last = text.split("\n")
    lines = [f"{line}\n" for line in ended]
    return [*lines, last] if last else lines


def _common_ends(old: str, new: str) -> tuple[int, int]:
    """Return the lengths of the shared start and of the shared end, which do not overlap."""
    room = min(len(old), len(new))
    head, stride = 0, min(room, _STRIDE)
    while stride:
        if head + stride <= room and old.startswith(new[head : head + stride], head):
            head += stride
        else:
            stride //= 2
    tail, stride = 0, min(room - head, _STRIDE)
    while stride:
        end = len(new) - tail
        has_room = head + tail + stride <= room
        if has_room and old.endswith(new[end - stride : end], 0, len(old) - tail):
            tail += stride
        else:
            stride //= 2
    return head, tail


def gaps(old: list[str], new: list[str]) -> Iterator[Gap]:
    """Yield the stretches that differ, in order."""
    return _gaps(old, new, Gap(0, len(old), 0, len(new)), _MAX_DEPTH)


def _gaps(old: list[str], new: list[str], within: Gap, depth: int) -> Iterator[Gap]:
    i, old_end, j, new_end = within
    while i < old_end and j < new_end and old[i] == new[j]:
        i, j = i + 1, j + 1
    while i < old_end and j < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if i == old_end and j == new_end:
        return
    worthwhile = depth and (old_end - i) * (new_end - j) > 1
    anchors = _anchors(old[i:old_end], new[j:new_end]) if worthwhile else []
    if not anchors:
        yield Gap(i, old_end, j, new_end)
        return
    old_at, new_at = i, j
    for x, y in [*anchors, (old_end - i, new_end - j)]:
        if i + x > old_at or j + y > new_at:
            yield from _gaps(old, new, Gap(old_at, i + x, new_at, j + y), depth - 1)
        old_at, new_at = i + x + 1, j + y + 1


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return positions of equal lines, rising on both sides."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if new_counts[line] == 1}
    pairs = [
        (x, places[line]) for x, line in enumerate(old) if old_counts[line] == 1 and line in places
    ]
    if not pairs:
        return [(x, x) for x, (a, b) in enumerate(zip(old, new, strict=False)) if a == b]
    # The longest rising subsequence: `tops[n]` ends the best one of length n + 1.
    tops: list[int] = []
    lengths = []
    for _, y in pairs:
        length = bisect_left(tops, y)
        tops[length : length + 1] = [y]
        lengths.append(length)
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tops) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]


def unified_diff(name: str, before: str | None, after: str | None) -> str:
    """Return a patch that `git apply` takes. A side is None where there is no file."""
    if before == after:
        return ""
    source, target = (printable(f"{side}/{name.lstrip('/')}") for side in "ab")
    if not before and not after:
        event = "new" if before is None else "deleted"
        return f"diff --git {source} {target}\n{event} file mode 100644\n"
    tab = "\t" if " " in name else ""  # tells where a name with spaces ends
    parts = [
        f"--- {'/dev/null' if before is None else source + tab}\n",
        f"+++ {'/dev/null' if after is None else target + tab}\n",
    ]
    skipped, old, new = _changed_part(before or "", after or "")
    for hunk in _hunks(gaps(old, new)):
        parts += _render(hunk, old, new, skipped)
    return "".join(parts)


def hunks_between(before: str, after: str) -> list[Gap]:
    """Return the lines that each hunk of `unified_diff` spans, without its context."""
    skipped, old, new = _changed_part(before, after)
    return [
        Gap(
            skipped + hunk[0].old_start,
            skipped + hunk[-1].old_end,
            skipped + hunk[0].new_start,
            skipped + hunk[-1].new_end,
        )
        for hunk in _hunks(gaps(old, new))
    ]


def with_hunks(before: str, after: str, hunks: Iterable[Gap]) -> str:
    """Return `before` with only these of the changes that lead to `after`."""
    old, new, lines, at = split_lines(before), split_lines(after), [], 0
    for hunk in hunks:
        lines += [*old[at : hunk.old_start], *new[hunk.new_start : hunk.new_end]]
        at = hunk.old_end
    return "".join([*lines, *old[at:]])


def _changed_part(before: str, after: str) -> tuple[int, list[str], list[str]]:
    """Return the count of skipped lines, then both sides from the first change to the last."""
    start, tail = _common_ends(before, after)
    end = len(before) - tail
    for _ in range(_CONTEXT + 1):
        start = max(before.rfind("\n", 0, start), 0)
        end = before.find("\n", end) + 1 or len(before)
    if start:
        start += 1  # past the line end
    new_end = end + len(after) - len(before)
    skipped = before.count("\n", 0, start)
    return skipped, split_lines(before[start:end]), split_lines(after[start:new_end])


def _hunks(found: Iterator[Gap]) -> Iterator[list[Gap]]:
    hunk: list[Gap] = []
    for gap in found:
        if hunk and gap.old_start - hunk[-1].old_end > 2 * _CONTEXT:
            yield hunk
            hunk = []
        hunk.append(gap)
    yield hunk


def _render(hunk: list[Gap], old: list[str], new: list[str], skipped: int) -> Iterator[str]:
    lead = min(_CONTEXT, hunk[0].old_start)
    trail = min(_CONTEXT, len(old) - hunk[-1].old_end)
    at, end = hunk[0].old_start - lead, hunk[-1].old_end + trail
    old_range = _range(skipped + at, skipped + end)
    new_range = _range(skipped + hunk[0].new_start - lead, skipped + hunk[-1].new_end + trail)
    yield f"@@ -{old_range} +{new_range} @@\n"
    for gap in hunk:
        yield _marked(" ", old[at : gap.old_start])
        yield _marked("-", old[gap.old_start : gap.old_end])
        yield _marked("+", new[gap.new_start : gap.new_end])
        at = gap.old_end
    yield _marked(" ", old[at:end])


def _range(start: int, end: int) -> str:
    return f"{start + 1},{end - start}" if end > start else f"{start},0"


def _marked(sign: str, lines: list[str]) -> str:
    if not lines:
        return ""
    note = "" if lines[-1].endswith("\n") else "\n\\ No newline at end of file\n"
    return sign + sign.join(lines) + note
