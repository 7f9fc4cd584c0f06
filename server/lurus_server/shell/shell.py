"""A session's shell: runs commands in the sandbox and keeps those in the background."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.core.errors import ToolError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence
    from pathlib import Path

    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.secrets.masking import Secrets
    from lurus_server.shell.job import Job
    from lurus_server.shell.launcher import CommandLauncher

MAX_BACKGROUND = 32


class CommandResult(NamedTuple):
    text: str
    failed: bool = False
    undone: tuple[str, ...] = ()  # a sentence for each protected file that was put back


class Shell:
    def __init__(
        self,
        workspace: Workspace,
        secrets: Secrets,
        spills: SpillFolder,
        nursery: trio.Nursery,
        *,
        writable: Sequence[str],
        cache: Path,
    ) -> None:
        self._spills = spills
        self._workspace, self._secrets, self._nursery = workspace, secrets, nursery
        self._writable, self._cache = writable, cache
        self._launcher: CommandLauncher | None = None
        self._background: dict[int, Job] = {}
        self._numbers = itertools.count(1)
        self._undone: list[str] = []

    @property
    def has_jobs(self) -> bool:
        return any(not job.ended.is_set() for job in self._background.values())

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        output: Callable[[str], Awaitable[None]],
        read_only: bool,
        sandboxed: bool = True,
        approved: bool = False,
    ) -> CommandResult:
        """Run a command for up to `timeout` seconds. If `approved`, protected files may change."""
        job = await self._start(command, read_only, sandboxed, approved)
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout):
                while not (job.ended.is_set() or job.left_running):
                    await job.news.wait()
                    job.news = trio.Event()
                    if text := job.output.take_live():
                        await output(text)
        except BaseException:
            await job.stop()
            raise
        note = ""
        if job.left_running and self._has_room():
            note = f"[What it left running is job {self._keep(job)}. Stop it with Job, not kill.]"
        elif not job.ended.is_set():
            await job.stop()
            if job.code is None:
                note = f"[Timed out after {timeout:g} s and was stopped.]"
            elif job.left_running:
                note = "[What it left running was stopped, since too many jobs are running.]"
        if text := job.output.take_live():
            await output(text)
        return self._result(job, note, failed=job.code != 0)

    async def run_in_background(
        self, command: str, *, read_only: bool, sandboxed: bool = True, approved: bool = False
    ) -> CommandResult:
        if not self._has_room():
            running = ", ".join(map(str, self._background))
            raise ToolError(f"At most {MAX_BACKGROUND} jobs can run. Stop one of: {running}.")
        number = self._keep(await self._start(command, read_only, sandboxed, approved))
        return CommandResult(f"Started background job {number}.", undone=self.take_undone())

    async def read_job(self, number: int, *, stop: bool = False, wait: float = 0) -> CommandResult:
        """Wait up to `wait` seconds for a job's end, and return its output since the last call."""
        job = self._background.get(number)
        if job is None:
            known = ", ".join(map(str, self._background)) or "none"
            raise ToolError(f"There is no background job {number}. Jobs: {known}.")
        with trio.move_on_after(wait):
            await job.ended.wait()
        if job.ended.is_set():
            return self._result(job, "[Ended.]" if not job.code else "", failed=bool(job.code))
        if stop:
            await job.stop()
        return self._result(job, "[Stopped.]" if stop else "[Still running.]", failed=False)

    def accept_change(self, path: Path) -> None:
        """Note that we wrote a project file, so that it is not taken for a command's doing."""
        from lurus_server.sandbox.protected import accept_change

        accept_change(path)

    def take_undone(self) -> tuple[str, ...]:
        """Return what was undone and is in no result yet, as after a cancelled command."""
        undone = tuple(map(self._secrets.mask, self._undone))
        self._undone.clear()
        return undone

    def close(self) -> None:
        """Releases the sandbox's descriptor now, not at some later garbage collection."""
        self._background.clear()
        self._launcher = None

    async def _start(self, command: str, read_only: bool, sandboxed: bool, approved: bool) -> Job:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character. Write it as printf '\\0'.")
        if read_only and not sandboxed:
            raise ToolError("Commands cannot leave the sandbox in ask and plan modes.")
        if self._launcher is None:
            # Loaded here because many sessions run no command.
            from lurus_server.shell.launcher import CommandLauncher

            self._launcher = CommandLauncher(
                self._workspace,
                self._secrets,
                self._spills,
                self._writable,
                self._cache,
                self._undone,
            )
        return await self._launcher.start(
            self._nursery, command, read_only=read_only, sandboxed=sandboxed, approved=approved
        )

    def _has_room(self) -> bool:
        return sum(not job.ended.is_set() for job in self._background.values()) < MAX_BACKGROUND

    def _keep(self, job: Job) -> int:
        ended = [number for number, each in self._background.items() if each.ended.is_set()]
        for number in ended[:-MAX_BACKGROUND]:
            del self._background[number]
        number = next(self._numbers)
        self._background[number] = job
        return number

    def _result(self, job: Job, note: str, *, failed: bool) -> CommandResult:
        from lurus_server.shell.hints import exit_note, sandbox_hint

        text = job.output.take()
        notes = [note]
        if failed and job.code:
            notes.append(exit_note(job.code))
        if job.sandbox:
            notes.append(sandbox_hint(text, job.sandbox, failed=failed))
        if ending := "\n".join(filter(None, notes)):
            text += ending if text.endswith("\n") or not text else f"\n{ending}"
        return CommandResult(text or "[No output.]", failed, undone=self.take_undone())
