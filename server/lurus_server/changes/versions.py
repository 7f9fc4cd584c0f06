"""A version of a file, link or folder, and the copies that a session keeps of them."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import unicodedata
from pathlib import Path
from typing import Literal, NamedTuple

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.fingerprints import Stamp, digest
from lurus_server.core.workspace import within

MAX_FILE_BYTES = 256 << 20
MAX_IDLE_FILE_BYTES = 64 << 20  # of one that is copied only in case a command changes it
MAX_SESSION_BYTES = 1 << 30
LARGE_FILE_BYTES = 1 << 20  # of such a file, no content is kept that nothing needs
NO_COPY = "No copy of it is kept: it is too large, was ignored, or its copy is missing or damaged."

# Why an edit may not be the prompt's to take back.
Doubt = Literal["job", "unseen", "session", "saved", "origin"]


class TooLarge(OSError):
    """A project that cannot be followed, however often it is tried."""


class Version(NamedTuple):
    """What a path holds. None stands for nothing."""

    digest: str  # of a file's content or a link's target
    mode: int  # as `st_mode`; 0 for a file whose permissions are not known


class PathEdit(NamedTuple):
    """A change of one path from one version to another."""

    path: str  # absolute
    before: Version | None
    after: Version | None
    doubt: Doubt | None = None
    by_command: bool = False  # a scan found it, whereas an editing tool names its files
    head_stayed: bool = False  # git is known to have left HEAD and the stash alone meanwhile
    by_check: bool = False  # nothing ran but the `verify` command

    @property
    def is_of_file(self) -> bool:
        return is_file(self.before) or is_file(self.after)

    @property
    def is_the_prompts(self) -> bool:
        """Tell whether the prompt surely made it, wherever the content came from."""
        return self.doubt in (None, "origin")

    @property
    def digests(self) -> tuple[str | None, ...]:
        return tuple(each.digest if each else None for each in (self.before, self.after))


class Findings:
    """What one scan has found. Paths are absolute."""

    def __init__(self) -> None:
        self.edits: list[PathEdit] = []
        self.stamps: dict[str, Stamp] = {}  # of the edited paths
        self.linked: set[str] = set()  # the files with other names that were written in place
        self.left_out: list[str] = []  # changed paths that are not followed
        self.checkouts: dict[str, bool] = {}  # the folders that have gained or lost a `.git`
        self.outdated: set[str] = set()  # the digests of large contents that were replaced
        self.head_stayed = False  # since the scan before

    def extend(self, other: Findings) -> None:
        self.edits += other.edits
        self.stamps |= other.stamps
        self.linked |= other.linked
        self.left_out += other.left_out
        self.checkouts |= other.checkouts
        self.outdated |= other.outdated


FOLDER = Version(digest(b""), stat.S_IFDIR)
UNKNOWN = Version(digest(b"\0unknown"), 0)  # there was a file, which was not read


def is_folder(version: Version | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def is_file(version: Version | None) -> bool:
    """Tell whether it is a file or a link, the things that reports list."""
    return version is not None and not stat.S_ISDIR(version.mode)


def is_linked(status: os.stat_result) -> bool:
    """Tell whether it is a file that has other names (hard links)."""
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if is_folder(one) or is_folder(other):
        return is_folder(one) and is_folder(other)
    if one.mode and other.mode:
        return one == other
    return one.digest == other.digest and not stat.S_ISLNK(one.mode | other.mode)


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
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def read_path(path: str) -> tuple[Version | None, bytes | None]:
    return read(path, status) if (status := status_of(path)) else (None, None)


def as_listed(path: str, root: Path) -> str:
    """Spell the part of a path below `root` as its folders list it, where they ignore case."""
    folder, name = os.path.split(path)
    if not within(folder, str(root)) or not name:
        return path
    path = os.path.join(folder := as_listed(folder, root), name)
    with contextlib.suppress(OSError):
        # Only a name that also answers to another case is worth a listing.
        if name != name.swapcase() and os.path.lexists(os.path.join(folder, name.swapcase())):
            twins = [each for each in os.listdir(folder) if folded(each) == folded(name)]
            if twins and name not in twins and os.path.lexists(path):
                return os.path.join(folder, twins[0])
    return path


def folded(path: str) -> str:
    """Return what all spellings of a path have in common, on a file system that ignores case."""
    return unicodedata.normalize("NFC", path).casefold()


def read_listed(path: str, root: Path) -> tuple[Version | None, bytes | None]:
    """Read a path, which counts as absent if only another spelling of it exists."""
    return read_path(path) if as_listed(path, root) == path else (None, None)


class Copies:
    """The contents that a session's edits name, each in a file named by its digest."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._size: int | None = None

    def put(self, name: str, data: bytes, *, always: bool = False) -> bool:
        """Keep a content under its digest, and return False if the session has no room for it."""
        path = self.folder / name
        if self._size is None:
            make_private_folder(self.folder)
            self._size = sum(each.stat().st_size for each in os.scandir(self.folder))
        if not path.exists() or (always and path.read_bytes() != data):
            if self._size + len(data) > MAX_SESSION_BYTES and not always:
                return False
            write_atomically(path, data)
            self._size += len(data)
        return True

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        self._size = None

    def get(self, version: Version) -> bytes | None:
        try:
            data = (self.folder / version.digest).read_bytes()
        except FileNotFoundError:
            return None
        return data if digest(data) == version.digest else None  # a power cut may damage it
