"""A session's shell: runs commands in the sandbox and keeps those in the background."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Awaitable, Callable

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.validation import SchemaError, SchemaValidator
from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.network.network import Network
from lurus_server.environment.protected.files import ProtectedFiles
from lurus_server.environment.shell.command import STILL_RUNNING, CommandResult, ShellCommand
from lurus_server.environment.shell.hints import exit_note, port_hint, sandbox_hint, variable_hint
from lurus_server.environment.shell.job import Job
from lurus_server.environment.shell.jobs import MAX_BACKGROUND
from lurus_server.environment.shell.launcher import CommandLauncher
from lurus_server.policy.access import Grants

DEFAULT_WAIT_SECONDS = 30
_MATCH_SECONDS = 0.02  # drawing a screen for each piece of a flood would hold the job up

OnOutput = Callable[[str], Awaitable[None]]


class Shell:
    """One session's means of running commands: their sandbox, network and protected files.

    It follows each command until its shell exits, makes a background job of whatever is left
    running, and writes the result that the model reads.
    """

    def __init__(self, environment: BaseEnvironment) -> None:
        self._jobs, self._is_attended = environment.jobs, not environment.unattended
        self.network = Network(environment)
        self.protected = ProtectedFiles(environment)
        self.launcher = CommandLauncher(environment, self.protected, self.network)

    async def run(
        self, command: ShellCommand, *, timeout: float | None, output: OnOutput
    ) -> CommandResult:
        """Run a command for up to `timeout` seconds."""
        if command.has_terminal:
            self._require_room()
        async with self.protected.during_call():
            job = await self._start(command)
            note = await self._await(job, command, timeout, output)
        is_waiting = job.terminal and job.code is None
        return self._result(job, note, failed=job.code != 0 and not is_waiting)

    async def _await(
        self, job: Job, command: ShellCommand, timeout: float | None, output: OnOutput
    ) -> str:
        """Follow a job until its shell exits, and return a note on how it ended."""
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout) as limit:
                async with self._asking(command.grants, limit):
                    await _follow(job, output)
                    # A terminal is silent too while its program waits for a host to be allowed.
                    while (
                        job.code is None
                        and not job.ended.is_set()
                        and self.network.hosts.questions.is_asking
                    ):
                        await _follow(job, output)
            if job.shell_exited:  # in time, though a suspended daemon sees the deadline first
                await _follow(job, output)
        except BaseException:
            await job.stop()
            raise
        note = ""
        if job.terminal and job.code is None:
            job.output.catch_up()
            note = f"[Still running as job {self._jobs.keep(job)}. Job types to it.]"
        elif job.left_running and self._has_room():
            number = self._jobs.keep(job)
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

    async def run_in_background(self, command: ShellCommand) -> CommandResult:
        self._require_room()
        number = self._jobs.keep(await self._start(command))
        undone = self.protected.take_undone()
        return CommandResult(f"Started background job {number}.", undone=undone)

    async def read_job(
        self,
        number: int,
        *,
        has_typed: bool = False,
        until: str = "",
        wait: float | None = None,
        stop: bool = False,
        grants: Grants | None = None,
    ) -> CommandResult:
        """Wait, and return the job's output since the last call.

        It waits for the job's end or the pattern `until`. Without `wait` or `until`, it waits only
        for the answer to what was typed.
        """
        kept = self._jobs.find(number)
        job = kept.job
        seconds = wait if wait is not None else DEFAULT_WAIT_SECONDS if has_typed or until else 0
        with trio.move_on_after(seconds) as limit:
            async with self._asking(grants, limit):
                if until:
                    await _await_pattern(job, until)
                else:
                    await (job.await_pause() if has_typed and wait is None else job.ended.wait())
        if until and limit.cancelled_caught and kept.running and not stop:
            note = f"[The output did not match `until` in {seconds:g} s.]\n{STILL_RUNNING}"
            return self._result(job, note, failed=False)._replace(exit_code=None)
        kept.end_heard = stop or not kept.running
        if job.ended.is_set() and job.finished:
            return self._result(job, "[Ended.]" if not job.code else "", failed=bool(job.code))
        if stop:
            await job.stop()
        note = STILL_RUNNING if kept.running else "[Stopped.]"
        return self._result(job, note, failed=False)._replace(exit_code=None)

    def close(self) -> None:
        self.launcher.close()
        self.protected.close()

    async def _start(self, command: ShellCommand) -> Job:
        if "\0" in command.text:
            raise ToolError("A command cannot hold a NUL character. Write it as printf '\\0'.")
        if command.read_only and not command.sandboxed:
            raise ToolError("Commands cannot leave the sandbox in ask and plan modes.")
        async with self._asking(command.grants, trio.CancelScope()):
            return await self.launcher.start(command)

    def _asking(
        self, grants: Grants | None, limit: trio.CancelScope
    ) -> contextlib.AbstractAsyncContextManager[None]:
        questions = self.network.hosts.questions
        return questions.during(grants, limit) if grants else contextlib.nullcontext()

    def _require_room(self) -> None:
        if not self._has_room():
            running = ", ".join(str(each.number) for each in self._jobs.running())
            raise ToolError(f"At most {MAX_BACKGROUND} jobs can run. Stop one of: {running}.")

    def _has_room(self) -> bool:
        return len(self._jobs.running()) < MAX_BACKGROUND

    def _result(self, job: Job, note: str, *, failed: bool) -> CommandResult:
        text = job.output.take()
        notes = [note]
        if failed and job.code:
            notes.append(exit_note(job.code))
        refusals = self.network.take_notes(text, failed=failed)
        if refusals and job.code == 0:  # refusals alone would read as a failure
            notes.append(exit_note(0))
        notes += refusals
        if job.sandbox and not refusals:
            notes.append(sandbox_hint(text, job.sandbox, failed=failed, attended=self._is_attended))
        if job.sandbox:
            others = [each.name for each in self._jobs.running() if each.job is not job]
            notes.append(port_hint(job.command.text, others))
        notes.append(variable_hint(job.command.text, text if failed else "", job.withheld))
        notes += self.protected.take_notes()
        if ending := "\n".join(filter(None, notes)):
            text += ending if text.endswith("\n") or not text else f"\n{ending}"
        return CommandResult(text or "[No output.]", failed, self.protected.take_undone(), job.code)


async def _follow(job: Job, output: OnOutput) -> None:
    """Pass on live output until the job ends, leaves something running, or waits for input."""
    while True:
        news = job.news
        if text := job.output.take_live():
            await output(text)
        if job.ended.is_set() or job.left_running:
            return
        patience = job.terminal.patience if job.terminal and not job.shell_exited else math.inf
        with trio.move_on_after(patience):
            await news.wait()
        if not news.is_set():
            return


async def _await_pattern(job: Job, pattern: str) -> None:
    """Wait until the job's unread output holds the pattern, as text or as a regular expression."""
    try:
        # Unlike `re`, this engine takes linear time, whatever the pattern.
        search = SchemaValidator({"type": "str", "pattern": f"(?m){pattern}"}).isinstance_python
    except SchemaError:
        search = None
    with job.output.watching(
        lambda text: pattern in text or bool(text and search and search(text))
    ) as has_matched:
        while not (job.ended.is_set() or has_matched()):
            await job.news.wait()
            await trio.sleep(_MATCH_SECONDS)
