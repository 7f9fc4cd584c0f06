"""The content of a few small files and folders, cheap to take again and to put back."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.files import write_atomically

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

MAX_KEPT_BYTES = 32 << 20
# File systems round times, so a file this young may change again and keep its stamp.
_SETTLED_NS = 2_000_000_000


class Entry(NamedTuple):
    mode: int
    data: bytes | None  # a file's content or a link's target; None if it could not be kept
    stamp: tuple[int, int, int]
    stamp_is_reliable: bool

    def matches(self, other: Entry) -> bool:
        if self.data is None or other.data is None:
            return (self.mode, self.stamp) == (other.mode, other.stamp)
        return (self.mode, self.data) == (other.mode, other.data)


Snapshot = dict[str, Entry]


def take(paths: Iterable[str], earlier: Snapshot, skip: Callable[[str], bool]) -> Snapshot:
    """Takes a snapshot.

    It follows no links, and reads only the files that may differ from `earlier`.
    """
    snapshot: Snapshot = {}
    waiting = list(paths)
    room = MAX_KEPT_BYTES
    while waiting:
        if skip(path := waiting.pop()) or not (entry := read(path, earlier.get(path), room)):
            continue
        snapshot[path] = entry
        room -= len(entry.data or b"")
        if stat.S_ISDIR(entry.mode):
            with contextlib.suppress(OSError):
                waiting += [f"{path}/{name}" for name in os.listdir(path)]
    return snapshot


def read(path: str, earlier: Entry | None = None, room: int = MAX_KEPT_BYTES) -> Entry | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
    if earlier and earlier.stamp_is_reliable and earlier.stamp == stamp:
        return earlier
    data = None
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(status.st_mode):
            data = b""
        elif stat.S_ISLNK(status.st_mode):
            data = os.fsencode(os.readlink(path))
        elif stat.S_ISREG(status.st_mode) and status.st_size <= room:
            # A running command may have put a link or a named pipe there since.
            with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                data = file.read(status.st_size)
    return Entry(status.st_mode, data, stamp, time.time_ns() - status.st_ctime_ns > _SETTLED_NS)


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    """Returns the paths that differ, with folders before what they hold."""
    changed = [path for path in after if path in before and not before[path].matches(after[path])]
    return sorted([*changed, *(before.keys() ^ after.keys())])


def put_back(path: str, entry: Entry | None, keep_in: Path) -> None:
    """Restores a path to `entry`. Whatever is in the way moves to `keep_in`."""
    import shutil

    now = read(path, room=0)
    if entry and now and stat.S_ISDIR(entry.mode) and stat.S_ISDIR(now.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
        return
    if now:
        if stat.S_ISDIR(now.mode):
            os.chmod(path, 0o700)
        try:
            keep_in.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, keep_in)
        except OSError:
            # With nowhere to keep it, it stays beside its place under a name that nothing obeys.
            os.rename(path, f"{path}.{os.urandom(4).hex()}.sample")
    if entry is None:
        return
    if entry.data is None:
        raise OSError("its earlier content was too large to keep, or unreadable")
    if stat.S_ISLNK(entry.mode):
        os.symlink(entry.data, path)
        return
    if stat.S_ISDIR(entry.mode):
        os.mkdir(path)
    else:
        write_atomically(Path(path), entry.data)
    os.chmod(path, stat.S_IMODE(entry.mode))
