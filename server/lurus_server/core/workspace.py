"""The folders that a session works in."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.core.text import unquoted

MAX_PATH_CHARS = 4096


class Workspace(NamedTuple):
    """Names a session's folders. Every path is absolute, with links resolved."""

    cwd: Path
    root: Path  # the project: the git checkout around `cwd`, or else `cwd`
    added: tuple[Path, ...]  # `--add-dir`
    temp: Path  # the session's private TMPDIR; it exists while the session is open
    user_home: Path
    state: tuple[Path, ...]  # our settings, credentials and sessions, hidden from tools
    original: Path | None = None  # the checkout of which `root` is a worktree or a copy
    trusted: bool = False  # and its configuration is loaded
    readable: tuple[Path, ...] = ()  # `sandbox.readable`

    @property
    def cache_name(self) -> str:
        """Names the project's folder in our cache, which its worktrees share."""
        import hashlib

        return f"projects/{hashlib.sha256(bytes(self.original or self.root)).hexdigest()[:24]}"

    def shared_temp(self) -> Path | None:
        """Returns /tmp if commands may write there.

        A sandbox can only open all of it, so it stays closed if something precious lies in it.
        """
        folder = real("/tmp")
        precious = (self.original or self.root, self.user_home, *self.state, real(__file__))
        return None if any(path.is_relative_to(folder) for path in precious) else folder

    def expand(self, path: str) -> str:
        """Spells out a leading `~`, or `$TMPDIR`, the only name the model has for that folder."""
        first, slash, rest = unquoted(path).partition("/")
        known = {"~": self.user_home, "$TMPDIR": self.temp, "${TMPDIR}": self.temp}
        return f"{known.get(first, first)}{slash}{rest}"

    def resolve(self, path: str) -> Path:
        """Return where a path from the model or the user really leads. It need not exist."""
        return real(os.path.join(self.cwd, self.expand(path)))

    def display(self, path: Path) -> str:
        """Return the path relative to `cwd` if it lies there, and else as it is."""
        return str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path)


def real(path: Path | str) -> Path:
    """Resolve links. Unlike `Path.resolve`, leave a loop for the caller's `open` to report."""
    return Path(os.path.realpath(path))


def project_root(cwd: Path, user_home: Path) -> Path:
    for folder in (cwd, *cwd.parents):
        # A home folder kept in git must not turn everything under it into one project.
        if folder == user_home:
            break
        if os.path.exists(folder / ".git"):
            return folder
    return cwd


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def named_folder(path: str | None, *, must_exist: bool = True) -> Path:
    """Resolve a folder that the client named, or else our working folder."""
    try:
        folder = real(os.path.expanduser(path or "."))
    except OSError:
        problem = "The working folder no longer exists. Change to another."
        raise LurusError("not_found", problem) from None
    if must_exist and not os.path.isdir(folder):
        raise LurusError("not_found", f"{folder} is not a folder. Name one that exists.")
    return folder
