"""What each open session is doing, in a file beside its journal that other processes read.

The file holds only while the journal is locked, so one that a killed daemon left says nothing. A
kept session's file also says how to reach its keeper. Keepers outlive upgrades, so every later
release must go on reading version 1.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import trio

from lurus_protocol import codec
from lurus_server.core.files import storing
from lurus_server.core.waiting import is_locked

if TYPE_CHECKING:
    from lurus_protocol.common import Activity

SUFFIX = ".state"
LOG_SUFFIX = ".log"  # of a keeper's stderr
VERSION = 1


class KeeperAddress(TypedDict):
    """The way to a kept session. Whoever can read the token may attach."""

    pid: int
    socket: str
    tag: str
    token: str


class Published(NamedTuple):
    """What a session's file says."""

    state: Activity
    keeper: KeeperAddress | None = None


class _Entry:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_working = False
        self.waits = 0

    @property
    def state(self) -> Activity:
        if self.waits:
            return "waiting"
        return "running" if self.is_working else "idle"


class ActivityBoard:
    """The states of one daemon's open sessions. It wakes `changed` whenever one may have."""

    def __init__(self, keeper: KeeperAddress | None = None) -> None:
        self.changed = trio.lowlevel.ParkingLot()
        self._keeper = keeper
        self._entries: dict[str | None, _Entry] = {}

    @contextlib.contextmanager
    def showing(self, journal: Path) -> Iterator[None]:
        """Publish a session's state during the block, in which its journal must be locked."""
        entry = self._entries[journal.stem] = _Entry(journal.with_suffix(SUFFIX))
        try:
            if self._keeper:  # which nobody could find without the file
                with storing(entry.path):
                    self._write(entry, os.O_TRUNC)
            else:
                self._publish(entry, os.O_TRUNC)
            yield
        finally:
            del self._entries[journal.stem]
            with contextlib.suppress(OSError):
                entry.path.unlink()

    def state_of(self, session_id: str) -> Activity:
        entry = self._entries.get(session_id)
        return entry.state if entry else "closed"

    def set_working(self, session_id: str, is_working: bool) -> None:
        if (entry := self._entries[session_id]).is_working != is_working:
            entry.is_working = is_working
            self._publish(entry)

    @contextlib.contextmanager
    def waiting(self, session_id: str | None) -> Iterator[None]:
        """Show that a session waits for an answer. One that is still opening is not shown."""
        if not (entry := self._entries.get(session_id)):
            yield
            return
        entry.waits += 1
        self._publish(entry)
        try:
            yield
        finally:
            entry.waits -= 1
            self._publish(entry)

    def _publish(self, entry: _Entry, flags: int = 0) -> None:
        with contextlib.suppress(OSError):  # a full disk is for the journal to report
            self._write(entry, flags)
        self.changed.unpark_all()

    def _write(self, entry: _Entry, flags: int) -> None:
        content = codec.dumps({"version": VERSION, "state": entry.state, "keeper": self._keeper})
        # In place and always of one length, since a rename would make ext4 wait for the disk.
        padding = b" " * (len("running") - len(entry.state))
        descriptor = os.open(entry.path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
        try:
            os.write(descriptor, content + padding)
        finally:
            os.close(descriptor)


def read_activity(journal: Path) -> Published:
    """Return what the daemon that has the session open says of it."""
    try:
        with open(journal, "rb", buffering=0) as file:
            if not is_locked(file.fileno()):
                return Published("closed")
        content = codec.loads(journal.with_suffix(SUFFIX).read_bytes())
        return Published(content["state"], content["keeper"] if content["version"] == 1 else None)
    except OSError:
        return Published("closed")
    except (ValueError, LookupError, TypeError):  # it is being written for the first time
        return Published("idle")
