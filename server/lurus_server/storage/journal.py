"""A session's journal: JSON lines that one process appends to and nobody rewrites."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import flush, storing
from lurus_server.core.waiting import lock, try_lock
from lurus_server.storage.facts import Facts

if TYPE_CHECKING:
    from lurus_server.storage.records import Record, SavedOptions

JOURNAL_VERSION = 4  # each only adds records and fields, so older ones are read as they are
WORKTREE_SUFFIX = ".worktree"  # of the folder beside a journal that holds its worktree
WORKTREE_START = "start.json"  # in that folder, once the worktree is made
LOCK_SECONDS = 3  # a daemon that was told to stop lets go within two


class Journal:
    """An open journal, and the facts that its records add up to.

    Its lock dies with the process. A new journal is locked at once.
    """

    def __init__(self, path: Path, facts: Facts | None = None, *, create: bool = False) -> None:
        """Open the file. Whoever reads its earlier records applies them to `facts`."""
        self.path, self.id = path, path.stem
        self.facts = facts or Facts()
        self.snapshots = path.with_suffix(".files")
        self._appending = threading.Lock()  # edits are recorded from a thread
        self._flushing = threading.Lock()
        self._flushed_size: int | None = None
        new = os.O_CREAT | os.O_EXCL if create else 0
        with storing(path):
            self._fd = os.open(path, os.O_RDWR | os.O_APPEND | new, 0o600)
            if create:
                try_lock(self._fd)

    async def lock(self) -> None:
        with storing(self.path):
            if await lock(self._fd, LOCK_SECONDS):
                return
        problem = f"The session {self.path.stem} is open in another process."
        raise LurusError("session_locked", f"{problem} Close it there, or fork it.", retryable=True)

    def cut_to(self, size: int) -> None:
        """Remove the half line that a killed writer may have left after `size` bytes."""
        with storing(self.path):
            if os.fstat(self._fd).st_size > size:
                os.ftruncate(self._fd, size)

    def append(self, *records: Record) -> None:
        self.write(b"".join(map(codec.encode, records)))
        for record in records:
            self.facts.apply(record)

    def update_options(self, changes: SavedOptions) -> None:
        if (options := self.facts.options | changes) != self.facts.options:
            self.append({"kind": "options", "options": options})

    def write(self, data: bytes) -> None:
        """Append all of `data` or none, so that a full disk leaves no half line."""
        with self._appending, storing(self.path):
            written = 0
            try:
                while written < len(data):
                    written += os.write(self._fd, data[written:])
            except OSError:
                os.ftruncate(self._fd, os.fstat(self._fd).st_size - written)
                raise

    def flush(self) -> None:
        """Have the disk itself hold the journal, so that it outlasts a power cut. This blocks."""
        # After an error, what was written still outlasts the process.
        with self._flushing, contextlib.suppress(OSError):
            if (size := os.fstat(self._fd).st_size) != self._flushed_size:
                os.fsync(self._fd)
                if self._flushed_size is None:
                    flush([self.path.parent])
                self._flushed_size = size

    def try_lock(self) -> bool:
        return try_lock(self._fd)

    def close(self) -> None:
        with self._appending, contextlib.suppress(OSError):
            fd, self._fd = self._fd, -1
            os.close(fd)
