"""Undoes what commands do to protected files, which the sandbox cannot fence off in a project."""

from __future__ import annotations

import contextlib
import os
import stat
import time
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.sensitive import PROTECTED
from lurus_server.core.workspace import real, within
from lurus_server.sandbox import git_settings, snapshot

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterable, Iterator

    from lurus_server.core.workspace import Workspace
    from lurus_server.sandbox.snapshot import Entry, Snapshot

# `commondir` makes git take hooks and settings from another folder.
_IN_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
_ENTRIES_WITHOUT_THREAD = 200
# Putting back a folder's mode can bring to light what was hidden in it.
_PASSES = 3

_by_project: weakref.WeakValueDictionary[Path, ProtectedFiles] = weakref.WeakValueDictionary()


def protected_files(workspace: Workspace, copies: Path) -> ProtectedFiles:
    """Returns the project's watcher.

    Its sessions share one, or one would undo what another had approved.
    """
    if (files := _by_project.get(workspace.root)) is None:
        files = _by_project[workspace.root] = ProtectedFiles(workspace, copies)
    return files


def accept_change(path: Path) -> None:
    for files in _by_project.values():
        files.accept(path)


class ProtectedFiles:
    """Watches a project's protected files.

    A change counts as a command's if it was made while one ran.
    """

    def __init__(self, workspace: Workspace, copies: Path) -> None:
        self._root = workspace.root
        self._dot_git = str(workspace.root / ".git")
        self._state = set(map(str, workspace.state))
        self._copies = copies
        self._own = [str(workspace.root / name) for name in PROTECTED if ".git/" not in name]
        self._paths: list[str] = []
        self._git_folders = [*map(str, git_settings.linked_folders(workspace.root)), self._dot_git]
        self._known: Snapshot = {}
        self._accepted: dict[str, Entry | None] = {}
        self._reports: dict[object, list[str]] = {}  # one for each running command
        self._approved = 0
        self._lock = trio.Lock()

    @contextlib.asynccontextmanager
    async def watching(self, report: list[str]) -> AsyncIterator[None]:
        """Watches while a command runs.

        `report` gains a sentence for each change that is undone.
        """
        key = object()
        async with self._lock:
            await self._undo_or_adopt_changes()
            self._reports[key] = report
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self.check(report)
            del self._reports[key]

    @contextlib.asynccontextmanager
    async def approving(self) -> AsyncIterator[None]:
        """Lets the changes stand that are made inside this block."""
        self._approved += 1
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self.check([])
            self._approved -= 1

    async def check(self, report: list[str]) -> None:
        async with self._lock:
            await self._undo_or_adopt_changes(report)

    def accept(self, path: Path) -> None:
        if not self._reports:
            return
        tops = (*self._paths, *self._git_paths())
        for each in map(str, (path, *path.parents)):
            if each in self._known or _within(each, tops):
                self._accepted[each] = snapshot.read(each)

    async def _undo_or_adopt_changes(self, report: list[str] | None = None) -> None:
        if not self._reports or self._approved:
            self._accepted.clear()
            self._locate()
            self._known = await self._take()
            return
        report = next(iter(self._reports.values())) if report is None else report
        with trio.CancelScope(shield=True):  # half an undo would lose a file
            for _ in range(_PASSES):
                now = await self._take()
                while self._accepted:
                    path, entry = self._accepted.popitem()
                    self._known.pop(path, None)
                    self._known |= {path: entry} if entry else {}
                changed = [
                    p for p in snapshot.differences(self._known, now) if self._counts(p, now)
                ]
                if not changed:
                    return
                report += [line for line in await self._undo(changed, now) if line not in report]

    def _locate(self) -> None:
        """Finds the paths to watch.

        Links are followed only here, where they are the user's and not a command's.
        """
        self._paths = self._own + [os.path.realpath(p) for p in self._own if os.path.islink(p)]
        if os.path.islink(self._dot_git):
            self._git_folders = [os.path.realpath(self._dot_git)]
        if os.path.islink(hooks := f"{self._git_folders[0]}/hooks"):
            self._paths.append(os.path.realpath(hooks))

    def _git_paths(self) -> Iterator[str]:
        waiting = [folder for folder in self._git_folders if _is_folder(folder)]
        while waiting:
            folder = waiting.pop()
            yield from (f"{folder}/{name}" for name in _IN_GIT_FOLDER)
            waiting += _submodules(f"{folder}/modules")

    async def _take(self) -> Snapshot:
        def take() -> Snapshot:
            pointer = [] if _is_folder(self._dot_git) else [self._dot_git]
            paths = [*self._paths, *pointer, *self._git_paths()]
            return snapshot.take(paths, self._known, self._skips)

        if 0 < len(self._known) <= _ENTRIES_WITHOUT_THREAD or not self._may_be_large():
            return take()
        return await trio.to_thread.run_sync(take)

    def _may_be_large(self) -> bool:
        return any(map(os.path.isdir, self._paths))

    def _skips(self, path: str) -> bool:
        # We write our own state while commands run. Git never runs a sample hook.
        return path in self._state or path.endswith(".sample")

    def _counts(self, path: str, now: Snapshot) -> bool:
        if _within(path, self._paths) or path == self._dot_git:
            return True
        if path in now:  # `git init` makes an empty folder for hooks
            is_hooks_folder = path.endswith("/hooks") and stat.S_ISDIR(now[path].mode)
            return path in self._known or not is_hooks_folder
        # There is no use for the hooks and settings of a repository that is gone.
        return _within(path, self._git_paths())

    async def _undo(self, changed: list[str], now: Snapshot) -> list[str]:
        copies = self._copies / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        lines = []
        named: set[Path] = set()
        for path in map(Path, changed):
            if str(path) not in self._known and not named.isdisjoint(path.parents):
                continue  # it went with its folder, or the next pass finds it
            name = os.path.relpath(path, self._root)
            copy = copies / name.replace("../", "")
            try:
                what = await self._undo_one(path, now.get(str(path)), copy)
                line = f"A command's unapproved change to {what}{name} was undone."
                if what is None or not named.isdisjoint(path.parents):
                    continue
                named.add(path)
            except OSError as error:
                line = f"A command changed {name}, and that could not be undone: {error}."
                self._accepted[str(path)] = snapshot.read(str(path))  # so as to say it only once
            lines.append(f"{line} A copy is in {copy}." if os.path.lexists(copy) else line)
        return lines

    async def _undo_one(self, path: Path, now: Entry | None, copy: Path) -> str | None:
        """Undoes the change to one file.

        Returns words to put before the file's name, or None if nothing had to be undone.
        """
        before = self._known.get(str(path))
        if real(path.parent) != path.parent:
            raise OSError("a link has replaced a folder above it")
        is_settings = path.name.startswith("config") and str(path) in self._git_paths()
        if is_settings and now and (keys := await _program_changes(before, now)) is not None:
            if keys:
                with contextlib.suppress(OSError):
                    make_private_folder(copy.parent)
                    write_atomically(copy, now.data or b"")
                for key, values in keys.items():
                    await git_settings.set_values(path, key, values)
                now = snapshot.read(str(path))
            if now and (not keys or await _program_changes(before, now) == {}):
                self._known[str(path)] = now
                return f"{', '.join(keys)} in " if keys else None
        await trio.to_thread.run_sync(snapshot.put_back, str(path), before, copy)
        return ""


async def _program_changes(before: Entry | None, now: Entry) -> git_settings.Settings | None:
    """Returns the earlier values of the settings that run programs and differ.

    None if git cannot say.
    """
    if not stat.S_ISREG(now.mode) or now.data is None or (before and before.data is None):
        return None
    old = await git_settings.parse_settings(before.data) if before and before.data else {}
    new = await git_settings.parse_settings(now.data)
    if old is None or new is None:
        return None
    return {
        key: old.get(key, [])
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key) and git_settings.runs_program(key, new.get(key, []))
    }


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
