"""The folders that a session works in."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.core.fingerprints import digest
from lurus_server.core.text import unquoted

MAX_PATH_CHARS = 4096
_CS_DARWIN_USER_TEMP_DIR = 65537


class Workspace(NamedTuple):
    """A session's folders. Every path is absolute, with links resolved."""

    cwd: Path
    root: Path  # the project: the git checkout around `cwd`, or else `cwd`
    added: list[Path]  # `--add-dir`. The session may add more, so read it when you need it.
    temp: Path  # the session's private TMPDIR; it exists while the session is open
    user_home: Path
    state: tuple[Path, ...]  # our settings, credentials and sessions, hidden from tools
    original: Path | None = None  # the checkout of which `root` is a worktree or a copy
    trusted: bool = False  # and its configuration is loaded
    readable: tuple[Path, ...] = ()  # `sandbox.readable`
    is_copy: bool = False  # `root` is a worktree or a copy that lurus made, where no user edits

    @property
    def cache_name(self) -> str:
        """The project's folder in our cache, which its worktrees share."""
        return f"projects/{digest(bytes(self.original or self.root))[:24]}"

    @property
    def lies_in_state(self) -> bool:
        """Whether the project is the session's worktree, the one part of our state that it sees."""
        return self.original is not None and any(map(self.root.is_relative_to, self.state))

    def is_private(self, path: str) -> bool:
        """Tell whether a file lies in a copy, and so is none of the user's."""
        return self.is_copy and Path(path).is_relative_to(self.root)

    def shared_temp(self) -> Path | None:
        """Return /tmp if commands may write there."""
        return folder if self._may_open(folder := real("/tmp")) else None

    def shared_temps(self) -> list[Path]:
        """Return the temporary folders that commands may write, besides their own."""
        return [each for each in (real("/tmp"), darwin_temp()) if each and self._may_open(each)]

    def _may_open(self, folder: Path) -> bool:
        """Tell whether nothing precious lies in a folder. A sandbox can only open all of it."""
        precious = (self.original or self.root, self.user_home, *self.state, real(__file__))
        return not any(path.is_relative_to(folder) for path in precious)

    def expand(self, path: str) -> str:
        """Spell out a leading `~`, or `$TMPDIR`, the only name the model has for that folder."""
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


def darwin_temp() -> Path | None:
    """Return the user's temporary folder on macOS, which `mktemp` uses whatever TMPDIR says."""
    if sys.platform == "darwin":
        with contextlib.suppress(OSError):
            if folder := os.confstr(_CS_DARWIN_USER_TEMP_DIR):
                return real(folder)
    return None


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
