"""Finding many strings in a text, at a cost that hardly grows with their number."""

from __future__ import annotations

import sys
from bisect import bisect_left
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

# The text is sampled, four bytes of every eight. Wherever a needle of eleven bytes or more lies,
# one sample falls within its last eleven, so only needles with such a sample are searched for.
_SAMPLE_BYTES, _STRIDE = 4, 8
_SAMPLED_FROM = _SAMPLE_BYTES + _STRIDE - 1
_FEW = 16  # up to here, searching for each needle is faster
_BLOCK_CHARS = 1 << 20


class SubstringMatcher:
    def __init__(self) -> None:
        self._sorted: list[str] = []
        self._short: list[str] = []
        self._by_sample: dict[int, list[str]] = {}
        self._samples: frozenset[int] = frozenset()
        self._initials: set[str] = set()
        self._longest = 0

    def add(self, needles: Iterable[str]) -> None:
        fresh = set(needles).difference(self._sorted)
        for needle in fresh:
            self._initials.add(needle[0])
            self._longest = max(self._longest, len(needle))
            # Its end, since keys of one kind all begin alike.
            data = _encoded(needle)[-_SAMPLED_FROM:]
            if len(data) < _SAMPLED_FROM:
                self._short.append(needle)
                continue
            for offset in range(_STRIDE):
                sample = int.from_bytes(data[offset : offset + _SAMPLE_BYTES], sys.byteorder)
                self._by_sample.setdefault(sample, []).append(needle)
        self._samples = frozenset(self._by_sample)
        self._sorted = sorted([*self._sorted, *fresh])

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Returns every occurrence in order, overlapping ones too."""
        found = set()
        for block in range(0, len(text), _BLOCK_CHARS):
            stop = block + _BLOCK_CHARS + self._longest
            for needle in self._candidates(text, block, stop):
                start = text.find(needle, block, stop)
                while start >= 0:
                    found.add((start, start + len(needle)))
                    start = text.find(needle, start + 1, stop)
        return sorted(found)

    def undecided_from(self, text: str) -> int:
        """Returns where the longest ending of `text` starts that more text could turn into a
        needle.
        """
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._initials:
                ending = text[start:]
                index = bisect_left(self._sorted, ending + "\0")
                if index < len(self._sorted) and self._sorted[index].startswith(ending):
                    return start
        return len(text)

    def _candidates(self, text: str, start: int, stop: int) -> Iterable[str]:
        if len(self._sorted) <= _FEW:
            return self._sorted
        data = _encoded(text[start:stop])
        words = memoryview(data)[: len(data) - len(data) % _SAMPLE_BYTES].cast("I")
        seen = self._samples.intersection(words[:: _STRIDE // _SAMPLE_BYTES])
        return {needle for sample in seen for needle in self._by_sample[sample]}.union(self._short)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
