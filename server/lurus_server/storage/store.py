"""The stored sessions: a folder for each project, and in it a journal for each session."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import orjson
import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.files import make_private_folder, storing
from lurus_server.storage import leftovers, titles
from lurus_server.storage.journal import JOURNAL_VERSION, Journal, digest

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus_protocol.results import SessionEntry
    from lurus_server.storage.reader import JournalReader

_CACHE = "cache"
_CACHE_SECONDS = 14 * 86400
_UNUSED_BYTES = 1 << 20
_UNUSED_LINES = (
    b'{"kind":"session"',
    b'{"kind":"settings"',
    b'{"kind":"options"',
    b'{"kind":"rules"',
)


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.scratch = folder.with_name("scratch")  # unlike TMPDIR, no command can write there
        self.unsaved = folder.with_name("unsaved")
        self._has_swept = False

    def create(
        self, root: Path, cwd: Path, source: JournalReader | None = None, id_: str | None = None
    ) -> Journal:
        """Make a journal, empty or with a copy of all that `source` holds."""
        folder = self._of_project(root)
        with storing(folder):
            make_private_folder(folder)
        journal = Journal(folder / f"{id_ or uuid.uuid4()}.jsonl", create=True)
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
                if title := titles.given_title(source.path):
                    titles.give_title(journal.path, title)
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

    def has(self, session_id: str) -> bool:
        with contextlib.suppress(LurusError):
            return bool(self.find(session_id))
        return False

    def latest(self, root: Path) -> str:
        for entry in self.entries(root):
            return entry["sessionId"]
        raise LurusError("session_not_found", f"{root} has no session yet. Start a new one.")

    def entries(self, root: Path | None, query: str = "") -> Iterator[SessionEntry]:
        """List sessions, newest first. A journal is opened only when its entry is asked for."""
        folders = [str(self._of_project(root))] if root else [e.path for e in _scan(self._folder)]
        files, renamed = [], set()
        for file in (file for folder in folders for file in _scan(folder)):
            if file.name.endswith(".jsonl"):
                try:
                    files.append((file.stat().st_mtime, file.name, file.path))
                except OSError:  # deleted meanwhile
                    continue
            elif file.name.endswith(titles.SUFFIX):
                renamed.add(file.name.removesuffix(titles.SUFFIX))
        files.sort(reverse=True)
        words = query.casefold().split()
        return filter(None, (_listed(file, renamed, words) for file in files))

    async def delete(self, session_id: str) -> None:
        journal = Journal(self.find(session_id))
        with contextlib.closing(journal):
            await journal.lock()
            await trio.to_thread.run_sync(self.remove, journal)

    def remove(self, journal: Journal) -> None:
        with contextlib.closing(journal), storing(journal.path):
            journal.path.unlink(missing_ok=True)
            journal.path.with_suffix(titles.SUFFIX).unlink(missing_ok=True)
            shutil.rmtree(journal.snapshots, ignore_errors=True)
            with os.scandir(journal.path.parent) as others:
                if not any(other.name.endswith(".jsonl") for other in others):
                    leftovers.remove_if_free(journal.path.with_name(_CACHE))

    def cache_of(self, root: Path) -> Path:
        """Return the folder in which a project's sessions share the contents of its files."""
        return self._of_project(root) / _CACHE

    def prune(self, root: Path | None, seconds: float, is_dry: bool = False) -> list[str]:
        """Remove the closed sessions that were unused for that long, and return their ids."""
        limit = time.time() - seconds
        old = [entry["sessionId"] for entry in self.entries(root) if entry["updatedAt"] < limit]
        removed = [id_ for id_ in old if self._remove_closed(self.find(id_), is_dry)]
        if not is_dry:
            self._remove_unlisted()
            self._remove_caches(limit, root)
            leftovers.sweep(self.scratch)
        return removed

    def sweep(self) -> None:
        """Remove what killed daemons left, and caches that were long unused. It acts once."""
        if not self._has_swept:
            self._has_swept = True
            with contextlib.suppress(LurusError):
                if leftovers.sweep(tempfile.gettempdir()) + leftovers.sweep(self.scratch):
                    self._remove_unlisted()
                self._remove_caches(time.time() - _CACHE_SECONDS, None)

    def held_unsaved(self) -> contextlib.AbstractContextManager[Path]:
        """Make the folder of one unsaved session. After a kill, `sweep_unsaved` removes it."""
        return leftovers.held_folder(self.unsaved)

    def sweep_unsaved(self) -> None:
        """Remove unsaved sessions that were killed, with their temporary files and checkpoints."""
        if leftovers.sweep(self.unsaved):
            self.sweep()

    def _remove_unlisted(self) -> None:
        """Remove the closed sessions that never got a prompt."""
        for file in (file for project in _scan(self._folder) for file in _scan(project.path)):
            with contextlib.suppress(OSError):
                if file.name.endswith(".jsonl") and 0 < file.stat().st_size < _UNUSED_BYTES:
                    with open(file, "rb") as journal:
                        is_unused = all(line.startswith(_UNUSED_LINES) for line in journal)
                    if is_unused:
                        self._remove_closed(Path(file.path))

    def _remove_caches(self, limit: float, root: Path | None) -> None:
        folders = [str(self._of_project(root))] if root else [e.path for e in _scan(self._folder)]
        for cache in (os.path.join(folder, _CACHE) for folder in folders):
            with contextlib.suppress(OSError):
                if os.stat(cache).st_mtime < limit:
                    leftovers.remove_if_free(cache)

    def _remove_closed(self, path: Path, is_dry: bool = False) -> bool:
        with contextlib.closing(Journal(path)) as journal:
            if (is_closed := journal.try_lock()) and not is_dry:
                self.remove(journal)
        return is_closed

    def _of_project(self, root: Path) -> Path:
        return self._folder / digest(os.fsencode(root))[:16]


def _scan(folder: Path | str) -> list[os.DirEntry[str]]:
    with storing(folder):
        try:
            return list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []


def _listed(
    file: tuple[float, str, str], renamed: set[str], words: list[str]
) -> SessionEntry | None:
    entry, path = _entry(*file), file[2]
    if entry and entry["sessionId"] in renamed:
        entry["title"] = titles.given_title(path) or entry["title"]
    if entry and words:
        from lurus_server.storage.search import search

        return search(path, entry, words)
    return entry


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
