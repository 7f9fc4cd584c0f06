"""Tells the user and the model of changes to protected files, and asks whether to keep them."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.core.text import clip, one_line

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Sequence
    from pathlib import Path

    import trio

    from lurus_protocol.events import Address
    from lurus_server.core.workspace import Workspace
    from lurus_server.sandbox.baseline import TakenBack
    from lurus_server.secrets.masking import Secrets
    from lurus_server.shell.jobs import BackgroundJobs
    from lurus_server.shell.options import ShellOptions

_SHOWN_CHARS = 4000
_WHY = "Git would run this outside the sandbox. Keep it if it is yours, or what you expected."
_HELD = "The hooks still run for your own git commands in this session."


class ProtectedReports:
    def __init__(
        self,
        workspace: Workspace,
        cache: Path,
        options: ShellOptions,
        secrets: Secrets,
        jobs: BackgroundJobs,
        nursery: trio.Nursery,
    ) -> None:
        from lurus_server.sandbox.protected import ProtectedFiles

        self.files = ProtectedFiles(workspace, cache, self)
        self._workspace, self._options, self._mask = workspace, options, secrets.mask
        self._jobs, self._nursery = jobs, nursery
        self._undone: list[TakenBack] = []  # and in no result yet
        self._unasked: list[TakenBack] = []
        self._told: set[bytes] = set()
        self._notes: list[str] = []
        self._calls = 0

    def taken_back(self, changes: Sequence[TakenBack]) -> None:
        self._undone += changes
        self._unasked += changes
        if not self._calls:
            self._ask_later()

    async def configuration_changed(self, name: str, digest: str) -> None:
        text = f"{name} changed while a command ran. This session keeps the configuration that it "
        text += "began with; `lurus trust` shows the new one and asks for consent."
        self._notes.append(f"[{text}]")
        self._notice(text)
        try:
            await self._options.note_written(name, digest)
        except LurusError as error:
            self._notice(error.message)

    @contextlib.asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        """Saves the question for the end of a command, whose result then has the answer."""
        self._calls += 1
        try:
            yield
            if reporter := self._jobs.reporter:
                await self._ask(reporter.address)
        finally:
            self._calls -= 1
            self._ask_later()

    def take_notes(self) -> list[str]:
        """Returns what the model should know. Call it before `take_undone`."""
        notes, self._notes = self._notes, []
        return notes + [f"[{_HELD}]"] * any(map(self.files.hooks.holds, self._undone))

    def take_undone(self) -> tuple[str, ...]:
        undone, self._undone = self._undone, []
        self._tell(undone)
        return tuple(self._mask(change.line) for change in undone)

    def _ask_later(self) -> None:
        if self._unasked and (reporter := self._jobs.reporter):
            self._tell(self._unasked)
            # The question may outlast the prompt.
            address: Address = {"id": None, "sessionId": reporter.address["sessionId"]}
            changes, self._unasked = self._unasked, []
            self._nursery.start_soon(self._ask, address, changes)

    async def _ask(self, address: Address, changes: list[TakenBack] | None = None) -> None:
        if changes is None:
            changes, self._unasked = self._unasked, []
        if not changes or not (person := self._options.person):
            return
        names = ", ".join(os.path.relpath(each.path, self._workspace.root) for each in changes)
        response = await person.approve(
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
                await self.files.keep(changes)
            except OSError as error:
                self._notice(f"The change to {names} could not be made again: {error}.")
            else:
                self._undone = [each for each in self._undone if each not in changes]

    def _tell(self, changes: Sequence[TakenBack]) -> None:
        for change in changes:
            if change.id not in self._told:
                self._told.add(change.id)
                self._notice(change.line, "undone")

    def _notice(self, text: str, code: str = "protected_changed") -> None:
        if reporter := self._jobs.reporter:
            reporter.notice(code, self._mask(text))


def _shown(change: TakenBack) -> str:
    if change.settings:
        return "\n".join(f"{key} = {', '.join(values)}" for key, values in change.settings.items())
    files = [
        f"{os.path.basename(path)}:\n{(entry.data or b'')[:_SHOWN_CHARS].decode(errors='replace')}"
        for path, entry in sorted(change.entries.items())
    ]
    return "\n".join(files) or f"{os.path.basename(change.path)} is removed."
