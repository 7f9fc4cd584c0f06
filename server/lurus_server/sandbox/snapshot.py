"""The content of a few small files and folders, cheap to take again and to put back."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from lurus_server.core.files import write_atomically
from lurus_server.core.fingerprints import Stamp, reliable, stamp

MAX_KEPT_BYTES = 32 << 20


class Entry(NamedTuple):
    """One file, link or folder. Other daemons read these fields in this order."""

    mode: int
    data: bytes | None  # a file's content or a link's target; None if it could not be kept
    stamp: Stamp
    stamp_is_reliable: bool

    def matches(self, other: Entry) -> bool:
        if self.data is None or other.data is None:
            return (self.mode, self.stamp) == (other.mode, other.stamp)
        return (self.mode, self.data) == (other.mode, other.data)


Snapshot = dict[str, Entry]


def take(paths: Iterable[str], earlier: Snapshot, skip: Callable[[str], bool]) -> Snapshot:
    """Take a snapshot. Follow no link, and read only the files that may differ from `earlier`."""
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
    if earlier and earlier.stamp_is_reliable and earlier.stamp == stamp(status):
        return earlier
    data, is_reliable = None, bool(reliable(stamp(status)))
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(status.st_mode):
            data = b""
        elif stat.S_ISLNK(status.st_mode):
            data = os.fsencode(os.readlink(path))
        elif stat.S_ISREG(status.st_mode) and status.st_size <= room:
            # A running command may have put a link or a named pipe there since.
            with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
                data = file.read(status.st_size)
    return Entry(status.st_mode, data, stamp(status), is_reliable)


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    """Return the paths that differ, with folders before what they hold."""
    changed = [path for path in after if path in before and not before[path].matches(after[path])]
    return sorted([*changed, *(before.keys() ^ after.keys())])


def put_back(path: str, entry: Entry | None, keep_in: Path) -> None:
    """Restore a path to `entry`. Whatever is in the way moves to `keep_in`."""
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
