"""What one git folder should hold while commands run, shared by every session and daemon.

With a baseline each, one daemon would take another's undo for a command's change, and reverse it.
The files exist only while a command runs. Where they cannot be made, memory stands in for them.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import marshal
import os
from typing import TYPE_CHECKING, Literal, NamedTuple

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.waiting import lock, try_lock
from lurus_server.sandbox.snapshot import Entry

if TYPE_CHECKING:
    from collections.abc import AsyncIterator
    from pathlib import Path
    from typing import BinaryIO

    from lurus_server.sandbox.git_settings import Settings
    from lurus_server.sandbox.snapshot import Snapshot

Role = Literal["watching", "approving"]
_LOCK_SECONDS = 10  # after which its holder counts as suspended
_KEPT_CHANGES = 100


class TakenBack(NamedTuple):
    """A change that was undone, with all that it takes to make it again."""

    id: bytes
    path: str
    line: str  # says so, to the user and the model
    settings: Settings  # if only these were undone
    entries: Snapshot  # or else: what lay at `path` and under it


class Baseline:
    def __init__(self, folder: Path, git_path: str) -> None:
        self.tops = [git_path]  # the git folder, and where a link has put its hooks
        self.known: Snapshot = {}
        self.changes: list[TakenBack] = []
        self._folder, self._name = folder, hashlib.sha256(os.fsencode(git_path)).hexdigest()[:24]
        self._held: dict[Role, list[BinaryIO | None]] = {"watching": [], "approving": []}
        self._mutex = trio.Lock()

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Gives the sole right to compare and undo. All other methods need it."""
        async with self._mutex:
            with contextlib.ExitStack() as stack:
                with contextlib.suppress(OSError):
                    make_private_folder(self._folder)
                    while await lock((file := self._open("lock", stack)).fileno(), _LOCK_SECONDS):
                        if os.fstat(file.fileno()).st_nlink:  # or its last holder removed it
                            break
                yield
                if not self.has("watching") and not self.has("approving"):
                    for suffix in ("v1", "watching", "approving", "lock"):
                        with contextlib.suppress(OSError):
                            self._path(suffix).unlink()

    def has(self, role: Role) -> bool:
        """Tells whether anyone is in that role. A daemon that dies leaves its roles."""
        if self._held[role]:
            return True
        with contextlib.suppress(OSError), open(self._path(role), "rb") as file:
            return not try_lock(file.fileno())
        return False

    def enter(self, role: Role) -> None:
        file = None
        with contextlib.suppress(OSError):
            file = open(self._path(role), "ab")  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._held[role].append(file)

    def leave(self, role: Role) -> None:
        if file := self._held[role].pop():
            file.close()

    def load(self) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError):
            self.tops, known, changes = marshal.loads(self._path("v1").read_bytes())
            self.known = _revived(known)
            self.changes = [TakenBack._make((*each[:-1], _revived(each[-1]))) for each in changes]

    def save(self) -> None:
        changes = [(*each[:-1], _plain(each.entries)) for each in self.changes[-_KEPT_CHANGES:]]
        data = marshal.dumps((self.tops, _plain(self.known), changes))
        try:
            write_atomically(self._path("v1"), data)
        except OSError:
            with contextlib.suppress(OSError):  # a stale one would be taken for the truth
                self._path("v1").unlink()

    def _path(self, suffix: str) -> Path:
        return self._folder / f"{self._name}.{suffix}"

    def _open(self, suffix: str, stack: contextlib.ExitStack) -> BinaryIO:
        return stack.enter_context(open(self._path(suffix), "ab"))


def _plain(snapshot: Snapshot) -> dict[str, tuple[object, ...]]:
    return {path: tuple(entry) for path, entry in snapshot.items()}


def _revived(plain: dict[str, tuple[object, ...]]) -> Snapshot:
    return {path: Entry._make(fields) for path, fields in plain.items()}
