"""Temporary folders that even a killed process does not leave for ever.

Its owner holds a lock on each, so one that can be locked belongs to nobody.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lurus_server.core.files import make_private_folder, remove_folder
from lurus_server.core.waiting import try_lock
from lurus_server.core.workspace import darwin_temp, real

_PREFIX = "lurus-tmp-"


def temp_root() -> Path:
    """Return the folder in which sessions get their TMPDIR.

    That is our own TMPDIR, except for macOS's usual one. Its path has 56 bytes, and a socket's path
    may have only 103 there.
    """
    folder = real(tempfile.gettempdir())
    return real("/tmp") if folder == darwin_temp() else folder


@contextlib.contextmanager
def held_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private folder in `parent` or `temp_root`, and remove it afterwards."""
    if parent:
        make_private_folder(parent)
    with contextlib.ExitStack() as held:
        while True:  # a sweep may take it before we have its lock
            folder = real(tempfile.mkdtemp(prefix=_PREFIX, dir=parent or temp_root()))
            with contextlib.suppress(FileNotFoundError):
                held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                if _lock(descriptor) is not False and folder.exists():
                    break
        held.callback(remove_folder, folder)
        yield folder


@contextlib.contextmanager
def claimed(folder: Path | str) -> Iterator[bool]:
    """Hold a folder's lock, if it is the user's and nobody has that. Yield whether it is held."""
    with contextlib.ExitStack() as held:
        is_held = False
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            held.callback(os.close, descriptor)
            is_held = os.fstat(descriptor).st_uid == os.geteuid() and bool(_lock(descriptor))
        yield is_held


def remove_if_free(folder: Path | str) -> bool:
    """Remove a folder of the user's, unless somebody has a lock on it."""
    with contextlib.suppress(OSError), claimed(folder) as is_free:
        if is_free:
            remove_folder(folder)
            return True
    return False


def sweep(parent: Path | str) -> int:
    """Remove the folders that killed processes held, and return how many there were."""
    with contextlib.suppress(OSError):
        names = [name for name in os.listdir(parent) if name.startswith(_PREFIX)]
        return sum(remove_if_free(os.path.join(parent, name)) for name in names)
    return 0


def _lock(descriptor: int) -> bool | None:
    try:
        return try_lock(descriptor)
    except OSError:  # some file servers lock no folders
        return None
