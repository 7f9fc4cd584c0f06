"""The stored sessions: a folder for each project, and in it a journal for each session."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import orjson
import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.files import make_private_folder, remove_folder, storing
from lurus_server.core.fingerprints import digest
from lurus_server.storage import activity, leftovers, temp_folders, titles
from lurus_server.storage.facts import Facts
from lurus_server.storage.journal import JOURNAL_VERSION, WORKTREE_START, WORKTREE_SUFFIX, Journal
from lurus_server.storage.reader import JournalReader
from lurus_server.storage.search import search

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionEntry

_CACHE = "cache"
_CACHE_SECONDS = 14 * 86400
_UNUSED_BYTES = 1 << 20
_UNUSED_LINE = re.compile(rb'\{"kind":"(?:session|settings|options|rules|scripts|note)"')


class Store:
    """The folder of stored sessions, and the ways to make, find, list and remove them."""

    def __init__(self, folder: Path, transient: Path | None = None) -> None:
        self._folder = folder
        transient = transient or folder.parent
        self.scratch = transient / "scratch"  # unlike TMPDIR, no command can write there
        self.unsaved = transient / "unsaved"
        self._has_swept = False

    def create(
        self, root: Path, cwd: Path, facts: Facts, source: JournalReader | None, id_: str
    ) -> Journal:
        """Make a journal, empty or with a copy of `source`, whose records `facts` has."""
        folder = self._of_project(root)
        with storing(folder):
            make_private_folder(folder)
        journal = Journal(folder / f"{id_}.jsonl", facts, create=True)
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
        files, others = [], set()
        for file in (file for folder in folders for file in _scan(folder)):
            if file.name.endswith(".jsonl"):
                try:
                    files.append((file.stat().st_mtime, file.name, file.path))
                except OSError:  # deleted meanwhile
                    continue
            else:
                others.add(file.name)
        files.sort(reverse=True)
        words = query.casefold().split()
        return filter(None, (_listed(file, others, words) for file in files))

    async def delete(self, session_id: str) -> None:
        journal = Journal(self.find(session_id))
        with contextlib.closing(journal):
            await journal.lock()
            await trio.to_thread.run_sync(self.remove, journal)

    def remove(self, journal: Journal) -> None:
        with contextlib.closing(journal), storing(journal.path):
            remove_folder(journal.path.with_suffix(WORKTREE_SUFFIX))
            journal.path.unlink(missing_ok=True)
            for suffix in (titles.SUFFIX, activity.SUFFIX, activity.LOG_SUFFIX):
                journal.path.with_suffix(suffix).unlink(missing_ok=True)
            shutil.rmtree(journal.snapshots, ignore_errors=True)
            leftovers.remove_if_free(self.temp_of(journal.id))
            with os.scandir(journal.path.parent) as others:
                if not any(other.name.endswith(".jsonl") for other in others):
                    leftovers.remove_if_free(journal.path.with_name(_CACHE))

    def temp_of(self, session_id: str) -> Path:
        return temp_folders.path_of(self._folder, session_id)

    def cache_of(self, root: Path) -> Path:
        """Return the folder in which a project's sessions share the contents of its files."""
        return self._of_project(root) / _CACHE

    def unused_since(self, limit: float, root: Path | None) -> list[str]:
        return [entry["sessionId"] for entry in self.entries(root) if entry["updatedAt"] < limit]

    def prune(self, old: list[str], limit: float, root: Path | None, is_dry: bool) -> list[str]:
        """Remove the closed ones among `old`, and caches unused since `limit`. Return the ids."""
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
                folders = (leftovers.temp_root(), self.scratch)
                if sum(map(leftovers.sweep, folders)) + temp_folders.sweep():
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
        """Remove the closed sessions that never got a prompt, nor a worktree."""
        for file in (file for project in _scan(self._folder) for file in _scan(project.path)):
            with contextlib.suppress(OSError):
                if file.name.endswith(".jsonl") and 0 < file.stat().st_size < _UNUSED_BYTES:
                    with open(file, "rb") as journal:
                        is_unused = all(map(_UNUSED_LINE.match, journal))
                    if is_unused and not _has_worktree(file.path):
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
    file: tuple[float, str, str], others: set[str], words: list[str]
) -> SessionEntry | None:
    """Describe a session that holds the words. `others` names the files that are no journals."""
    if not (entry := _entry(*file)):
        return None
    path = file[2]
    if entry["sessionId"] + titles.SUFFIX in others:
        entry["title"] = titles.given_title(path) or entry["title"]
    if entry["sessionId"] + activity.SUFFIX in others:
        entry["state"], keeper = activity.read_activity(Path(path))
        if keeper:
            entry["keepAlive"] = True
    if entry["sessionId"] + WORKTREE_SUFFIX in others:
        entry["worktree"] = True
    return search(path, entry, words) if words else entry


def _entry(updated: float, name: str, path: str) -> SessionEntry | None:
    """Describe a session, unless it cannot be read or has neither a prompt nor a worktree."""
    try:
        with open(path, "rb", buffering=4096) as file:
            header = orjson.loads(file.readline())
            line = next((line for line in file if line.startswith(b'{"kind":"title"')), None)
        if not line and not _has_worktree(path):
            return None
        return {
            "sessionId": name.removesuffix(".jsonl"),
            "cwd": str(header["cwd"]),
            "title": str(orjson.loads(line)["text"]) if line else "A worktree without a prompt",
            "createdAt": float(header["createdAt"]),
            "updatedAt": updated,
            "state": "closed",
        }
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _has_worktree(journal: str) -> bool:
    return Path(journal).with_suffix(WORKTREE_SUFFIX).joinpath(WORKTREE_START).exists()
