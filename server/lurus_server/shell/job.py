"""One shell command, from its start until all that it started has ended."""

from __future__ import annotations

import contextlib
import os
import shlex
from typing import TYPE_CHECKING

import trio

from lurus_server.process.children import receive_waiting, send_and_close, spawn
from lurus_server.process.programs import find_program

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping
    from pathlib import Path

    from lurus_server.process.children import Child
    from lurus_server.sandbox.kinds import Sandbox
    from lurus_server.sandbox.protected import ProtectedFiles
    from lurus_server.shell.output import Output

# As an argument, a command could not exceed 128 KiB, and `pkill -f` would match its own shell.
_READ_AND_RUN = "IFS= read -r -d '' __lurus && exec </dev/null && eval \"$__lurus\""
# With these, a shell may run code that a command has left for it, before it reads anything.
_LOADING_CODE = ("BASH_", "LD_", "DYLD_", "GCONV_")
_WATCH_SECONDS = 0.5
# Time for the `tee` in `> >(tee log)`, or a process just told to stop, to follow its shell.
_STRAGGLER_SECONDS = 0.05


class Job:
    def __init__(self, output: Output, sandbox: Sandbox | None) -> None:
        self.output = output
        self.command = ""
        self.prelude = ""  # runs before it, in the same shell
        self.begin: Callable[[], Awaitable[None]] | None = None  # it waits for this
        self.withheld: list[str] = []  # the user's variables that it does not get
        self.sandbox = sandbox
        self.code: int | None = None  # the shell's; what it started may still be running
        self.ended = trio.Event()
        self.news = trio.Event()  # output, the shell's exit or the end; its reader renews it
        self.left_running = False
        self.finished = False  # all of it ended unprompted
        self.on_end: Callable[[], None] = lambda: None
        self._child: Child | None = None
        self._protected: ProtectedFiles | None = None
        self._scope = trio.CancelScope()

    async def run(
        self,
        command: str,
        cwd: Path,
        env: Mapping[str, str],
        protected: ProtectedFiles,
        approved: bool,
        task_status: trio.TaskStatus[None],
    ) -> None:
        self.command = command
        if self.prelude:
            command = f"{self.prelude}eval {shlex.quote(command)}"
        # A command that can write nothing needs no watching: what changes is the user's doing.
        self._protected = None if self.sandbox and self.sandbox.policy.read_only else protected
        bash = _find_bash(env["PATH"])
        argv = [bash, "-c", _READ_AND_RUN, "bash"] if bash else ["/bin/sh", "-c", command]
        # A shell that only waits for its command can start while we get ready for that.
        is_idle = bash and not any(name.startswith(_LOADING_CODE) for name in env)
        try:
            async with contextlib.AsyncExitStack() as watch, contextlib.AsyncExitStack() as running:
                if not is_idle:
                    await self._get_ready(watch)
                child = await running.enter_async_context(
                    spawn(
                        argv,
                        cwd=cwd,
                        env=env,
                        stdin=bool(bash),
                        merge_stderr=True,
                        confine=self.sandbox.confine if self.sandbox else None,
                        waits_for_input=bool(bash),
                    )
                )
                if is_idle:
                    await self._get_ready(watch)
                self._child = child
                task_status.started()
                with self._scope:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._collect, child)
                        # An approval does not extend to what the shell leaves running.
                        async with protected.approving() if approved else contextlib.nullcontext():
                            if bash:
                                script = command.encode(errors="replace") + b"\0"
                                await send_and_close(child.stdin, script)
                            await self._await_shell(child)
                        await self._await_group(child)
                        self.finished = True
                        nursery.cancel_scope.cancel()
                self.output.feed(receive_waiting(child.stdout))
        finally:
            self.output.end()
            self.ended.set()
            self.news.set()
            self.on_end()

    @property
    def shell_exited(self) -> bool:
        """Ask the system, since `code` lags behind after the daemon was suspended."""
        return self._child is not None and self._child.returncode is not None

    async def stop(self) -> None:
        """Stops the job, and returns once it has ended, even if the caller is cancelled."""
        self._scope.cancel()
        with trio.CancelScope(shield=True):
            await self.ended.wait()

    async def _get_ready(self, watch: contextlib.AsyncExitStack) -> None:
        if self.begin:
            await self.begin()
            self.begin = None  # a background job must not keep its call alive
        if self._protected:
            await watch.enter_async_context(self._protected.watching())

    async def _collect(self, child: Child) -> None:
        async for chunk in child.stdout:
            self.output.feed(chunk)
            self.news.set()

    async def _await_shell(self, child: Child) -> None:
        while self.code is None:
            with trio.move_on_after(_WATCH_SECONDS):
                self.code = await child.wait()
            if self.code is None and self._protected:
                await self._protected.check()

    async def _await_group(self, child: Child) -> None:
        if child.group_lives():
            await trio.sleep(_STRAGGLER_SECONDS)
        while child.group_lives():
            if self._protected:
                await self._protected.check()
            self.left_running = True
            self.news.set()
            await trio.sleep(_WATCH_SECONDS)


def _find_bash(path: str) -> str | None:
    try:
        return find_program("bash", "/", {"PATH": f"{path}:{os.defpath}"}, for_lurus=True)
    except OSError:
        return None
