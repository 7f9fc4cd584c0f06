"""The stored sessions: a folder for each project, and in it a journal for each session."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
import uuid
from typing import TYPE_CHECKING

import orjson
import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.files import make_private_folder, storing
from lurus_server.storage.journal import JOURNAL_VERSION, Journal, digest

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from lurus_protocol.results import SessionEntry
    from lurus_server.storage.reader import JournalReader


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self, root: Path, cwd: Path, source: JournalReader | None = None) -> Journal:
        """Make a journal, empty or with a copy of all that `source` holds."""
        folder = self._of_project(root)
        with storing(folder):
            make_private_folder(folder)
        journal = Journal(folder / f"{uuid.uuid4()}.jsonl", create=True)
        try:
            version, now = JOURNAL_VERSION, time.time()
            journal.append(
                {"kind": "session", "version": version, "cwd": str(cwd), "createdAt": now}
            )
            if source:
                lines = source.lines()
                next(line for line in lines if b"{" in line)  # its header
                for line in lines:
                    journal.write(line)
                with storing(journal.snapshots), contextlib.suppress(FileNotFoundError):
                    shutil.copytree(source.path.with_suffix(".files"), journal.snapshots)
        except LurusError:
            self.remove(journal)
            raise
        return journal

    def find(self, session_id: str) -> Path:
        if re.fullmatch(r"[0-9a-f-]{36}", session_id):
            for project in _scan(self._folder):
                if os.path.isfile(path := self._folder / project.name / f"{session_id}.jsonl"):
                    return path
        problem = f"No session has the id {session_id!r}. `lurus sessions` lists them."
        raise LurusError("session_not_found", problem)

    def latest(self, root: Path) -> str:
        for entry in self.entries(root):
            return entry["sessionId"]
        raise LurusError("session_not_found", f"{root} has no session yet. Start a new one.")

    def entries(self, root: Path | None) -> Iterator[SessionEntry]:
        """List sessions, newest first. A journal is opened only when its entry is asked for."""
        folders = [str(self._of_project(root))] if root else [e.path for e in _scan(self._folder)]
        files = []
        for file in (file for folder in folders for file in _scan(folder)):
            if file.name.endswith(".jsonl"):
                try:
                    files.append((file.stat().st_mtime, file.name, file.path))
                except OSError:  # deleted meanwhile
                    continue
        files.sort(reverse=True)
        return filter(None, (_entry(*file) for file in files))

    async def delete(self, session_id: str) -> None:
        journal = Journal(self.find(session_id))
        with contextlib.closing(journal):
            await journal.lock()
            await trio.to_thread.run_sync(self.remove, journal)

    def remove(self, journal: Journal) -> None:
        with contextlib.closing(journal), storing(journal.path):
            journal.path.unlink(missing_ok=True)
            shutil.rmtree(journal.snapshots, ignore_errors=True)

    def _of_project(self, root: Path) -> Path:
        return self._folder / digest(os.fsencode(root))[:16]


def _scan(folder: Path | str) -> list[os.DirEntry[str]]:
    with storing(folder):
        try:
            return list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []


def _entry(updated: float, name: str, path: str) -> SessionEntry | None:
    """Describe a session, unless it has no prompt or cannot be read."""
    try:
        with open(path, "rb", buffering=4096) as file:
            header = orjson.loads(file.readline())
            for line in file:
                if line.startswith(b'{"kind":"title"'):
                    return {
                        "sessionId": name.removesuffix(".jsonl"),
                        "cwd": str(header["cwd"]),
                        "title": str(orjson.loads(line)["text"]),
                        "createdAt": float(header["createdAt"]),
                        "updatedAt": updated,
                    }
    except (OSError, ValueError, LookupError, TypeError):
        pass
    return None
