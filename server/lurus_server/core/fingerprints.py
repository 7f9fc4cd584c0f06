"""Tells whether a file has changed, by its stamp or by its version.

A stamp comes from the file's status, and costs one `stat`. Every change alters it, and so does a
`touch` or a new hard link. Only a second change within one tick of the clock may not. So to skip
work on unchanged files, remember `reliable(stamp)`, taken before the file is read.

A version comes from the content. It is a string that every process computes alike, so it can be
stored.
"""

from __future__ import annotations

import hashlib
import os
import stat
import time

# The inode, the size, and the time of the last change of status, which no program can set back.
# Journals hold stamps in this order.
Stamp = tuple[int, int, int]

MISSING: Stamp = (0, 0, 0)
TICK_NS = 20_000_000  # more than a tick of the clock that stamps files
SMALL_FILE_BYTES = 256 * 1024
_COARSE_TICK_NS = 2_000_000_000  # of a file system that counts whole seconds
_SMALL_PROGRAM_BYTES = 1 << 20


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_ctime_ns


def stamp_at(path: str | os.PathLike[str], *, follow_symlinks: bool = True) -> Stamp:
    """Return a path's stamp, or `MISSING` if nothing can be seen there."""
    try:
        return stamp(os.stat(path, follow_symlinks=follow_symlinks))
    except OSError:
        return MISSING


def reliable(taken: Stamp, now: int | None = None) -> Stamp | None:
    """Return the stamp, or None if a change after `now` might leave it as it is."""
    changed = taken[2]
    tick = TICK_NS if changed % 10**9 else _COARSE_TICK_NS
    return None if abs((now or time.time_ns()) - changed) < tick else taken


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_at(path: str | os.PathLike[str], limit: int | None = None) -> str:
    """Return the digest of a file, or of its first `limit` bytes; "" if there is none to read."""
    if not os.path.isfile(path):
        return ""
    try:
        # A running command may have put a named pipe there since.
        with open(os.open(path, os.O_NONBLOCK), "rb") as file:
            if limit is None:
                return hashlib.file_digest(file, "sha256").hexdigest()
            return digest(file.read(limit) or b"")
    except OSError:
        return ""


def version(status: os.stat_result, data: bytes) -> str:
    """Return the version of a file. `data` is its content, or the start of a large one.

    The stamp stands in for content of over `SMALL_FILE_BYTES`, which need not be read.
    """
    return digest(data) if len(data) <= SMALL_FILE_BYTES else _spell(status)


def version_at(path: str | os.PathLike[str]) -> str:
    """Return the version of the file at a path, or "" if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return digest_at(path) if status.st_size <= SMALL_FILE_BYTES else _spell(status)


def program_version(path: str | os.PathLike[str]) -> str:
    """Return the version of a script or program, or "" if there is no such file.

    Its permissions count too, since they decide whether it runs.
    """
    try:
        status = os.stat(path)
    except OSError:
        return ""
    if not stat.S_ISREG(status.st_mode):
        return ""
    content = digest_at(path) if status.st_size <= _SMALL_PROGRAM_BYTES else ""
    return f"{stat.S_IMODE(status.st_mode):o}-{content or _spell(status)}"


def _spell(status: os.stat_result) -> str:
    return "-".join(map(str, stamp(status)))
