"""One shell command, from its start until all that it started has ended.

A job passes through these states, and never goes back:

    running         `code` is None
    left running    the shell has exited, but something that it started lives on
    ended           `ended` is set: `finished` if nothing stopped it

Whoever follows it waits for `news`, which is set and renewed at each output and change of state.
"""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import trio
from trio.lowlevel import FdStream

from lurus_server.environment.shell.command import ShellCommand
from lurus_server.environment.shell.output import Output
from lurus_server.process.bash import find_bash
from lurus_server.process.children import Child, receive_waiting, send_and_close, spawn
from lurus_server.process.open_files import with_users_limit
from lurus_server.sandbox.kinds import Sandbox

if TYPE_CHECKING:
    from lurus_server.environment.shell.terminal import Terminal

# As an argument, a command could not exceed 128 KiB, and `pkill -f` would match its own shell.
_READ_AND_RUN = "IFS= read -r -d '' __lurus && exec </dev/null && eval \"$__lurus\""
_WATCH_SECONDS = 0.5
# Time for the `tee` in `> >(tee log)`, or a process just told to stop, to follow its shell.
_STRAGGLER_SECONDS, _STRAGGLER_POLL_SECONDS = 0.05, 0.02


class Watch(Protocol):
    """What a job needs of the session's `ProtectedFiles`."""

    def watching(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    def approving(self) -> contextlib.AbstractAsyncContextManager[None]: ...

    async def check(self) -> None: ...


class Job:
    """A command's processes, and their output."""

    def __init__(
        self,
        command: ShellCommand,
        output: Output,
        terminal: Terminal | None,
        sandbox: Sandbox | None,
        withheld: list[str],
    ) -> None:
        self.command, self.output, self.terminal, self.sandbox = command, output, terminal, sandbox
        self.withheld = withheld  # the user's variables that it does not get
        self.code: int | None = None  # the shell's; what it started may still be running
        self.ended = trio.Event()
        self.news = trio.Event()
        self.left_running = False
        self.finished = False  # all of it ended unprompted
        self.on_end: Callable[[], None] | None = None
        self._child: Child | None = None
        self._protected: Watch | None = None
        self._scope = trio.CancelScope()
        self._is_released = False

    async def run(
        self,
        prelude: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        protected: Watch,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Run the command, after the scripts of `prelude` in the same shell."""
        command, script = self.command, self.command.text
        if self.terminal:
            prelude = [f"{self.terminal.attaching} || exit", *prelude]
        if prelude:
            script = "; ".join(f"eval {shlex.quote(each)}" for each in (*prelude, script))
        # A command that can write nothing needs no watching: what changes is the user's doing.
        self._protected = None if self.sandbox and self.sandbox.profile.read_only else protected
        bash = find_bash()
        reading = with_users_limit(_READ_AND_RUN)
        argv = [bash.path, "-c", reading, "bash"] if bash else ["/bin/sh", "-c", script]
        watching = protected.watching() if self._protected else contextlib.nullcontext()
        approving = protected.approving() if command.approved else contextlib.nullcontext()
        try:
            async with (
                watching,
                spawn(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=bool(bash),
                    merge_stderr=True,
                    confine=self.sandbox.confine if self.sandbox else None,
                    waits_for_input=bool(bash),
                    owns_orphans=not command.is_the_users,
                ) as child,
            ):
                self._child = child
                task_status.started()
                with self._scope:
                    async with trio.open_nursery() as nursery:
                        for stream in self._streams(child):
                            nursery.start_soon(self._collect, stream)
                        # An approval does not extend to what the shell leaves running.
                        async with approving:
                            if bash:
                                data = script.encode(errors="replace") + b"\0"
                                await send_and_close(child.stdin, data)
                            await self._await_shell(child)
                        await self._await_group(child)
                        self.finished = True
                        nursery.cancel_scope.cancel()
                self._let_go(child)
        finally:
            if self.terminal:
                self.terminal.close()
            self.output.end()
            self.ended.set()
            self._tell()
            if self.on_end:
                self.on_end()

    @property
    def shell_exited(self) -> bool:
        """Ask the system, since `code` lags behind after the daemon was suspended."""
        return self._child is not None and self._child.returncode is not None

    async def stop(self) -> None:
        """Stop the job, and return once it has ended, even if the caller is cancelled."""
        self._scope.cancel()
        with trio.CancelScope(shield=True):
            await self.ended.wait()

    async def release(self) -> None:
        """Stop following the job, and leave its processes running."""
        self._is_released = True
        await self.stop()

    def command_lines(self) -> Iterable[list[str]]:
        return self._child.command_lines() if self._child and not self.ended.is_set() else ()

    async def await_pause(self) -> None:
        """Wait until the job has ended, or its terminal seems to wait for input."""
        while self.terminal and not self.ended.is_set():
            with trio.move_on_after(self.terminal.patience) as silence:
                await self.news.wait()
            if silence.cancelled_caught:
                return

    def _streams(self, child: Child) -> list[FdStream]:
        return [child.stdout, self.terminal.stream] if self.terminal else [child.stdout]

    def _tell(self) -> None:
        news, self.news = self.news, trio.Event()
        news.set()

    async def _collect(self, stream: FdStream) -> None:
        async for chunk in stream:
            self.output.feed(chunk)
            self._tell()

    def _let_go(self, child: Child) -> None:
        for stream in (streams := self._streams(child)):
            self.output.feed(receive_waiting(stream))
        if self._is_released:
            child.release(streams[-1])
        if self.terminal:
            self.terminal.close()  # an interactive shell heeds no signal but this hangup

    async def _await_shell(self, child: Child) -> None:
        while self.code is None:
            with trio.move_on_after(_WATCH_SECONDS):
                self.code = await child.wait()
            if self.code is None and child.anything_lives() and self._protected:
                await self._protected.check()

    async def _await_group(self, child: Child) -> None:
        with trio.move_on_after(_STRAGGLER_SECONDS):
            while child.anything_lives():
                await trio.sleep(_STRAGGLER_POLL_SECONDS)
        while child.anything_lives():
            if self._protected:
                await self._protected.check()
            if not self.left_running:
                self.left_running = True
                self._tell()
            await trio.sleep(_WATCH_SECONDS)
