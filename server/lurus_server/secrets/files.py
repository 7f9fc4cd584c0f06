"""Finding a project's secret files, and noticing cheaply when one appears or changes."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lurus_server.core.fingerprints import Stamp, reliable, stamp_at
from lurus_server.core.sensitive import is_secret_name
from lurus_server.secrets.git_settings import GitFiles

# What is installed or generated holds no secret of the project's, and most of a tree's files.
_FOREIGN_FOLDERS = frozenset({
    ".hg", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".tox", ".nox",
    ".mypy_cache", ".ruff_cache", ".pytest_cache", ".cache", ".gradle", ".next", "target",
})  # fmt: skip
MAX_ENTRIES = 2_000_000
_INLINE_SECONDS = 0.002
_WATCHED_FOLDERS = 24  # the shallowest; a new file in any other is found by the next walk
_WALK_EVERY_SECONDS = 30


def may_hold_secrets(name: str) -> bool:
    return is_secret_name(name) or name == ".npmrc"


class SecretFiles:
    """A watch that calls `learn` with each secret file under `root`, and again after a change.

    Each checkout that it comes upon is handed to `git`.

    Each `refresh` compares the stamps of the known files and of the shallowest folders, and lists
    the folders that changed. Every 30 seconds it walks the whole tree instead. A walk that outlasts
    two milliseconds is finished by a thread, and no other begins until that has ended.
    """

    def __init__(self, root: str, learn: Callable[[str], None], git: GitFiles) -> None:
        self._roots = [root]  # and the working folders in it
        self._learn, self._git = learn, git
        git.watch_checkout(Path(root))
        self._files: dict[str, Stamp | None] = {}
        self._folders: dict[str, Stamp | None] = {}
        self._seen: set[str] = set()
        self._next_walk = 0.0
        self._thread: threading.Thread | None = None

    def watch(self, folder: str) -> None:
        """Make sure of a working folder, however deep it lies, without walking the tree again."""
        if folder not in self._roots:
            self._roots = [*self._roots, folder]
            self._folders[folder] = None
        # The usual name is looked for even while a long walk is under way.
        self._files.setdefault(f"{folder}/.env", None)

    def refresh(self) -> threading.Thread | None:
        """Look for new and changed files.

        Return the thread that is finishing the walk of a large tree, if there is one.
        """
        self._git.refresh()
        for path, stamp in list(self._files.items()):
            if stamp != stamp_at(path):
                self._found(path)
        if self._thread and self._thread.is_alive():
            return self._thread
        if time.monotonic() >= self._next_walk:
            self._next_walk = time.monotonic() + _WALK_EVERY_SECONDS
            self._seen = set(self._roots)
            return self._start(self._roots)
        changed = [path for path, was in list(self._folders.items()) if was != stamp_at(path)]
        return self._start(changed) if changed else None

    def _start(self, folders: Sequence[str]) -> threading.Thread | None:
        walk = self._walk(deque(folders))
        deadline = time.monotonic() + _INLINE_SECONDS
        for _ in walk:
            if time.monotonic() > deadline:
                self._thread = threading.Thread(target=deque, args=(walk, 0), daemon=True)
                self._thread.start()
                return self._thread
        return None

    def _walk(self, queue: deque[str]) -> Iterator[None]:
        """Walk breadth first, pausing now and then so that another thread can take over."""
        count = 0
        while queue and count < MAX_ENTRIES:
            folder = queue.popleft()
            if folder in self._folders or len(self._folders) < _WATCHED_FOLDERS:
                self._folders[folder] = reliable(stamp_at(folder))
            # The usual name first, since listing a huge folder may outlast the first pause.
            if folder in self._roots and os.path.isfile(usual := f"{folder}/.env"):
                self._found(usual)
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    self._visit(entry, queue)
                    count += 1
                    if count % 64 == 0:
                        yield

    def _visit(self, entry: os.DirEntry[str], queue: deque[str]) -> None:
        if entry.name == ".git":
            self._git.watch_checkout(Path(entry.path).parent)
        elif entry.is_dir(follow_symlinks=False):
            if entry.name not in _FOREIGN_FOLDERS and entry.path not in self._seen:
                self._seen.add(entry.path)
                queue.append(entry.path)
        elif may_hold_secrets(entry.name) and entry.path not in self._files:
            self._found(entry.path)

    def _found(self, path: str) -> None:
        stamp = reliable(stamp_at(path))
        self._learn(path)
        self._files[path] = stamp
