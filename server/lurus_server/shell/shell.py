"""A session's shell: runs commands in the sandbox and keeps those in the background."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.errors import ToolError
from lurus_server.core.waiting import step_aside
from lurus_server.shell.jobs import MAX_BACKGROUND, BackgroundJobs
from lurus_server.shell.options import ShellOptions

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence
    from pathlib import Path

    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.network.network import Network
    from lurus_server.policy.grants import Grants
    from lurus_server.policy.policy import Policy
    from lurus_server.secrets.masking import Secrets
    from lurus_server.shell.job import Job
    from lurus_server.shell.launcher import CommandLauncher
    from lurus_server.shell.reports import ProtectedReports


STILL_RUNNING = "[Still running.]"


class CommandResult(NamedTuple):
    text: str
    failed: bool = False
    undone: tuple[str, ...] = ()  # a sentence for each protected file that was put back
    exit_code: int | None = None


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
        load_policy: Callable[[], Policy],
        options: ShellOptions | None = None,
    ) -> None:
        self._options = options or ShellOptions()
        self._spills = spills
        self._workspace, self._secrets, self._nursery = workspace, secrets, nursery
        self._writable, self._cache = writable, cache
        self._load_policy = load_policy
        self._launcher: CommandLauncher | None = None
        self.jobs = BackgroundJobs(secrets.mask)
        self._reports: ProtectedReports | None = None
        self._exports: list[tuple[str, bool]] = []

    def export(self, script: str, confined: bool) -> None:
        """Run `script` before each command. One from inside the sandbox never runs outside it."""
        self._exports.append((script, confined))

    @property
    def pass_env(self) -> Sequence[str]:
        return self._options.pass_env

    @property
    def has_jobs(self) -> bool:
        return bool(self.jobs.running())

    @functools.cached_property
    def network(self) -> Network:
        from lurus_server.network.network import Network

        policy, jobs = self._load_policy(), self.jobs
        return Network(
            self._workspace,
            self._nursery,
            policy,
            self._secrets,
            self._cache,
            lambda: bool(jobs.running()),
        )

    @property
    def reports(self) -> ProtectedReports:
        if self._reports is None:
            from lurus_server.shell.reports import ProtectedReports

            self._reports = ProtectedReports(
                self._workspace, self._cache, self._options, self._secrets, self.jobs, self._nursery
            )
        return self._reports

    @property
    def launcher(self) -> CommandLauncher:
        if self._launcher is None:
            # Loaded here because many sessions run no command.
            from lurus_server.shell.launcher import CommandLauncher

            self._launcher = CommandLauncher(
                self._workspace,
                self._secrets,
                self._spills,
                self._writable,
                self._cache,
                self.reports.files,
                self._options.pass_env,
                self.network,
            )
        return self._launcher

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        output: Callable[[str], Awaitable[None]],
        read_only: bool,
        sandboxed: bool = True,
        approved: bool = False,
        owner: str | None = None,
        variables: dict[str, str] | None = None,
        grants: Grants | None = None,
        begin: Callable[[], Awaitable[None]] | None = None,
    ) -> CommandResult:
        """Run a command for up to `timeout` seconds. If `approved`, protected files may change.

        The command waits for `begin`, which runs while its shell starts.
        """
        async with self.reports.during_call():
            async with self._asking(grants, trio.CancelScope()):
                job = await self._start(command, read_only, sandboxed, approved, begin, variables)
            note = await self._await(job, timeout, output, owner, grants)
        return self._result(job, note, failed=job.code != 0)

    async def _await(
        self,
        job: Job,
        timeout: float | None,
        output: Callable[[str], Awaitable[None]],
        owner: str | None,
        grants: Grants | None,
    ) -> str:
        """Follow a job until its shell exits, and return a note on how it ended."""
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout) as limit:
                async with self._asking(grants, limit):
                    await _follow(job, output)
            if job.shell_exited:  # in time, though a suspended daemon sees the deadline first
                await _follow(job, output)
        except BaseException:
            await job.stop()
            raise
        note = ""
        if job.left_running and self._has_room():
            number = self.jobs.keep(job, job.command, owner)
            note = f"[What it left running is job {number}. Job reads or stops it.]"
        elif not job.ended.is_set():
            await job.stop()
            if job.code is None:
                note = f"[Timed out after {timeout:g} s and was stopped.]"
            elif job.left_running:
                note = "[What it left running was stopped, since too many jobs are running.]"
        if text := job.output.take_live():
            await output(text)
        return note

    async def run_in_background(
        self,
        command: str,
        *,
        read_only: bool,
        sandboxed: bool = True,
        approved: bool = False,
        owner: str | None = None,
        grants: Grants | None = None,
        begin: Callable[[], Awaitable[None]] | None = None,
    ) -> CommandResult:
        if not self._has_room():
            running = ", ".join(str(each.number) for each in self.jobs.running())
            raise ToolError(f"At most {MAX_BACKGROUND} jobs can run. Stop one of: {running}.")
        async with self._asking(grants, trio.CancelScope()):
            job = await self._start(command, read_only, sandboxed, approved, begin)
        number = self.jobs.keep(job, command, owner)
        return CommandResult(f"Started background job {number}.", undone=self.take_undone())

    async def read_job(
        self, number: int, *, stop: bool = False, wait: float = 0, grants: Grants | None = None
    ) -> CommandResult:
        """Wait up to `wait` seconds for a job's end, and return its output since the last call."""
        kept = self.jobs.by_number.get(number)
        if kept is None:
            known = ", ".join(map(str, self.jobs.by_number)) or "none"
            raise ToolError(f"There is no background job {number}. Jobs: {known}.")
        job = kept.job
        with trio.move_on_after(wait) as limit:
            async with self._asking(grants, limit):
                await job.ended.wait()
        kept.end_heard = stop or not kept.running
        if job.ended.is_set() and job.finished:
            return self._result(job, "[Ended.]" if not job.code else "", failed=bool(job.code))
        if stop:
            await job.stop()
        note = STILL_RUNNING if kept.running else "[Stopped.]"
        return self._result(job, note, failed=False)._replace(exit_code=None)

    async def stop_job(self, number: int) -> None:
        """Stop a job for the user. One that has ended is left as it is."""
        if number not in self.jobs.by_number:
            raise LurusError("not_found", f"There is no job {number}. `job_list` names them.")
        step_aside()
        await self.jobs.by_number[number].job.stop()

    def accept_change(self, path: Path) -> None:
        """Note that we wrote a project file, so that it is not taken for a command's doing."""
        from lurus_server.sandbox.protected import accept_change

        accept_change(path)

    def take_undone(self) -> tuple[str, ...]:
        """Return what was undone and is in no result yet, as after a cancelled command."""
        return self._reports.take_undone() if self._reports else ()

    def close(self) -> None:
        """Releases the sandbox's descriptor now, not at some later garbage collection."""
        self.jobs.by_number.clear()
        self._launcher = None
        if self._reports:
            self._reports.files.close()

    async def _start(
        self,
        command: str,
        read_only: bool,
        sandboxed: bool,
        approved: bool,
        begin: Callable[[], Awaitable[None]] | None,
        variables: dict[str, str] | None = None,
    ) -> Job:
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character. Write it as printf '\\0'.")
        if read_only and not sandboxed:
            raise ToolError("Commands cannot leave the sandbox in ask and plan modes.")
        return await self.launcher.start(
            self._nursery,
            command,
            read_only=read_only,
            sandboxed=sandboxed,
            approved=approved,
            begin=begin,
            variables=variables,
            exports=[script for script, confined in self._exports if sandboxed or not confined],
        )

    def _asking(
        self, grants: Grants | None, limit: trio.CancelScope
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return self.network.questions.during(grants, limit) if grants else contextlib.nullcontext()

    def _has_room(self) -> bool:
        return len(self.jobs.running()) < MAX_BACKGROUND

    def _result(self, job: Job, note: str, *, failed: bool) -> CommandResult:
        from lurus_server.shell.hints import exit_note, port_hint, sandbox_hint, variable_hint

        text = job.output.take()
        notes = [note]
        if failed and job.code:
            notes.append(exit_note(job.code))
        refusals = self.network.take_notes(failed=failed)
        notes += refusals
        if job.sandbox and not refusals:
            attended = self._options.person is not None
            notes.append(sandbox_hint(text, job.sandbox, failed=failed, attended=attended))
        if job.sandbox:
            others = [each.name for each in self.jobs.running() if each.job is not job]
            notes.append(port_hint(job.command, others))
        notes.append(variable_hint(job.command, text * failed, job.withheld))
        notes += self.reports.take_notes()
        if ending := "\n".join(filter(None, notes)):
            text += ending if text.endswith("\n") or not text else f"\n{ending}"
        return CommandResult(text or "[No output.]", failed, self.take_undone(), job.code)


async def _follow(job: Job, output: Callable[[str], Awaitable[None]]) -> None:
    """Pass on live output until the job ends, or its shell leaves something running."""
    while not (job.ended.is_set() or job.left_running):
        await job.news.wait()
        job.news = trio.Event()
        if text := job.output.take_live():
            await output(text)
