"""What a session's commands may touch, in terms that both sandboxes can enforce."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lurus_server.core.sensitive import credential_stores
from lurus_server.core.workspace import Workspace, real
from lurus_server.process.programs import writable_folders
from lurus_server.sandbox.caches import Caches

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address


class SandboxProfile(NamedTuple):
    """What a command may touch.

    All that is not hidden can be read. Where paths nest, the deeper one decides.
    """

    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    read_only: bool  # as in `ask` and `plan` modes, which have no network either
    readable: tuple[Path, ...] = ()  # though they lie in something hidden

    def may_write(self, path: Path) -> bool:
        """Tell whether commands may change a real path and all that lies beneath it."""
        if any(hidden.is_relative_to(path) for hidden in self.hidden):
            return False
        writable = self.writable if self.read_only else (*self.writable, real("/dev/shm"))
        for folder in (path, *path.parents):
            if folder in self.hidden or folder in writable:
                return folder not in self.hidden
        return False


class ClosedNetwork(Protocol):
    """A network in which commands reach only loopback. Other threads call its methods."""

    @property
    def ports(self) -> tuple[int, ...]:
        """Return the ports on which lurus itself serves commands."""

    @property
    def relays(self) -> frozenset[int]:
        """Return the ports on loopback that lead off the machine."""

    def may_connect(self, address: IPv4Address | IPv6Address, port: int) -> bool: ...

    def note_udp(self) -> None:
        """Hear that a command has opened a UDP socket, on which it cannot send."""

    def note_unreadable(self) -> None:
        """Hear that a connection was refused because its address could not be read."""


def read_only_profile(workspace: Workspace) -> SandboxProfile:
    # A process pool needs a semaphore, which on Linux is a file there.
    memory = real("/dev/shm")
    precious = (workspace.root, *workspace.added, workspace.user_home, *workspace.state)
    is_free = os.path.isdir(memory) and not any(path.is_relative_to(memory) for path in precious)
    writable = (workspace.temp, memory) if is_free else (workspace.temp,)
    return SandboxProfile(writable, _hidden(workspace), True, _readable(workspace))


def agent_profile(workspace: Workspace, extra: Iterable[Path], caches: Caches) -> SandboxProfile:
    """Return the profile of `agent` mode. `extra` is what settings and git need to write."""
    folders = [workspace.root, *workspace.added, *extra]
    writable_folders.remember(folders, workspace)
    folders += [*workspace.shared_temps(), workspace.temp, *caches.writable]
    readable = (*caches.readable, *_readable(workspace))
    return SandboxProfile(tuple(folders), _hidden(workspace), False, readable)


def without_project(profile: SandboxProfile, workspace: Workspace) -> SandboxProfile:
    """Close the project's files to writing. Even `git status` may write to the repository."""
    folders = (workspace.root, *workspace.added)
    repositories = [each / ".git" for each in folders if (each / ".git").is_dir()]
    others = [path for path in profile.writable if path not in folders]
    return profile._replace(writable=(*others, *repositories))


def _readable(workspace: Workspace) -> tuple[Path, ...]:
    """Return the worktree, and what `sandbox.readable` names, which is never our own state."""
    stores = credential_stores(str(workspace.user_home))
    worktree = (workspace.root,) if workspace.lies_in_state else ()
    return worktree + tuple(
        path
        for path in workspace.readable
        if any(path.is_relative_to(real(store)) for store in stores)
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
