"""A session's journal: JSON lines that one process appends to and nobody rewrites."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import storing
from lurus_server.core.waiting import lock, try_lock

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.storage.records import Record

JOURNAL_VERSION = 3  # each only adds records and fields, so older ones are read as they are
LOCK_SECONDS = 3  # a daemon that was told to stop lets go within two


class Journal:
    """Appends to a journal. Its lock dies with the process; a new journal is locked at once."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self.snapshots = path.with_suffix(".files")
        self._appending = threading.Lock()  # edits are recorded from a thread
        self._is_named_on_disk = not create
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
        with contextlib.suppress(OSError):  # what was written still outlasts the process
            os.fsync(self._fd)
            if not self._is_named_on_disk:
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
                self._is_named_on_disk = True

    def try_lock(self) -> bool:
        return try_lock(self._fd)

    def close(self) -> None:
        with self._appending, contextlib.suppress(OSError):
            fd, self._fd = self._fd, -1
            os.close(fd)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
