"""What lies outside a trusted project, but is ordinary to read while working on it."""

from __future__ import annotations

import contextlib
import os
import stat
from collections import deque

from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import Workspace, within

_SYSTEM_SETTINGS = ("/etc", "/private/etc")
_GIT_SETTINGS = (".gitconfig", ".gitignore", ".gitignore_global", ".config/git")
# A project in one of these has neighbours that are not code.
_SHARED = (
    "/", "/home", "/Users", "/tmp", "/private/tmp", "/var", "/var/tmp", "/var/lib", "/mnt",
    "/media", "/Volumes", "/run",
)  # fmt: skip
_PERSONAL = ("Desktop", "Documents", "Downloads", "Dropbox", "OneDrive")
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages"})
_MAX_NAMES = 5000


class Nearby:
    """The places around one project that may be read without asking."""

    def __init__(self, workspace: Workspace) -> None:
        self._trusted, self._home = workspace.trusted, str(workspace.user_home)
        self._named = [str(path) for path in workspace.readable]
        checkout = workspace.original or workspace.root
        self._parent = str(checkout.parent)
        if self._trusted:
            self._named += [os.path.realpath(f"{self._home}/{name}") for name in _GIT_SETTINGS]
        above = map(str, checkout.parents[: 2 if within(self._parent, self._home) else 1])
        self._folders = [str(checkout), *filter(self._is_for_code, above)]

    def holds(self, path: str) -> bool:
        """Return whether a path, with its links resolved, may be read unasked."""
        if any(within(path, top) for top in self._named):
            return True
        if not self._trusted:
            return False
        if any(within(path, top) for top in _SYSTEM_SETTINGS):
            return _anyone_may_read(path)
        # A folder above the home does not bring the home with it.
        in_home = within(path, self._home)
        tops = [top for top in self._folders if not (in_home and within(self._home, top))]
        return any(within(path, top) for top in tops) or self._is_in_sibling_checkout(path)

    def _is_for_code(self, folder: str) -> bool:
        if not within(folder, self._home):
            return folder not in _SHARED
        inside = os.path.relpath(folder, self._home)
        return not (inside.startswith((".", "Library")) or inside in _PERSONAL)

    def _is_in_sibling_checkout(self, path: str) -> bool:
        if self._parent in _SHARED or not path.startswith(f"{self._parent}/"):
            return False
        name = path[len(self._parent) + 1 :].partition("/")[0]
        sibling = f"{self._parent}/{name}"
        is_open = not name.startswith(".") and not within(self._home, sibling)
        return is_open and os.path.exists(f"{sibling}/.git")


def has_secret_files(folder: str) -> bool:
    """Return whether a folder's shallowest names include secret files, which masking misses."""
    waiting, seen = deque([folder]), 0
    while waiting and seen < _MAX_NAMES:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                seen += 1
                if not entry.is_dir(follow_symlinks=False):
                    if is_secret_name(entry.name):
                        return True
                elif entry.name not in _NOT_SEARCHED:
                    waiting.append(entry.path)
    return False


def _anyone_may_read(path: str) -> bool:
    """Return whether the modes let everyone read it. Root can open the system's keys too."""
    while path != "/":
        with contextlib.suppress(OSError):
            if not os.stat(path).st_mode & stat.S_IROTH:
                return False
        path = os.path.dirname(path)
    return True
