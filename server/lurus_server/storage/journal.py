"""A session's journal: JSON lines that one process appends to and nobody rewrites."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import threading
from typing import TYPE_CHECKING

import trio
from pydantic_core import ValidationError

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import calls_of
from lurus_server.core.files import make_private_folder, storing, write_atomically
from lurus_server.core.validation import explain, validator

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from lurus_server.storage.records import Record

JOURNAL_VERSION = 1
LOCK_SECONDS = 3  # a daemon that was told to stop lets go within two
_MAX_DEPTH = codec.MAX_DEPTH + 20  # a record wraps values of the greatest depth


class Journal:
    """Holds a lock that dies with its process. A record is in the file when `append` returns."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self.snapshots = path.with_suffix(".files")
        self._appending = threading.Lock()  # large edits are recorded from a thread
        new = os.O_CREAT | os.O_EXCL if create else 0
        with storing(path):
            self._fd = os.open(path, os.O_RDWR | os.O_APPEND | new, 0o600)

    def try_lock(self) -> bool:
        with storing(self.path):
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    async def lock(self) -> None:
        with trio.move_on_after(LOCK_SECONDS):
            while not self.try_lock():
                await trio.sleep(0.02)
            return
        problem = f"The session {self.path.stem} is open in another process."
        raise LurusError("session_locked", f"{problem} Close it there, or fork it.", retryable=True)

    def recover(self) -> list[Record]:
        """Read it, and cut off the half line that a killed writer may have left."""
        with storing(self.path):
            data = self.path.read_bytes()
            records = parse_records(data, self.path)
            if not data.endswith(b"\n"):
                os.ftruncate(self._fd, data.rfind(b"\n") + 1)
        return records

    def append(self, *records: Record) -> None:
        """All or nothing, so that a full disk leaves no half line for later ones to follow."""
        data = b"".join(map(codec.encode, records))
        with self._appending, storing(self.path):
            written = 0
            try:
                while written < len(data):
                    written += os.write(self._fd, data[written:])
            except OSError:
                os.ftruncate(self._fd, os.fstat(self._fd).st_size - written)
                raise

    def keep_snapshot(self, content: bytes) -> str:
        name = digest(content)
        with storing(self.snapshots):
            if not (self.snapshots / name).exists():
                make_private_folder(self.snapshots)
                write_atomically(self.snapshots / name, content)
        return name

    def close(self) -> None:
        with self._appending, contextlib.suppress(OSError):
            fd, self._fd = self._fd, -1
            os.close(fd)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_records(path: Path) -> list[Record]:
    """Needs no lock: a line that is still being written is left out."""
    with storing(path):
        return parse_records(path.read_bytes(), path)


def parse_records(data: bytes, path: Path) -> list[Record]:
    validate = validator("record").validate_python
    records: list[Record] = []
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").split(b"\n")[:-1], 1):
        if not line or line.isspace():
            continue
        try:
            record = codec.loads(line)
            if not records:
                _check_header(record, path)
            if len(line) > 2 * _MAX_DEPTH and codec.too_deep(record, _MAX_DEPTH):
                raise ValueError("it nests too deeply")
            records.append(validate(record, strict=True))
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error)
            raise _corrupt(path, f"line {number} is damaged ({cause})") from None
    if not records:
        raise _corrupt(path, "it is empty")
    _check_call_ids(records, path)
    return records


def without_rewound(records: Iterable[Record]) -> list[Record]:
    """The records that still count."""
    kept: list[Record] = []
    for record in records:
        if record["kind"] == "rewind":
            gone = range(record["first"], record["last"] + 1)
            kept = [each for each in kept if "prompt" not in each or each.get("prompt") not in gone]
        else:
            kept.append(record)
    return kept


def _check_header(record: object, path: Path) -> None:
    if not isinstance(record, dict) or record.get("kind") != "session":
        raise _corrupt(path, "it does not start with a session header")
    if isinstance(version := record.get("version"), int) and version > JOURNAL_VERSION:
        problem = f"{path} was written by a newer lurus (format {version})."
        raise LurusError("storage_too_new", f"{problem} Upgrade lurus.")


def _check_call_ids(records: list[Record], path: Path) -> None:
    """Providers would refuse every later request of a session in which one repeats."""
    seen: set[str] = set()
    for record in without_rewound(records):
        if record["kind"] == "message" and record["message"]["role"] == "assistant":
            for call in calls_of(record["message"]["content"]):
                if call["id"] in seen:
                    raise _corrupt(path, f"the tool call {call['id']!r} stands in it twice")
                seen.add(call["id"])


def _corrupt(path: Path, cause: str) -> LurusError:
    remedy = "Mend or remove that part of the file, or delete the session."
    return LurusError("storage_corrupt", f"Cannot read {path}: {cause}. {remedy}")
