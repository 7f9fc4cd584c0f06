"""What a session's commands may touch, in terms that both sandboxes can enforce."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.sensitive import credential_stores
from lurus_server.core.workspace import real
from lurus_server.process.programs import writable_folders

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_server.core.workspace import Workspace
    from lurus_server.sandbox.caches import Caches


class SandboxProfile(NamedTuple):
    """What a command may touch.

    All that is not hidden can be read. Where paths nest, the deeper one decides.
    """

    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    read_only: bool  # as in `ask` and `plan` modes, which have no network either
    readable: tuple[Path, ...] = ()  # though they lie in something hidden


def read_only_policy(workspace: Workspace) -> SandboxProfile:
    # A process pool needs a semaphore, which on Linux is a file there.
    memory = real("/dev/shm")
    precious = (workspace.root, *workspace.added, workspace.user_home, *workspace.state)
    is_free = os.path.isdir(memory) and not any(path.is_relative_to(memory) for path in precious)
    writable = (workspace.temp, *[memory] * is_free)
    return SandboxProfile(writable, _hidden(workspace), True, _readable(workspace))


def agent_policy(workspace: Workspace, extra: Iterable[Path], caches: Caches) -> SandboxProfile:
    """Returns the profile of `agent` mode. `extra` is what settings and git need to write."""
    folders = [workspace.root, *workspace.added, *extra]
    writable_folders.remember(folders, workspace.user_home)
    folders += filter(None, [workspace.shared_temp(), workspace.temp, *caches.writable])
    readable = (*caches.readable, *_readable(workspace))
    return SandboxProfile(tuple(folders), _hidden(workspace), False, readable)


def _readable(workspace: Workspace) -> tuple[Path, ...]:
    """Returns what `sandbox.readable` opens: only what it names, and never our own state."""
    if not workspace.readable:
        return ()
    stores = [real(path) for path in credential_stores(str(workspace.user_home))]
    return tuple(
        path
        for path in workspace.readable
        if any(map(path.is_relative_to, stores))
        and not any(map(path.is_relative_to, workspace.state))
    )


def _hidden(workspace: Workspace) -> tuple[Path, ...]:
    stores = credential_stores(str(workspace.user_home))
    hidden = {*workspace.state, *map(real, stores)}
    # Dotfile managers fill a real folder with links to files that lie elsewhere.
    for folder in (*stores, *map(str, workspace.state)):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            hidden |= {real(each.path) for each in entries if each.is_symlink() and each.is_file()}
    return tuple(sorted(hidden))
