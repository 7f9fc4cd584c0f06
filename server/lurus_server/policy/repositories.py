"""Finds the git repositories that would go with a folder, at a bounded cost."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator

from lurus_server.git import layout

MAX_NAMES = 50_000
# Package managers and builds clone into folders that have one of these, and can do so again.
_MADE_BY_TOOLS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt"})


class RepositorySearch:
    """The searches for one command, which together read at most `MAX_NAMES` names."""

    def __init__(self) -> None:
        self._names_left = MAX_NAMES

    def under(self, folder: str) -> Iterator[str]:
        """Yield each `.git` folder, the shallowest first.

        The `.git` of a submodule or a worktree is only a file, and its history lies elsewhere.
        """
        if folder.endswith(tuple(f"/{name}" for name in layout.HISTORY)):
            yield from filter(os.path.isdir, [folder])
            return
        waiting = deque([folder])
        while waiting:
            folder = waiting.popleft()
            if os.path.basename(folder) == "node_modules":
                continue
            if os.path.isdir(f"{folder}/.git"):
                yield f"{folder}/.git"
            waiting += self._subfolders(folder)

    def _subfolders(self, folder: str) -> list[str]:
        found = []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                self._names_left -= 1
                if entry.name in _MADE_BY_TOOLS:
                    return []
                if self._names_left < 0:
                    break
                if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    found.append(entry.path)
        return found
