"""Keeps long patches on disk, and writes out the results that hold them piece by piece."""

from __future__ import annotations

import codecs
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from lurus_protocol import codec

PIECE_BYTES = 1 << 20


class LongPatch(str):
    """A stand-in for a patch in the spool. Its text is a mark that occurs nowhere else."""

    start: int
    end: int


@functools.cache
def _spool() -> BinaryIO:
    return tempfile.TemporaryFile()


def keep(file: BinaryIO) -> str:
    """Return the patch in a file, or a stand-in for a long one."""
    if len(start := file.read(PIECE_BYTES + 1)) <= PIECE_BYTES:
        return start.decode(errors="replace")
    patch = LongPatch(os.urandom(16).hex())
    patch.start = _spool().tell()
    _spool().write(start)
    shutil.copyfileobj(file, _spool())
    _spool().flush()
    patch.end = _spool().tell()
    return patch


def pieces(patch: str) -> Iterator[str]:
    if not isinstance(patch, LongPatch):
        return iter([patch])
    places = range(patch.start, patch.end, PIECE_BYTES)
    chunks = (os.pread(_spool().fileno(), min(PIECE_BYTES, patch.end - at), at) for at in places)
    return codecs.iterdecode(chunks, "utf-8", errors="replace")


def expanded(
    line: bytes, patches: list[str | None], encode: Callable[[object], bytes] = codec.encode
) -> Iterator[bytes]:
    """Yield a line of JSON, with the texts of long patches in place of their marks."""
    for patch in patches:
        if isinstance(patch, LongPatch):
            before, _, line = line.partition(patch.encode())
            yield before
            yield from (encode(piece)[1:-2] for piece in pieces(patch))
    yield line
