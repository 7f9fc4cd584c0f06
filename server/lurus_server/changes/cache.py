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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lurus_server.core.files import make_private_folder
from lurus_server.core.fingerprints import digest, stamp_at
from lurus_server.core.waiting import try_lock

MAX_CACHE_BYTES = 2 << 30
_SLACK_BYTES = 64 << 20
_BATCH_BYTES = 8 << 20
_NOT_DAMAGE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)
_SETUP = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS baseline (one INTEGER PRIMARY KEY, first_size INTEGER, data BLOB);
"""


class Cache:
    """A project's database of contents. Its methods block, and raise OSError.

    Damage raises nothing: it sets `is_damaged`, and `close` then deletes the database.
    """

    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self._path = folder / "v4.sqlite"
        (folder / "v2.sqlite").unlink(missing_ok=True)  # what 0.1.0 left
        self._lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        os.utime(folder)  # for pruning by age
        self._database = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
        self._inode = stamp_at(self._path)[0]
        self._waiting: dict[str, bytes] = {}
        self._waiting_bytes = 0
        self.is_damaged = self.is_full = False

    def load(self) -> Any:
        """Return what `close` was last given, if anything."""
        with self._noting_damage():
            self._database.executescript(_SETUP)
            row = self._database.execute("SELECT data FROM baseline").fetchone()
            return marshal.loads(row[0]) if row else None

    def put(self, name: str, data: bytes) -> None:
        if len(data) > _BATCH_BYTES:
            self._put_large(name, data)
            return
        self._waiting[name] = data
        self._waiting_bytes += len(data) + 200
        if self._waiting_bytes > _BATCH_BYTES:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if waiting and not self.is_full:
            with self._noting_damage(), self._database as database:
                database.executemany("INSERT OR IGNORE INTO contents VALUES (?,?)", waiting.items())
                self.is_full = self._size() >= MAX_CACHE_BYTES

    def get(self, name: str) -> bytes | None:
        with self._noting_damage():
            query = "SELECT rowid FROM contents WHERE digest=?"
            if row := self._database.execute(query, [name]).fetchone():
                with self._database.blobopen("contents", "data", row[0], readonly=True) as blob:
                    data = blob.read()
                if digest(data) != name:
                    raise sqlite3.DatabaseError("a content differs from its digest")
                return data
        return None

    def remove(self, names: Iterable[str]) -> None:
        with self._noting_damage(), self._database as database:
            database.executemany("DELETE FROM contents WHERE digest=?", zip(names))

    def close(self, baseline: Any) -> None:
        """Keep a baseline for the next session. Start over once most contents are outdated."""
        is_outdated = False
        with contextlib.suppress(OSError), self._noting_damage(), self._database as database:
            size = self._size()
            first = (database.execute("SELECT first_size FROM baseline").fetchone() or [size])[0]
            is_outdated = size > 2 * first + _SLACK_BYTES or first < MAX_CACHE_BYTES <= size
            if baseline:
                row = (first, marshal.dumps(baseline, 4))
                database.execute("REPLACE INTO baseline VALUES (1,?,?)", row)
        self._database.close()
        if self.is_damaged:  # unless another session has made it anew already
            if stamp_at(self._path)[0] == self._inode:
                self._path.unlink(missing_ok=True)
        elif is_outdated and try_lock(self._lock):
            self._path.unlink(missing_ok=True)
        os.close(self._lock)

    def _put_large(self, name: str, data: bytes) -> None:
        """Write a content in place, since SQLite makes two copies in memory of a bound value."""
        if self.is_full:
            return
        with self._noting_damage(), self._database as database:
            insert = "INSERT OR IGNORE INTO contents VALUES (?,zeroblob(?))"
            added = database.execute(insert, [name, len(data)])
            if added.rowcount and added.lastrowid:
                with database.blobopen("contents", "data", added.lastrowid) as blob:
                    blob.write(data)
            self.is_full = self._size() >= MAX_CACHE_BYTES

    def _size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._database.execute(query).fetchone()[0])

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, EOFError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                raise OSError(f"{self._path}: {error}") from None
            self.is_damaged = True
