"""Watches a session's protected files, which the sandbox cannot fence off in a project.

Nothing tells who changed a file, so as little as possible is undone: only what git would run.
Settings, hooks and MCP files take effect by consent alone, so a change to them is just reported.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.sensitive import CONFIGURATION, configuration_digests
from lurus_server.core.text import clip, one_line
from lurus_server.core.workspace import real
from lurus_server.environment import own_writes
from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.protected.git_watch import GitWatch
from lurus_server.environment.protected.held_hooks import HeldHooks
from lurus_server.environment.protected.shared_snapshot import Role, TakenBack
from lurus_server.git import settings as git_settings
from lurus_server.project.provenance import note_written

if TYPE_CHECKING:
    from lurus_protocol.events import Address

_SHOWN_CHARS = 4000
_WHY = "Git would run this outside the sandbox. Keep it if it is yours, or what you expected."
_HELD = "The hooks still run for your own git commands in this session."


class ProtectedFiles:
    """One session's watch on its git folders and configuration files.

    A change that was taken back is told once to the user, and once to the model in the next result.
    A person is asked whether to keep it: at the end of the running call, or at once if none runs.
    """

    def __init__(self, environment: BaseEnvironment) -> None:
        workspace, cache = environment.workspace, environment.config.home.cache
        self._environment, self._root = environment, workspace.root
        paths = [*git_settings.linked_folders(self._root), self._root / ".git"]
        folder = cache / workspace.cache_name / "readable" / workspace.temp.name
        self.hooks = HeldHooks(folder, paths[0], paths[max(len(paths) - 2, 0)], environment.journal)
        self._watches = [GitWatch(path, self._root, cache, self.hooks.hold) for path in paths]
        self._mask = environment.secrets.mask
        self._first = self._digests = configuration_digests(self._root)
        self._roles: list[Role] = []
        self._undone: list[TakenBack] = []  # and in no result yet
        self._unasked: list[TakenBack] = []
        self._told: set[bytes] = set()
        self._notes: list[str] = []
        self._calls = 0

    def watching(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Watch while a command runs."""
        return self._acting_as("watching")

    def approving(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Let the changes stand that are made inside this block."""
        return self._acting_as("approving")

    async def check(self) -> None:
        for watch in self._watches:
            await watch.check()
        await self._report()

    @contextlib.asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        """Save the question for the end of a command, whose result then has the answer."""
        self._calls += 1
        try:
            yield
            changes, self._unasked = self._unasked, []
            await self._ask(self._environment.jobs.reporter.address, changes)
        finally:
            self._calls -= 1
            self._ask_later()

    def take_notes(self) -> list[str]:
        """Return what the model should know. Call it before `take_undone`."""
        notes, self._notes = self._notes, []
        if any(map(self.hooks.holds, self._undone)):
            notes.append(f"[{_HELD}]")
        return notes

    def take_undone(self) -> tuple[str, ...]:
        undone, self._undone = self._undone, []
        self._tell(undone)
        return tuple(self._mask(change.line) for change in undone)

    def close(self) -> None:
        self.hooks.close()
        for watch in self._watches:
            watch.close()

    def _accept(self, path: Path) -> None:
        now = configuration_digests(self._root)
        same = [name for name in CONFIGURATION if real(self._root / name) == path]
        self._digests = self._digests | {name: now[name] for name in same}

    @contextlib.asynccontextmanager
    async def _acting_as(self, role: Role) -> AsyncIterator[None]:
        await self._report()
        self._roles.append(role)
        own_writes.listeners.append(self._accept)
        try:
            async with contextlib.AsyncExitStack() as stack:
                for watch in self._watches:
                    await stack.enter_async_context(watch.acting_as(role))
                yield
        finally:
            with trio.CancelScope(shield=True):
                await self._report()
            own_writes.listeners.remove(self._accept)
            self._roles.remove(role)

    async def _report(self) -> None:
        for watch in self._watches:
            self._undone += watch.news
            self._unasked += watch.news
            watch.news.clear()
        if not self._calls:
            self._ask_later()
        before, self._digests = self._digests, configuration_digests(self._root)
        if self._roles and "approving" not in self._roles:
            with trio.CancelScope(shield=True):
                for name, digest in self._digests.items():
                    if digest not in (before[name], self._first[name]):
                        await self._configuration_changed(name, digest)

    async def _configuration_changed(self, name: str, digest: str) -> None:
        text = f"{name} changed while a command ran. This session keeps the configuration that it "
        text += "began with; `lurus trust` shows the new one and asks for consent."
        self._notes.append(f"[{text}]")
        self._notice(text)
        try:
            await note_written(
                self._environment.config.home, self._environment.workspace, name, digest
            )
        except LurusError as error:
            self._notice(error.message)

    def _ask_later(self) -> None:
        if self._unasked:
            self._tell(self._unasked)
            # The question may outlast the prompt.
            changes, self._unasked = self._unasked, []
            self._environment.nursery.start_soon(
                self._ask, self._environment.reporter.address, changes
            )

    async def _ask(self, address: Address, changes: list[TakenBack]) -> None:
        if not changes or self._environment.unattended:
            return
        names = ", ".join(os.path.relpath(each.path, self._root) for each in changes)
        response = await self._environment.client.approve(
            address,
            {
                "toolUseId": None,
                "category": "protected",
                "summary": one_line(f"Keep the change to {names}", 300),
                "details": clip(self._mask("\n".join([_WHY, *map(_shown, changes)])), _SHOWN_CHARS),
                "scopes": [],
            },
        )
        if response["decision"] != "deny":
            try:
                await self._keep(changes)
            except OSError as error:
                self._notice(f"The change to {names} could not be made again: {error}.")
            else:
                self._undone = [each for each in self._undone if each not in changes]

    async def _keep(self, changes: Sequence[TakenBack]) -> None:
        """Make the changes again that a person wants."""
        for change in changes:
            for watch in self._watches:
                await watch.redo(change)
        if any(map(self.hooks.holds, changes)):
            self.hooks.clear()

    def _tell(self, changes: Sequence[TakenBack]) -> None:
        for change in changes:
            if change.id not in self._told:
                self._told.add(change.id)
                self._notice(change.line, "undone")

    def _notice(self, text: str, code: str = "protected_changed") -> None:
        self._environment.jobs.reporter.notice(code, self._mask(text))


def _shown(change: TakenBack) -> str:
    if change.settings:
        return "\n".join(f"{key} = {', '.join(values)}" for key, values in change.settings.items())
    files = [
        f"{os.path.basename(path)}:\n{(entry.data or b'')[:_SHOWN_CHARS].decode(errors='replace')}"
        for path, entry in sorted(change.entries.items())
    ]
    return "\n".join(files) or f"{os.path.basename(change.path)} is removed."
