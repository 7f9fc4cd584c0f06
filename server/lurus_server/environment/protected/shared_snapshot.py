"""What one git folder should hold while commands run, shared by every session and daemon.

With a snapshot each, one daemon would take another's undo for a command's change, and reverse it.
The files stay until a session closes, since making them anew would be the dearest part of watching
a command. Where they cannot be made, memory stands in for them.
"""

from __future__ import annotations

import contextlib
import fcntl
import marshal
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal, NamedTuple

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.fingerprints import digest
from lurus_server.core.waiting import lock, try_lock
from lurus_server.git.settings import Settings
from lurus_server.sandbox.snapshot import Entry, Snapshot

Role = Literal["watching", "approving"]
_SUFFIXES = ("v1", "watching", "approving", "lock")  # in the order of their removal
_LOCK_SECONDS = 10  # after which its holder counts as suspended
_KEPT_CHANGES = 100
_MARSHAL_VERSION = 2  # the last that always gives the same bytes for the same value


class TakenBack(NamedTuple):
    """A change that was undone, with all that it takes to make it again."""

    id: bytes
    path: str
    line: str  # says so, to the user and the model
    settings: Settings  # if only these were undone
    entries: Snapshot  # or else: what lay at `path` and under it


class SharedSnapshot:
    """The snapshot of one git folder, who is at work on it, and what was undone."""

    def __init__(self, folder: Path, git_path: str) -> None:
        self.tops = [git_path]  # the git folder, and where a link has put its hooks
        self.known: Snapshot = {}
        self.changes: list[TakenBack] = []
        name = digest(os.fsencode(git_path))[:24]
        self._paths = {suffix: folder / f"{name}.{suffix}" for suffix in _SUFFIXES}
        self._held: dict[Role, list[int | None]] = {"watching": [], "approving": []}
        self._seen = b""  # the stored form, as we last read or wrote it
        self._mutex = trio.Lock()

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Give the sole right to compare and undo. All other methods but `close` need it."""
        async with self._mutex:
            opened: list[int] = []
            try:
                with contextlib.suppress(OSError):
                    while True:
                        opened.append(file := self._create("lock"))
                        is_ours = await lock(file, _LOCK_SECONDS)
                        if not is_ours or os.fstat(file).st_nlink:  # else its holder removed it
                            break
                yield
            finally:
                for file in opened:
                    os.close(file)

    def close(self) -> None:
        """Remove the files, unless somebody is using them, who will then do so."""
        with contextlib.suppress(OSError), open(self._paths["lock"], "rb") as file:
            is_ours = try_lock(file.fileno()) and os.fstat(file.fileno()).st_nlink
            if is_ours and not self.has("watching") and not self.has("approving"):
                for path in self._paths.values():
                    path.unlink(missing_ok=True)

    def has(self, role: Role) -> bool:
        """Tell whether anyone is in that role. A daemon that dies leaves its roles."""
        if self.has_own(role):
            return True
        with contextlib.suppress(OSError), open(self._paths[role], "rb", buffering=0) as file:
            return not try_lock(file.fileno())
        return False

    def has_own(self, role: Role) -> bool:
        return bool(self._held[role])

    def enter(self, role: Role) -> None:
        file = None
        with contextlib.suppress(OSError):
            file = self._create(role)
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._held[role].append(file)

    def leave(self, role: Role) -> None:
        if (file := self._held[role].pop()) is not None:
            os.close(file)

    def load(self) -> None:
        """Take over what another session has saved since we last read or wrote."""
        if (data := self._stored()) != self._seen:
            with contextlib.suppress(EOFError, ValueError):
                self.tops, known, changes = marshal.loads(data)
                self.known = _revived(known)
                self.changes = [TakenBack._make((*c[:-1], _revived(c[-1]))) for c in changes]
            self._seen = data

    def save(self) -> None:
        changes = [(*each[:-1], _plain(each.entries)) for each in self.changes[-_KEPT_CHANGES:]]
        data = marshal.dumps((self.tops, _plain(self.known), changes), _MARSHAL_VERSION)
        self._seen = self._stored()
        if data != self._seen:
            try:
                write_atomically(self._paths["v1"], data)
                self._seen = data
            except OSError:
                with contextlib.suppress(OSError):  # a stale one would be taken for the truth
                    self._paths["v1"].unlink()

    def _stored(self) -> bytes:
        with contextlib.suppress(OSError):
            return self._paths["v1"].read_bytes()
        return b""

    def _create(self, suffix: str) -> int:
        make_private_folder(self._paths[suffix].parent)
        return os.open(self._paths[suffix], os.O_WRONLY | os.O_CREAT, 0o600)


def _plain(snapshot: Snapshot) -> dict[str, tuple[object, ...]]:
    return {path: tuple(entry) for path, entry in snapshot.items()}


def _revived(plain: dict[str, tuple[object, ...]]) -> Snapshot:
    return {path: Entry._make(fields) for path, fields in plain.items()}
