"""Holds the contents of a project's files, since a command gives no warning before it writes.

A project's sessions share it, so that only the first reads every file. No session's history
depends on it, and it may be deleted whenever nobody has it open.
"""

from __future__ import annotations

import contextlib
import fcntl
import marshal
import os
import sqlite3
from typing import TYPE_CHECKING, Any

from lurus_server.core.files import make_private_folder
from lurus_server.core.waiting import try_lock
from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from pathlib import Path

MAX_CACHE_BYTES = 2 << 30
_SLACK_BYTES = 64 << 20
_BATCH_BYTES = 8 << 20
_SETUP = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS baseline (one INTEGER PRIMARY KEY, first_size INTEGER, data BLOB);
"""


class Cache:
    """Its methods block, and raise OSError or sqlite3.Error."""

    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self._path = folder / "v2.sqlite"
        self._lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        os.utime(folder)  # for pruning by age
        self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        self._is_damaged = False

    def load(self) -> Any:
        """Return what `close` was last given, if anything."""
        try:
            self._database.executescript(_SETUP)
            row = self._database.execute("SELECT data FROM baseline").fetchone()
            return marshal.loads(row[0]) if row else None
        except (sqlite3.DatabaseError, ValueError, EOFError) as error:
            self._is_damaged = True
            raise OSError(f"{self._path} is damaged ({error}), and will be made anew") from None

    def put(self, name: str, data: bytes) -> None:
        self._waiting[name] = data
        self._waiting_bytes += len(data) + 200
        if self._waiting_bytes > _BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if waiting and self._path.stat().st_size < MAX_CACHE_BYTES:
            with self._database as database:
                database.executemany("INSERT OR IGNORE INTO contents VALUES (?,?)", waiting.items())

    def get(self, name: str) -> bytes | None:
        row = self._database.execute("SELECT data FROM contents WHERE digest=?", [name]).fetchone()
        self._is_damaged |= bool(row and digest(row[0]) != name)
        return row[0] if row and digest(row[0]) == name else None

    def close(self, baseline: Any) -> None:
        """Keep a baseline for the next session. Start over once most contents are outdated."""
        is_outdated = False
        with contextlib.suppress(OSError, sqlite3.Error), self._database as database:
            size = self._path.stat().st_size
            first = (database.execute("SELECT first_size FROM baseline").fetchone() or [size])[0]
            is_outdated = size > 2 * first + _SLACK_BYTES or first < MAX_CACHE_BYTES <= size
            if baseline:
                row = (first, marshal.dumps(baseline, 4))
                database.execute("REPLACE INTO baseline VALUES (1,?,?)", row)
        self._database.close()
        if (is_outdated or self._is_damaged) and try_lock(self._lock):
            self._path.unlink(missing_ok=True)
        os.close(self._lock)
