"""Takes back changes to git's hooks, and to its settings that run programs, in one git folder.

Git would run those outside the sandbox later. A change counts if it was made while a command ran.

Theory of operation

Any session of any daemon may be in a role: `watching` while it runs a command, or `approving` while
it makes a change that a person wants. The folder is compared with the shared snapshot whenever a
session enters or leaves a role, and on `check`. The roles held until then decide what happens:

    nobody watches              The changes are the user's, and the snapshot follows them.
    somebody approves           The same, even if others watch.
    only watchers               The changes are undone, and noted in the shared snapshot.

A session hears once of each noted change, whoever undid it, if a command of its own was running.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from pathlib import Path

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.workspace import real, within
from lurus_server.environment.protected.shared_snapshot import Role, SharedSnapshot, TakenBack
from lurus_server.git import settings as git_settings
from lurus_server.git.layout import control_paths, is_real_folder
from lurus_server.sandbox import snapshot
from lurus_server.sandbox.snapshot import Entry, Snapshot

# Putting back a folder's mode can bring to light what was hidden in it.
_PASSES = 3


class GitWatch:
    """One session's watch on one git folder."""

    def __init__(self, path: Path, root: Path, cache: Path, hold: Callable[[TakenBack], None]):
        """Watch a git folder, or the file that names one. `hold` hears of each change first."""
        self._path, self._root, self._copies, self._hold = str(path), root, cache / "undone", hold
        self._shared = SharedSnapshot(cache / "watched", self._path)
        self._heard: set[bytes] = set()
        self.news: list[TakenBack] = []  # whoever undid them, while a command of ours ran

    @contextlib.asynccontextmanager
    async def acting_as(self, role: Role) -> AsyncIterator[None]:
        """Be in a role during the block."""
        async with self._shared.locked():
            await self._compare()
            self._shared.enter(role)
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                async with self._shared.locked():
                    try:
                        await self._compare()
                    finally:
                        self._shared.leave(role)

    async def check(self) -> None:
        async with self._shared.locked():
            await self._compare()

    def close(self) -> None:
        self._shared.close()

    async def redo(self, change: TakenBack) -> None:
        """Make a change again, if it was one of this folder's."""
        if change.id not in self._heard:
            return
        async with self.acting_as("approving"):
            for key, values in change.settings.items():
                await git_settings.set_values(Path(change.path), key, values)
            if change.settings:
                return
            for path in sorted({change.path, *change.entries}):
                _require_unlinked(Path(path))
                snapshot.put_back(path, change.entries.get(path), self._place_for_copy(path))

    async def _compare(self) -> None:
        shared = self._shared
        with trio.CancelScope(shield=True):  # half an undo would lose a file
            if is_watched := shared.has("watching"):
                shared.load()
            else:
                shared.changes = []
            if not is_watched or shared.has("approving"):
                self._locate()
                shared.known = await trio.to_thread.run_sync(self._take)
                shared.save()
            else:
                await self._undo_all()
        for change in shared.changes:
            if change.id not in self._heard and shared.has_own("watching"):
                self._hold(change)
                self.news.append(change)
        self._heard = {*self._heard, *(change.id for change in shared.changes)}

    def _locate(self) -> None:
        """Follow links, which here are the user's and not a command's."""
        tops = self._shared.tops = [os.path.realpath(self._path)]
        if os.path.islink(hooks := f"{tops[0]}/hooks"):
            tops.append(os.path.realpath(hooks))

    def _git_paths(self) -> Iterator[str]:
        return control_paths(self._shared.tops[0])

    def _take(self) -> Snapshot:
        pointer = [] if is_real_folder(self._path) else [self._path]
        paths = [*self._shared.tops[1:], *pointer, *self._git_paths()]
        # Git never runs a sample hook.
        return snapshot.take(paths, self._shared.known, lambda path: path.endswith(".sample"))

    def _counts(self, path: str, now: Snapshot) -> bool:
        if _within(path, self._shared.tops[1:]) or path == self._path:
            return True
        if path in now:  # `git init` makes an empty folder for hooks
            is_hooks_folder = path.endswith("/hooks") and stat.S_ISDIR(now[path].mode)
            return path in self._shared.known or not is_hooks_folder
        # There is no use for the hooks and settings of a repository that is gone.
        return _within(path, self._git_paths())

    async def _undo_all(self) -> None:
        shared = self._shared
        named: list[str] = []
        for _ in range(_PASSES):
            now = await trio.to_thread.run_sync(self._take)
            changed = [p for p in snapshot.differences(shared.known, now) if self._counts(p, now)]
            if not changed:
                return
            in_this_pass: list[str] = []
            for path in changed:
                if path not in shared.known and _within(path, in_this_pass):
                    continue  # it went with its folder, or the next pass finds it
                if change := await self._undo(path, now):
                    in_this_pass.append(path)
                    if not _within(path, named):
                        named.append(path)
                        shared.changes.append(change)
            shared.save()

    async def _undo(self, path: str, now: Snapshot) -> TakenBack | None:
        """Undo the change to one file. Return None if nothing had to be undone."""
        known, copy = self._shared.known, self._place_for_copy(path)
        name = os.path.relpath(path, self._root)
        entries = {each: entry for each, entry in now.items() if within(each, path)}
        change = TakenBack(os.urandom(8), path, "", {}, entries)
        try:
            _require_unlinked(Path(path))
            settings = await self._undo_settings(change, copy)
            if settings == {}:
                return None
            if settings:
                change = change._replace(settings=settings, entries={})
                name = f"{', '.join(settings)} in {name}"
            else:
                self._hold(change)
                await trio.to_thread.run_sync(snapshot.put_back, path, known.get(path), copy)
            line = f"A change to {name}, made while a command ran, was undone."
        except (FileNotFoundError, FileExistsError, IsADirectoryError):
            return None  # a command is at work on it: the next comparison sees what it left
        except OSError as error:
            line = f"{name} changed while a command ran, and that could not be undone: {error}."
            known.pop(path, None)  # so as to say it only once
            if entry := snapshot.read(path):
                known[path] = entry
        if os.path.lexists(copy):
            line += f" A copy is in {copy}."
        return change._replace(line=line)

    async def _undo_settings(self, change: TakenBack, copy: Path) -> git_settings.Settings | None:
        """Undo only the settings that run programs, and return them. None if that cannot be."""
        path = Path(change.path)
        before, now = self._shared.known.get(change.path), change.entries.get(change.path)
        if not (now and path.name.startswith("config") and change.path in self._git_paths()):
            return None
        if (keys := await trio.to_thread.run_sync(_program_changes, before, now)) is None:
            return None
        settings = {key: new for key, (_, new) in keys.items()}
        if keys:
            self._hold(change._replace(settings=settings))
            with contextlib.suppress(OSError):
                make_private_folder(copy.parent)
                write_atomically(copy, now.data or b"")
            for key, (old, _) in keys.items():
                await git_settings.set_values(path, key, old)
            now = snapshot.read(change.path)
            if not now or await trio.to_thread.run_sync(_program_changes, before, now) != {}:
                return None
        self._shared.known[change.path] = now
        return settings

    def _place_for_copy(self, path: str) -> Path:
        folder = self._copies / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        return folder / os.path.relpath(path, self._root).replace("../", "")


def _program_changes(
    before: Entry | None, now: Entry
) -> dict[str, tuple[list[str], list[str]]] | None:
    """Return the old and new values of changed settings that run programs; None if unknown."""
    if not stat.S_ISREG(now.mode) or now.data is None or (before and before.data is None):
        return None
    old = git_settings.parse_settings(before.data) if before and before.data else {}
    new = git_settings.parse_settings(now.data)
    if old is None or new is None:
        return None
    return {
        key: (old.get(key, []), new.get(key, []))
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key) and git_settings.runs_program(key, new.get(key, []))
    }


def _require_unlinked(path: Path) -> None:
    if real(path.parent) != path.parent:
        raise OSError("a link has replaced a folder above it")


def _within(path: str, tops: Iterable[str]) -> bool:
    return any(within(path, top) for top in tops)
