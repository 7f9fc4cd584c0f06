"""Makes the changes to files that an old Landlock cannot judge, where the profile allows them.

Its first ABI refuses every move and link between folders, which no package manager survives. The
first two let `truncate()` empty any file. Each path is opened before it is judged, and the change
is made through that handle, so a changed link cannot redirect it.
"""

from __future__ import annotations

import errno
import os
import threading
from pathlib import Path

from lurus_server.sandbox import linux
from lurus_server.sandbox.listener import CURRENT_FOLDER, Call, Handler
from lurus_server.sandbox.profile import SandboxProfile
from lurus_server.sandbox.seccomp import SystemCalls

_Place = tuple[int, str]  # the caller's descriptor of a folder, and a path from there
_EXCHANGE_OR_KEEP = 3  # RENAME_EXCHANGE and RENAME_NOREPLACE


def truncate(profile: SandboxProfile, call: Call) -> None:
    """Answer `truncate`. The kernel is never left to run it, since nothing would stop it."""
    with call.resolve(call.path(0)) as (handle, path):
        if not profile.may_write(Path(path)):
            raise OSError(errno.EACCES, "a file outside the sandbox")
        if call.arguments[1] >> 63:
            raise OSError(errno.EINVAL, "a negative length")
        os.truncate(f"/proc/self/fd/{handle}", call.arguments[1])
    call.finish()


class Moves:
    """The answers to the `rename` and `link` families for the commands of one profile.

    What is not done here is left to the kernel, and so to Landlock.
    """

    def __init__(self, profile: SandboxProfile, calls: SystemCalls) -> None:
        self._profile, self._calls = profile, calls
        # By thread: a move that was made while a signal took its caller away, to ask again.
        self._unanswered: dict[int, tuple[_Place, _Place]] = {}
        self._lock = threading.Lock()

    def handlers(self) -> dict[int, Handler]:
        return dict.fromkeys(self._calls.moves, self._move)

    def _move(self, call: Call) -> None:
        name = self._calls.moves[call.number]
        flags = call.integer(4) if name in ("renameat2", "linkat") else 0
        is_link = name.startswith("link")
        with self._lock:
            try:
                places = _places(call, name)
            except OSError:
                call.go_on()
                return
            is_made = self._unanswered.pop(call.thread, None) == places
            if not is_made and not flags & ~(0 if is_link else _EXCHANGE_OR_KEEP):
                is_made = self._make(call, places, is_link, flags)
            if not is_made:
                call.go_on()
                return
            self._unanswered[call.thread] = places
            call.finish()
            del self._unanswered[call.thread]

    def _make(self, call: Call, places: tuple[_Place, _Place], is_link: bool, flags: int) -> bool:
        """Make the move if it is between two folders that commands may write, and say whether."""
        (old_start, old), (new_start, new) = places
        (old_folder, old_name), (new_folder, new_name) = _split(old), _split(new)
        if (old_start, old_folder) == (new_start, new_folder):
            return False
        with (
            call.resolve(old_folder, old_start) as (source, source_path),
            call.resolve(new_folder, new_start) as (target, target_path),
        ):
            if not all(self._profile.may_write(Path(each)) for each in (source_path, target_path)):
                return False
            number = self._calls.number_of("linkat" if is_link else "renameat2")
            linux.move(number, source, old_name, target, new_name, flags)
        return True


def _places(call: Call, name: str) -> tuple[_Place, _Place]:
    if name in ("rename", "link"):
        return (CURRENT_FOLDER, call.path(0)), (CURRENT_FOLDER, call.path(1))
    return (call.integer(0), call.path(1)), (call.integer(2), call.path(3))


def _split(path: str) -> tuple[str, str]:
    """Return a path's folder and its last name, which keeps any slashes at its end."""
    bare = path.rstrip("/")
    folder, name = os.path.split(bare)
    return folder, name + path[len(bare) :] if name else ""
