"""A version of a file, link or folder, and the copies that a session keeps of them."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

MAX_FILE_BYTES = 256 << 20
MAX_IDLE_FILE_BYTES = 64 << 20  # of one that is copied only in case a command changes it
MAX_SESSION_BYTES = 1 << 30
NO_COPY = "No copy of it is kept: it is too large, or the copy is missing or damaged."
UNSURE = "It changed while only a background job ran, so the change may be yours."
TICK_NS = 20_000_000  # more than a tick of the clock that stamps files


class TooLarge(OSError):
    """A project that cannot be followed, however often it is tried."""


class Version(NamedTuple):
    """What a path holds. None stands for nothing."""

    digest: str  # of a file's content or a link's target
    mode: int  # as `st_mode`; 0 for a file whose permissions are not known


class Edit(NamedTuple):
    path: str  # absolute
    before: Version | None
    after: Version | None


FOLDER = Version(digest(b""), stat.S_IFDIR)
UNKNOWN = Version(digest(b"\0unknown"), 0)  # there was a file, which was not looked at


def is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def is_file(version: Version | None) -> bool:
    """Say whether it is a file or a link, the things that reports list."""
    return version is not None and not stat.S_ISDIR(version.mode)


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if is_folder(one) or is_folder(other):
        return is_folder(one) and is_folder(other)
    if one.mode and other.mode:
        return one == other
    return one.digest == other.digest and not stat.S_ISLNK(one.mode | other.mode)


def stamp(status: os.stat_result, now: int) -> int:
    """Return a number that any change alters, or 0 if one in the same tick might not."""
    changed = status.st_ctime_ns
    tick = TICK_NS if changed % 10**9 else 2 * 10**9  # some file systems count seconds
    return 0 if abs(now - changed) < tick else changed + status.st_ino + status.st_size


def read(
    path: str, status: os.stat_result, limit: int = MAX_FILE_BYTES
) -> tuple[Version, bytes | None]:
    """Return a path's version and, unless it is too large or unreadable, its content."""
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return FOLDER._replace(mode=mode), None
    try:
        if stat.S_ISLNK(mode):
            data = os.fsencode(os.readlink(path))
            return Version(digest(data), stat.S_IFLNK | 0o777), data
        if stat.S_ISREG(mode) and status.st_size <= limit:
            with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
                data = file.readall()
            return Version(digest(data), mode), data
    except OSError:
        pass
    return Version(digest(b"\0%d %d" % (status.st_size, status.st_mtime_ns)), mode), None


def status_of(path: str) -> os.stat_result | None:
    """Return a path's status. What lies beyond a link is another path's, so it counts as absent."""
    folder = os.path.dirname(path)
    try:
        return os.lstat(path) if os.path.realpath(folder) == folder else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def look(path: str) -> tuple[Version | None, bytes | None]:
    return read(path, status) if (status := status_of(path)) else (None, None)


def flush(paths: Iterable[Path | str]) -> None:
    """Have the disk itself hold those of the files and folders that exist."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Copies:
    """Holds the contents that a session's edits name, each in a file named by its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._size: int | None = None

    def put(self, data: bytes, *, always: bool = False) -> bool:
        """Keep a content, and return False if the session has no room for it."""
        path = self.folder / digest(data)
        if self._size is None:
            make_private_folder(self.folder)
            self._size = sum(each.stat().st_size for each in os.scandir(self.folder))
        if not path.exists() or (always and path.read_bytes() != data):
            if self._size + len(data) > MAX_SESSION_BYTES and not always:
                return False
            write_atomically(path, data)
            self._size += len(data)
        return True

    def get(self, version: Version) -> bytes | None:
        try:
            data = (self.folder / version.digest).read_bytes()
        except FileNotFoundError:
            return None
        return data if digest(data) == version.digest else None  # a power cut may damage it
