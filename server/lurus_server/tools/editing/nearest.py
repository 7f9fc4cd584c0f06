"""Finds the part of a file that a failed edit most likely meant, in time linear in the file."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from pathlib import Path

from lurus_server.tools.files.view import BOM, Files, readable

MAX_SHOWN_LINES = 30
MAX_SHOWN_LINE_CHARS = 300
_CANDIDATES = 30
_ALIKE = 0.6


def show_nearest(files: Files, path: Path, text: str, wanted: str) -> str:
    """Return a paragraph with the lines of `text` that are most like `wanted`, or ""."""
    if not files.policy.may_show(path):  # leave to edit a secret file is no leave to read it
        return ""
    # Masked first, or what is picked would tell whether a guess at a secret is close.
    lines = files.secrets.mask(readable(text)).removeprefix(BOM).removesuffix("\n").split("\n")
    sought = [line.strip() for line in wanted.strip().split("\n")]
    if (start := nearest_line([line.strip() for line in lines], sought)) is None:
        return ""
    same = 0
    while len(sought) - same > MAX_SHOWN_LINES - 2 and start + same + 3 < len(lines):
        if lines[start + same + 3].strip() != sought[same + 3]:
            break
        same += 1  # a long text is shown from near its first difference
    first = max(0, start + same - 1)
    shown = lines[first : min(start + len(sought) + 1, first + MAX_SHOWN_LINES)]
    paragraph = "\nThe nearest text:"
    for number, line in enumerate((line.removesuffix("\r") for line in shown), first + 1):
        mark = "…" if len(line) > MAX_SHOWN_LINE_CHARS else ""
        paragraph += f"\n{number}\t{line[:MAX_SHOWN_LINE_CHARS]}{mark}"
    return paragraph


def nearest_line(lines: list[str], sought: list[str]) -> int | None:
    """Return the index at which `sought` fits best, or None if nothing is like it."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    for index, line in enumerate(sought):
        if re.search(r"\w", line) and len(places[line]) < 3:  # a lone brace fits anywhere
            places[line].append(index)
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        for index in places.get(line, ()):
            votes[max(0, number - index)] += len(line)
    if votes and (best := votes.most_common(1)[0])[1] * 4 >= sum(map(len, sought)):
        return best[0]
    longest = max(sought, key=len)
    alike = _most_alike(lines, longest[:MAX_SHOWN_LINE_CHARS])
    if alike is not None:
        return max(0, alike - sought.index(longest))
    return votes.most_common(1)[0][0] if votes else None


def _most_alike(lines: list[str], line: str) -> int | None:
    """Compare by words first, since comparing characters is too slow for every line."""
    words = heapq.nlargest(8, sorted(set(re.findall(r"\w+", line))), key=len)
    shared: Counter[int] = Counter()
    for word in words:
        shared.update({index: len(word) for index, each in enumerate(lines) if word in each})

    def likeness(index: int) -> float:
        other = lines[index][:MAX_SHOWN_LINE_CHARS]
        blocks = SequenceMatcher(None, other, line, autojunk=False).get_matching_blocks()
        # An edit may name a part of a line, so the line's other characters hardly count.
        return sum(b.size for b in blocks if b.size > 1) / (len(line) + len(other) / 20)

    best = max((index for index, _ in shared.most_common(_CANDIDATES)), key=likeness, default=None)
    return best if best is not None and likeness(best) >= _ALIKE else None
