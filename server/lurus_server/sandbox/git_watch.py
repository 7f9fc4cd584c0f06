"""Takes back changes to git's hooks, and to its settings that run programs, in one git folder.

Git would run those outside the sandbox later. A change counts if it was made while a command ran.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.workspace import real, within
from lurus_server.sandbox import git_settings, snapshot
from lurus_server.sandbox.baseline import Baseline, TakenBack

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterable, Iterator

    from lurus_server.sandbox.baseline import Role
    from lurus_server.sandbox.snapshot import Entry, Snapshot

# `commondir` makes git take hooks and settings from another folder.
_IN_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
_ENTRIES_WITHOUT_THREAD = 200
# Putting back a folder's mode can bring to light what was hidden in it.
_PASSES = 3


class GitWatch:
    def __init__(self, path: Path, root: Path, cache: Path, hold: Callable[[TakenBack], None]):
        """`path` is a git folder, or the file that names one. `hold` hears of each change first."""
        self._path, self._root, self._copies, self._hold = str(path), root, cache / "undone", hold
        self._baseline = Baseline(cache / "watched", self._path)
        self._heard: set[bytes] = set()
        self._commands = 0
        self.news: list[TakenBack] = []  # whoever undid them, while a command of ours ran

    @contextlib.asynccontextmanager
    async def acting_as(self, role: Role) -> AsyncIterator[None]:
        """While anyone is `watching`, changes are undone, unless anyone is `approving`."""
        async with self._baseline.locked():
            await self._compare()
            self._baseline.enter(role)
            self._commands += role == "watching"
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                async with self._baseline.locked():
                    try:
                        await self._compare()
                    finally:
                        self._baseline.leave(role)
                        self._commands -= role == "watching"

    async def check(self) -> None:
        async with self._baseline.locked():
            await self._compare()

    def close(self) -> None:
        self._baseline.close()

    async def redo(self, change: TakenBack) -> None:
        """Makes a change again, if it was one of this folder's."""
        if change.id not in self._heard:
            return
        async with self.acting_as("approving"):
            for key, values in change.settings.items():
                await git_settings.set_values(Path(change.path), key, values)
            for path in [] if change.settings else sorted({change.path, *change.entries}):
                _require_unlinked(Path(path))
                snapshot.put_back(path, change.entries.get(path), self._place_for_copy(path))

    async def _compare(self) -> None:
        baseline = self._baseline
        with trio.CancelScope(shield=True):  # half an undo would lose a file
            if is_watched := baseline.has("watching"):
                baseline.load()
            else:
                baseline.changes = []
            if not is_watched or baseline.has("approving"):
                self._locate()
                baseline.known = await self._take()
                baseline.save()
            else:
                await self._undo_all()
        for change in baseline.changes:
            if change.id not in self._heard and self._commands:
                self._hold(change)
                self.news.append(change)
        self._heard = {*self._heard, *(change.id for change in baseline.changes)}

    def _locate(self) -> None:
        """Follows links, which here are the user's and not a command's."""
        tops = self._baseline.tops = [os.path.realpath(self._path)]
        if os.path.islink(hooks := f"{tops[0]}/hooks"):
            tops.append(os.path.realpath(hooks))

    def _git_paths(self) -> Iterator[str]:
        waiting = list(filter(_is_folder, self._baseline.tops[:1]))
        while waiting:
            folder = waiting.pop()
            yield from (f"{folder}/{name}" for name in _IN_GIT_FOLDER)
            waiting += _submodules(f"{folder}/modules")

    async def _take(self) -> Snapshot:
        known = self._baseline.known

        def take() -> Snapshot:
            pointer = [] if _is_folder(self._path) else [self._path]
            paths = [*self._baseline.tops[1:], *pointer, *self._git_paths()]
            # Git never runs a sample hook.
            return snapshot.take(paths, known, lambda path: path.endswith(".sample"))

        is_small = len(known) <= _ENTRIES_WITHOUT_THREAD
        return take() if is_small else await trio.to_thread.run_sync(take)

    def _counts(self, path: str, now: Snapshot) -> bool:
        if _within(path, self._baseline.tops[1:]) or path == self._path:
            return True
        if path in now:  # `git init` makes an empty folder for hooks
            is_hooks_folder = path.endswith("/hooks") and stat.S_ISDIR(now[path].mode)
            return path in self._baseline.known or not is_hooks_folder
        # There is no use for the hooks and settings of a repository that is gone.
        return _within(path, self._git_paths())

    async def _undo_all(self) -> None:
        baseline = self._baseline
        named: list[str] = []
        for _ in range(_PASSES):
            now = await self._take()
            changed = [p for p in snapshot.differences(baseline.known, now) if self._counts(p, now)]
            if not changed:
                return
            in_this_pass: list[str] = []
            for path in changed:
                if path not in baseline.known and _within(path, in_this_pass):
                    continue  # it went with its folder, or the next pass finds it
                if change := await self._undo(path, now):
                    in_this_pass.append(path)
                    if not _within(path, named):
                        named.append(path)
                        baseline.changes.append(change)
            baseline.save()

    async def _undo(self, path: str, now: Snapshot) -> TakenBack | None:
        """Undoes the change to one file. Returns None if nothing had to be undone."""
        known, copy = self._baseline.known, self._place_for_copy(path)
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
            known |= {path: entry} if (entry := snapshot.read(path)) else {}
        return change._replace(line=line + f" A copy is in {copy}." * os.path.lexists(copy))

    async def _undo_settings(self, change: TakenBack, copy: Path) -> git_settings.Settings | None:
        """Undoes only the settings that run programs, and returns them. None if that cannot be."""
        path = Path(change.path)
        before, now = self._baseline.known.get(change.path), change.entries.get(change.path)
        if not (now and path.name.startswith("config") and change.path in self._git_paths()):
            return None
        if (keys := await _program_changes(before, now)) is None:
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
            if not now or await _program_changes(before, now) != {}:
                return None
        self._baseline.known[change.path] = now
        return settings

    def _place_for_copy(self, path: str) -> Path:
        folder = self._copies / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        return folder / os.path.relpath(path, self._root).replace("../", "")


async def _program_changes(
    before: Entry | None, now: Entry
) -> dict[str, tuple[list[str], list[str]]] | None:
    """Returns the old and new values of the settings that run programs and differ.

    None if git cannot say.
    """
    if not stat.S_ISREG(now.mode) or now.data is None or (before and before.data is None):
        return None
    old = await git_settings.parse_settings(before.data) if before and before.data else {}
    new = await git_settings.parse_settings(now.data)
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


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _submodules(modules: str) -> list[str]:
    """Returns the git folders of submodules, which lie as deep as their names have slashes."""
    found = []
    if _is_folder(modules):
        for folder, inner, files in os.walk(modules):
            if "HEAD" in files:
                found.append(folder)
                inner.clear()
    return found
