"""Describes the project as a person would see it on arriving, which saves the model some turns."""

from __future__ import annotations

import contextlib
import math
import os
import time
import weakref
from itertools import islice
from typing import TYPE_CHECKING

import trio

from lurus_server.core.text import printable
from lurus_server.process.git import git

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from lurus_server.core.workspace import Workspace
    from lurus_server.secrets.masking import Secrets

MAX_NAMES = 40
_MAX_NAME_CHARS = 100
_MAX_SCANNED = 2000
_STATUS_SECONDS = 1  # in a huge checkout the model had better start, and ask git itself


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
        return ", ".join(first) + ", and more" * (next(labels, None) is not None)

    if status := await _status(workspace.root):
        branch, *entries = status
        changed = [
            (workspace.root / entry[3:], entry[:2].strip()) for entry in entries[:_MAX_SCANNED]
        ]
        labelled = [(path, f"{state} {workspace.display(path)}") for path, state in changed]
        lines.append(f"Git branch: {printable(branch[3:][:_MAX_NAME_CHARS])}")
        lines.append(f"Uncommitted: {shown(labelled) or 'nothing'}")
    with contextlib.suppress(OSError), os.scandir(workspace.cwd) as found:
        names = sorted(each.name + "/" * each.is_dir() for each in islice(found, _MAX_SCANNED))
        # Dot files last, since a long list is cut.
        names = sorted((n for n in names if n.rstrip("/") != ".git"), key=lambda n: n[0] == ".")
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
    options = ["--porcelain", "--branch", "-z", "--no-renames", "--ignore-submodules"]
    try:
        done = await git(
            "status",
            *options,
            "--no-ahead-behind",
            cwd=root,
            settings=await _without_filters(root),
            timeout=_STATUS_SECONDS,
        )
    except OSError:
        return []
    return os.fsdecode(done.stdout).split("\0")[:-1] if done.code == 0 else []


async def _without_filters(root: Path) -> dict[str, str]:
    """Return settings under which git runs no filter that the repository names."""
    with contextlib.suppress(OSError):
        if (root / ".git/config").is_file() and not os.path.lexists(root / ".git/commondir"):
            own = (root / ".git/config").read_bytes().lower()
            if not any(word in own for word in (b"filter", b"include", b"worktree")):
                return {}
    from lurus_server.sandbox.git_settings import disarming_settings

    return await disarming_settings(root)
