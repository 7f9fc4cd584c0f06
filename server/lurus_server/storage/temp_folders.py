"""The TMPDIR of a saved session, which has the same path and files when the session is resumed.

Its owner holds a lock on it. One that nobody holds is kept only if commands left files there.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from lurus_server.core.fingerprints import digest
from lurus_server.storage import leftovers

KEPT_SECONDS = 7 * 86400
MAX_KEPT = 200
OWN_NAMES = ("netrc", "lurus-cache")  # the logins that were lent to commands, and their caches
_PREFIX = "lurus-ses-"


def path_of(sessions: Path, session_id: str) -> Path:
    name = digest(os.fsencode(sessions / session_id))[:12]
    return leftovers.temp_root() / f"{_PREFIX}{name}"


@contextlib.contextmanager
def held(folder: Path) -> Iterator[Path]:
    """Hold the folder, and make it if it is gone. If its name is taken, hold a passing one."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    with leftovers.claimed(folder) as is_ours:
        if is_ours:
            try:
                yield folder
            finally:
                _tidy(folder)
                with contextlib.suppress(OSError):
                    os.utime(folder)  # from which its days are counted
            return
    with leftovers.held_folder() as other:
        yield other


def sweep() -> int:
    """Remove the folders that are too old, too many or empty, and return how many those were."""
    by_age = []
    for folder in leftovers.temp_root().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if (status := folder.lstat()).st_uid == os.geteuid():
                by_age.append((time.time() - status.st_mtime, folder))
    for number, (age, folder) in enumerate(sorted(by_age)):
        if age > KEPT_SECONDS or number >= MAX_KEPT:
            leftovers.remove_if_free(folder)
        else:
            with leftovers.claimed(folder) as is_ours:
                if is_ours:
                    _tidy(folder)
    return sum(not folder.exists() for _, folder in by_age)


def _tidy(folder: Path) -> None:
    """Remove what lurus itself put there, and then the folder if it is empty."""
    if not folder.is_symlink():
        for path in (folder / name for name in OWN_NAMES):
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
