"""Watches a session's protected files, which the sandbox cannot fence off in a project.

Nothing tells who changed a file, so as little as possible is undone: only what git would run.
Settings, hooks and MCP files take effect by consent alone, so a change to them is just reported.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Protocol

import trio

from lurus_server.core.sensitive import CONFIGURATION, configuration_digests
from lurus_server.sandbox import git_settings
from lurus_server.sandbox.git_watch import GitWatch
from lurus_server.sandbox.held_hooks import HeldHooks

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Sequence
    from pathlib import Path

    from lurus_server.core.workspace import Workspace
    from lurus_server.sandbox.baseline import Role, TakenBack

_open: weakref.WeakSet[ProtectedFiles] = weakref.WeakSet()


class Listener(Protocol):
    def taken_back(self, changes: Sequence[TakenBack]) -> None: ...

    async def configuration_changed(self, name: str, digest: str) -> None: ...


def accept_change(path: Path) -> None:
    """Notes that lurus wrote a file itself."""
    for files in _open:
        files.accept(path)


class ProtectedFiles:
    def __init__(self, workspace: Workspace, cache: Path, listener: Listener) -> None:
        self._root, self._listener = workspace.root, listener
        paths = [*git_settings.linked_folders(self._root), self._root / ".git"]
        folder = cache / workspace.cache_name / "readable" / workspace.temp.name
        self.hooks = HeldHooks(folder, paths[0], paths[max(len(paths) - 2, 0)])
        self._watches = [GitWatch(path, self._root, cache, self.hooks.hold) for path in paths]
        self._first = self._digests = configuration_digests(self._root)
        self._roles: list[Role] = []
        _open.add(self)

    def watching(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Watches while a command runs."""
        return self._acting_as("watching")

    def approving(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Lets the changes stand that are made inside this block."""
        return self._acting_as("approving")

    async def check(self) -> None:
        for watch in self._watches:
            await watch.check()
        await self._report()

    async def keep(self, changes: Sequence[TakenBack]) -> None:
        """Makes the changes again that a person wants."""
        for change in changes:
            for watch in self._watches:
                await watch.redo(change)
        if any(map(self.hooks.holds, changes)):
            self.hooks.clear()

    def close(self) -> None:
        self.hooks.clear()
        for watch in self._watches:
            watch.close()

    def accept(self, path: Path) -> None:
        if self._roles:
            now = configuration_digests(self._root)
            same = [name for name in CONFIGURATION if (self._root / name).resolve() == path]
            self._digests = self._digests | {name: now[name] for name in same}

    @contextlib.asynccontextmanager
    async def _acting_as(self, role: Role) -> AsyncIterator[None]:
        await self._report()
        self._roles.append(role)
        try:
            async with contextlib.AsyncExitStack() as stack:
                for watch in self._watches:
                    await stack.enter_async_context(watch.acting_as(role))
                yield
        finally:
            with trio.CancelScope(shield=True):
                await self._report()
            self._roles.remove(role)

    async def _report(self) -> None:
        for watch in self._watches:
            if watch.news:
                news, watch.news = watch.news, []
                self._listener.taken_back(news)
        before, self._digests = self._digests, configuration_digests(self._root)
        if self._roles and "approving" not in self._roles:
            with trio.CancelScope(shield=True):
                for name, digest in self._digests.items():
                    if digest not in (before[name], self._first[name]):
                        await self._listener.configuration_changed(name, digest)
