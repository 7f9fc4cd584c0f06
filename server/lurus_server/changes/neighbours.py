"""Lets sessions, in any process, tell each other that they are at work and what they write.

The system cannot say who changed a file. So a session that waits for a command needs to hear of all
the other writers that lurus knows: other sessions' commands and editing tools, rewinds, and the
saves that an editor reports.

Theory of operation

Each session has an inbox: a file in the scratch folder, locked for as long as the session lives.
Its first line holds the owner's `Presence` and folders. Others append messages to it:

    {"company": true}                           another session's command works in those folders
    {"path": P, "written": [BEFORE, AFTER]}     lurus itself changes a file between these digests
    {"path": P, "saved": STAMP, "digest": D}    the user has saved a file

A session that begins to work first says so in its own inbox, and then looks at the others. Of two
that begin at once, at least one therefore sees the other, and it tells them both.
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from lurus_server.changes.versions import LARGE_FILE_BYTES, PathEdit
from lurus_server.core.fingerprints import Stamp, digest, digest_at, stamp_at
from lurus_server.core.waiting import is_locked
from lurus_server.core.workspace import within

_NAME = "inbox-v1"
_NO_CONTENT = {None, "", digest(b"")}


class Presence(bytes, enum.Enum):
    """What an inbox's owner is doing."""

    AWAY = b"0"  # nothing of its own runs, so it need not be told anything
    LISTENING = b"1"  # a prompt has run commands, and is not waiting for one now
    WORKING = b"2"


class Messages:
    """What an inbox has received."""

    def __init__(self) -> None:
        self.has_company = False
        self.written: dict[str, set[tuple[str | None, ...]]] = defaultdict(set)
        self.saved: dict[str, set[Stamp]] = defaultdict(set)
        # The digests of both, since a command may have moved those files by now.
        self.written_contents: set[str] = set()
        self.saved_contents: set[str] = set()

    def explains(self, edit: PathEdit) -> bool:
        """Tell whether lurus's own writes lead to the edit, from its first version to its last."""
        steps = self.written.get(edit.path, ())
        before, after = edit.digests
        return any(step[0] == before for step in steps) and any(step[1] == after for step in steps)


class Inbox:
    """One session's inbox, in a `folder` of its own within the scratch folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._roots: list[str] = []
        self._start = 0  # of the messages
        self._file = open(folder / _NAME, "x+b", buffering=0)  # noqa: SIM115
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def set_roots(self, roots: list[str]) -> None:
        """Name the session's folders. They change only while it is away."""
        if roots != self._roots:
            self._file.truncate(self._file.seek(0))
            self._start = self._file.write(Presence.AWAY + json.dumps(roots).encode() + b"\n")
            self._roots = roots

    def set(self, presence: Presence) -> None:
        os.pwrite(self._file.fileno(), presence, 0)
        if presence is Presence.AWAY:
            self._file.truncate(self._file.seek(self._start))

    def begin_work(self) -> bool:
        """Say that a command begins, and return whether another session's is at work here."""
        self.set(Presence.WORKING)
        has_company = False
        for inbox, presence, roots in _open_inboxes(self.folder.parent, self.folder):
            overlaps = any(within(a, b) or within(b, a) for a in roots for b in self._roots)
            if presence == Presence.WORKING and overlaps:
                has_company = True
                _send(inbox, [{"company": True}])
        return has_company

    def take(self) -> Messages:
        """Return the messages that have come since the last call."""
        messages = Messages()
        for line in self._file.readall().splitlines():
            with contextlib.suppress(ValueError):  # a full disk cut it short
                message = json.loads(line)
                if "written" in message:
                    messages.written[message["path"]].add(tuple(message["written"]))
                    messages.written_contents |= {message["written"][1]} - _NO_CONTENT
                elif "saved" in message:
                    messages.saved[message["path"]].add(tuple(message["saved"]))
                    messages.saved_contents |= {message["digest"]} - _NO_CONTENT
                else:
                    messages.has_company = True
        return messages

    def close(self) -> None:
        self._file.close()


def announce_edits(scratch: Path, edits: Iterable[PathEdit], own: Inbox | None = None) -> None:
    """Tell the other sessions of edits that lurus makes.

    Do so both before and after making them: a session may begin or end a command in between.
    """
    _announce(scratch, [{"path": each.path, "written": each.digests} for each in edits], own)


def announce_save(scratch: Path, path: str) -> None:
    """Tell every session that the file, as it is now, is the user's work."""
    saved = stamp_at(path, follow_symlinks=False)
    content = digest_at(path) if saved[1] <= LARGE_FILE_BYTES else ""
    _announce(scratch, [{"path": path, "saved": saved, "digest": content}], None)


def _announce(scratch: Path, messages: list[dict[str, object]], own: Inbox | None) -> None:
    for inbox, _, _ in _open_inboxes(scratch, own.folder if own else None):
        _send(inbox, messages)


def _send(inbox: BinaryIO, messages: list[dict[str, object]]) -> None:
    with contextlib.suppress(OSError):
        os.write(inbox.fileno(), "".join(f"{json.dumps(each)}\n" for each in messages).encode())


def _open_inboxes(scratch: Path, own: Path | None) -> Iterator[tuple[BinaryIO, bytes, list[str]]]:
    """Yield the inboxes of the other sessions that are alive and not away."""
    for path in scratch.glob(f"*/{_NAME}"):
        if path.parent == own:
            continue
        with (
            contextlib.suppress(OSError, ValueError),  # it is just being made or removed
            open(os.open(path, os.O_RDWR | os.O_APPEND), "rb") as inbox,
        ):
            header = inbox.readline()
            if header[:1] != Presence.AWAY and is_locked(inbox.fileno()):
                yield inbox, header[:1], json.loads(header[1:])
