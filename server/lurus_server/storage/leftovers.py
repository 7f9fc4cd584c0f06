"""Temporary folders that even a killed process does not leave for ever.

Its owner holds a lock on each, so one that can be locked belongs to nobody.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from typing import TYPE_CHECKING

from lurus_server.core.files import make_private_folder
from lurus_server.core.waiting import try_lock
from lurus_server.core.workspace import real

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

_PREFIX = "lurus-tmp-"


@contextlib.contextmanager
def held_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private folder in `parent` or TMPDIR, and remove it afterwards."""
    if parent:
        make_private_folder(parent)
    with contextlib.ExitStack() as held:
        while True:  # a sweep may take it before we have its lock
            folder = real(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            with contextlib.suppress(FileNotFoundError):
                held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                if _lock(descriptor) is not False and folder.exists():
                    break
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def remove_if_free(folder: Path | str) -> bool:
    """Remove a folder of the user's, unless somebody has a lock on it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(descriptor).st_uid == os.geteuid() and _lock(descriptor):
                shutil.rmtree(folder)
                return True
        finally:
            os.close(descriptor)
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
