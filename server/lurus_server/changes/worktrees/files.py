"""Finds the files that a tree of a folder is to hold."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

import trio

from lurus_server.changes.versions import as_listed
from lurus_server.git import listing


class Listing:
    """What git says of a folder, where each repository in it speaks for its own files."""

    def __init__(self) -> None:
        self.tracked: set[str] = set()
        self.untracked: set[str] = set()  # and not ignored
        self.repositories: set[str] = set()
        self.dependencies: set[str] = set()  # untracked folders, whose files are left out
        self.closed: set[str] = set()  # folders that cannot be read

    async def add(self, root: Path, scratch: Path, prefix: str = "") -> None:
        """List the repository at `prefix`, and those in it. It need not have a `.git`."""
        top = root / prefix
        tracked, untracked, inner, closed = await listing.files_by_kind(top, scratch)
        self.closed.update(prefix + name for name in closed)
        found = await listing.untracked_dependencies(top, scratch, _folders_of(untracked))
        left_out = tuple(f"{name}/" for name in found)
        self.dependencies.update(prefix + n for n in found if not n.startswith(left_out))
        # A file or a link may have taken a submodule's place.
        self.tracked.update(prefix + name for name in (*tracked, *inner))
        self.untracked.update(prefix + n for n in untracked if not n.startswith(left_out))
        # Git passes over a repository in a folder of which it tracks files itself.
        inner += (name for name in _folders_of(tracked) if os.path.lexists(f"{top}/{name}/.git"))
        for name in inner:
            if not name.startswith(left_out):
                await self.add_repository(root, scratch, prefix + name)

    async def add_repository(self, root: Path, scratch: Path, name: str) -> None:
        path = f"{root}/{name}"
        if name not in self.repositories and os.path.realpath(path) == path and os.path.isdir(path):
            self.repositories.add(name)
            await self.add(root, scratch, f"{name}/")


def _folders_of(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


class Presence:
    """Which of some names are files or links on disk, spelt as their folders list them."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        """Look at the disk. This blocks."""
        self._root = root
        self._folders: dict[str, dict[str, os.DirEntry[str]] | None] = {}
        self.files: set[str] = set()
        self.unknown: set[str] = set()  # in folders that cannot be read
        for name in names:
            if not self._add(name) and os.path.lexists(path := f"{root}/{name}"):
                self._add(as_listed(path, root).removeprefix(f"{root}/"))

    def _add(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        if (entries := self._entries(folder)) is None:
            self.unknown.add(name)
        elif (entry := entries.get(last)) is None:
            return False
        elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
            self.files.add(name)
        return True

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]] | None:
        """Return what a folder holds, or None if it is closed. Beyond a link there is nothing."""
        if folder not in self._folders:
            trio.from_thread.check_cancelled()
            self._folders[folder] = self._read(folder)
        return self._folders[folder]

    def _read(self, folder: str) -> dict[str, os.DirEntry[str]] | None:
        if folder:
            parent, _, last = folder.rpartition("/")
            if (around := self._entries(parent)) is None:
                return None
            if last not in around or not around[last].is_dir(follow_symlinks=False):
                return {}
        if not os.access(path := f"{self._root}/{folder}", os.R_OK | os.X_OK):
            return None
        with os.scandir(path) as entries:
            return {entry.name: entry for entry in entries}


def unreadable(root: Path, names: Iterable[str]) -> set[str]:
    paths = ((name, f"{root}/{name}") for name in names)
    return {n for n, path in paths if not os.access(path, os.R_OK) and not os.path.islink(path)}


def lend_reading(root: Path, names: Iterable[str], afterwards: contextlib.ExitStack) -> None:
    """Make files of ours readable for a while."""
    for name in names:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(mode := os.lstat(path := root / name).st_mode):
                os.chmod(path, mode | stat.S_IRUSR)
                afterwards.callback(os.chmod, path, mode)
