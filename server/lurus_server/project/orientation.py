"""Describes the project as a person would see it on arriving, which saves the model some turns."""

from __future__ import annotations

import contextlib
import math
import os
import time
import weakref
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import trio

from lurus_server.core.text import printable
from lurus_server.core.workspace import Workspace
from lurus_server.git.run import git
from lurus_server.git.settings import without_filters
from lurus_server.secrets.masking import Secrets

MAX_NAMES = 40
_MAX_NAME_CHARS = 100
_MAX_SCANNED = 2000
_STATUS_SECONDS = 1  # in a huge checkout the model had better start, and ask git itself
_OPTIONS = (
    "--porcelain", "--branch", "-z", "--no-renames", "--ignore-submodules", "--no-ahead-behind",
)  # fmt: skip


class _Status:
    """One checkout's latest `git status`, which the sessions that waited for it share."""

    def __init__(self) -> None:
        self.turn = trio.Lock()
        self.began = -math.inf
        self.entries: list[str] = []


_statuses: weakref.WeakValueDictionary[Path, _Status] = weakref.WeakValueDictionary()


async def describe_project(
    workspace: Workspace, secrets: Secrets, may_list: Callable[[Path], bool]
) -> str:
    """Return the branch, what is uncommitted and the entries of the working folder."""
    lines = []

    def shown(names: list[tuple[Path, str]]) -> str:
        labels = (printable(label[:_MAX_NAME_CHARS]) for path, label in names if may_list(path))
        first = list(islice(labels, MAX_NAMES))
        return ", ".join(first) + (", and more" if next(labels, None) else "")

    if status := await _status(workspace.root):
        branch, *entries = status
        states = [(workspace.root / each[3:], each[:2].strip()) for each in entries[:_MAX_SCANNED]]
        labelled = [(path, f"{state} {workspace.display(path)}") for path, state in states]
        lines.append(f"Git branch: {printable(branch[3:][:_MAX_NAME_CHARS])}")
        lines.append(f"Uncommitted: {shown(labelled) or 'nothing'}")
    with contextlib.suppress(OSError), os.scandir(workspace.cwd) as found:
        visible = (each for each in islice(found, _MAX_SCANNED) if each.name != ".git")
        names = [f"{each.name}/" if each.is_dir() else each.name for each in visible]
        names.sort(key=lambda name: (name[0] == ".", name))  # dot files last, since the list is cut
        lines.append(f"Files: {shown([(workspace.cwd / name, name) for name in names]) or 'none'}")
    return secrets.mask("\n".join(lines))


async def _status(root: Path) -> list[str]:
    """Return the entries of `git status`, the branch first, or none if git cannot tell."""
    if not os.path.exists(root / ".git"):
        return []
    # A batch opens many sessions at once. Any run that began after we asked is as good as our own.
    asked, status = time.monotonic(), _statuses.setdefault(root, _Status())
    async with status.turn:
        if status.began <= asked:
            began = time.monotonic()
            status.entries, status.began = await _ask_git(root), began
        return status.entries


async def _ask_git(root: Path) -> list[str]:
    try:
        settings = await without_filters(root)
        done = await git("status", *_OPTIONS, cwd=root, settings=settings, timeout=_STATUS_SECONDS)
    except OSError:
        return []
    return os.fsdecode(done.stdout).split("\0")[:-1] if done.code == 0 else []
