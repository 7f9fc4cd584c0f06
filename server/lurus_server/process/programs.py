"""Finds programs, and keeps those that lurus runs for itself out of a command's reach.

An activated virtualenv puts a folder of the project first on PATH. A sandboxed command could leave
a `git` there, which we would then run outside the sandbox. So we keep a list of the folders that
commands can write. It is one list for all sessions, and it is stored, since PATH and what was
planted both outlast a session.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from lurus_protocol.launching import python_path
from lurus_server.core.workspace import Workspace, darwin_temp, real

_SYSTEM_FOLDERS = os.defpath.split(":")
_MAX_LINKS = 40  # as in Linux


class WritableFolders:
    """The folders that commands can write, or once could."""

    def __init__(self) -> None:
        self.workspace: Workspace | None = None  # of the latest session
        self._current: set[Path] = set()
        self._file: Path | None = None  # paths, each ended by a NUL

    def add_session(
        self, workspace: Workspace, writable: Iterable[Path], data: Path, cache: Path
    ) -> None:
        """Add a session's folders, whatever its mode. Call it before the session runs anything."""
        self.workspace, self._file = workspace, data / "writable-folders.v1"
        self._current |= _widened([workspace.root, *workspace.added, cache, *writable], workspace)
        for shared in filter(None, (real("/tmp"), darwin_temp(), workspace.temp.parent)):
            if not workspace.user_home.is_relative_to(shared):  # or else no sandbox grants it
                self._current.add(shared)
        if workspace.temp.parent not in self._current:
            self._current.add(workspace.temp)
        # An install through PYTHONPATH heeds that variable, and loads modules after commands ran.
        unsafe = set(python_path()).difference(self.safe_python_path())
        sys.path[:] = [entry for entry in sys.path if entry not in unsafe]

    def add_project(self, root: Path, data: Path) -> None:
        """Add a project that lurus is to run a program for, though it has no session there."""
        self._file = data / "writable-folders.v1"
        self._current.add(root)

    def remember(self, folders: Iterable[Path], workspace: Workspace) -> None:
        """Store the folders that a sandbox is about to open to commands.

        The home folder is left out: whoever could write there owns the user's shell already, and
        one session in it would cost the user all programs in ~/.local/bin for good.
        """
        stored, folders, home = self._stored(), _widened(folders, workspace), workspace.user_home
        new = [f for f in sorted(folders) if str(f) not in stored and not home.is_relative_to(f)]
        if new and self._file:
            # A read-only home stores no sessions either.
            with contextlib.suppress(OSError), open(self._file, "ab", opener=_private) as file:
                file.write(b"".join(os.fsencode(folder) + b"\0" for folder in new))

    def exclude(self, paths: Iterable[str]) -> list[str]:
        """Return the absolute paths that neither lie in such a folder nor lead through one."""
        # In lower case, since macOS ignores case.
        tops = {str(top).lower() for top in (*self._current, *self._stored())}
        return [
            path
            for path in filter(os.path.isabs, paths)
            if path in _SYSTEM_FOLDERS or not _passes_through(path, tops)
        ]

    def safe_python_path(self) -> list[str]:
        """Return the entries of PYTHONPATH that commands cannot write, and the one we come from."""
        own = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        return [entry for entry in python_path() if entry == own or self.exclude([entry])]

    def _stored(self) -> list[str]:
        with contextlib.suppress(OSError):
            return os.fsdecode(self._file.read_bytes()).split("\0")[:-1] if self._file else []
        return []


writable_folders = WritableFolders()


def find_program(
    name: str, cwd: Path | str, env: Mapping[str, str], *, for_lurus: bool = False
) -> str:
    """Return the absolute path of a program, or raise OSError.

    Relative entries of PATH are passed over. With `for_lurus`, so is what a command can write,
    except in /bin and /usr/bin: with those gone, nothing could run at all.
    """
    folders = [str(cwd)] if "/" in name else filter(os.path.isabs, os.get_exec_path(env))
    code, is_guarded = errno.ENOENT, for_lurus and "/" not in name
    for folder in folders:
        if os.path.isfile(path := os.path.join(folder, name)):
            checked = is_guarded and folder not in _SYSTEM_FOLDERS
            if os.access(path, os.X_OK) and (not checked or writable_folders.exclude([path])):
                return os.path.abspath(path)
            code = errno.EACCES
    where = " outside the folders that commands can write" if is_guarded else ""
    raise OSError(code, os.strerror(code) + where, name)


def _widened(folders: Iterable[Path], workspace: Workspace) -> set[Path]:
    """Put the folder of all worktrees in place of one, or each session would lengthen the list."""
    if not workspace.lies_in_state:
        return set(folders)
    root = workspace.root
    of_worktrees = next((each for each in root.parents if each.parent in workspace.state), root)
    return {of_worktrees if each.is_relative_to(root) else each for each in folders}


def _passes_through(path: str, tops: set[str]) -> bool:
    """Tell whether resolving `path` enters one of `tops`, where a command could bend a link."""
    names, reached, links = path.split("/")[::-1], "/", 0
    while names and links <= _MAX_LINKS:
        step = os.path.normpath(os.path.join(reached, names.pop()))
        if step.lower() in tops:  # all the folders above it were steps too
            return True
        try:
            target = os.readlink(step)
        except OSError:
            reached = step
        else:
            names += target.split("/")[::-1]
            reached, links = "/" if target.startswith("/") else reached, links + 1
    return links > _MAX_LINKS


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
