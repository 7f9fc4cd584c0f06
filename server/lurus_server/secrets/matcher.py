"""Finding many strings in a text, at a cost that hardly grows with their number."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator

_SAMPLE_BYTES = 4
_FEW = 16  # up to here, searching for each needle is faster
_BLOCK_CHARS = 1 << 20


class _Index:
    """An index that tells which needles a text may hold, from four bytes of every `stride`.

    Wherever a needle of `span` bytes or more lies, one sample falls within its last `span`.
    """

    def __init__(self, stride: int) -> None:
        self.span = _SAMPLE_BYTES + stride - 1
        self._stride = stride
        self._needles: list[str] = []
        self._by_sample: dict[int, list[str]] = {}

    def add(self, needle: str, data: bytes) -> None:
        self._needles.append(needle)
        data = data[-self.span :]  # its end, since keys of one kind all begin alike
        for offset in range(self._stride):
            sample = int.from_bytes(data[offset : offset + _SAMPLE_BYTES], sys.byteorder)
            self._by_sample.setdefault(sample, []).append(needle)

    def candidates(self, text: str) -> Iterable[str]:
        if len(self._needles) <= _FEW:
            return self._needles
        data, period = memoryview(_encoded(text)), math.lcm(self._stride, _SAMPLE_BYTES)
        found: set[str] = set()
        for offset in range(0, period, self._stride):
            rest = data[offset:]
            words = rest[: len(rest) - len(rest) % _SAMPLE_BYTES].cast("I")
            for sample in self._by_sample.keys() & words[:: period // _SAMPLE_BYTES]:
                found.update(self._by_sample[sample])
        return found


class SubstringMatcher:
    """A set of needles to search for, each of six bytes or more."""

    def __init__(self) -> None:
        self._sorted: list[str] = []
        self._long, self._short = _Index(8), _Index(3)
        self._initials: set[str] = set()
        self._longest = 0

    def add(self, needles: Iterable[str]) -> None:
        fresh = set(needles).difference(self._sorted)
        for needle in fresh:
            self._initials.add(needle[0])
            self._longest = max(self._longest, len(needle))
            data = _encoded(needle)
            (self._long if len(data) >= self._long.span else self._short).add(needle, data)
        self._sorted = sorted([*self._sorted, *fresh])

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield every occurrence, in no order. They may overlap, and may come twice."""
        for block in range(0, len(text), _BLOCK_CHARS):
            stop = block + _BLOCK_CHARS + self._longest
            piece = text[block:stop]
            for needle in (*self._long.candidates(piece), *self._short.candidates(piece)):
                start = text.find(needle, block, stop)
                while start >= 0:
                    yield start, start + len(needle)
                    start = text.find(needle, start + 1, stop)

    def undecided_from(self, text: str) -> int:
        """Return where the longest ending starts that more text could turn into a needle."""
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._initials:
                ending = text[start:]
                index = bisect_left(self._sorted, ending + "\0")
                if index < len(self._sorted) and self._sorted[index].startswith(ending):
                    return start
        return len(text)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
