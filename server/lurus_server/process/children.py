"""The one module that spawns. Each child leads a session of its own, without a terminal."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
from typing import TYPE_CHECKING, NamedTuple

import trio
from trio.lowlevel import FdStream

from lurus_server.process.programs import find_program
from lurus_server.process.watchdog import Watchdog

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Mapping, Sequence
    from pathlib import Path

    Launch = Callable[[Sequence[str]], subprocess.Popen[bytes]]
    # Calls `Launch` with the arguments, or with others that wrap them, so that a sandbox holds.
    Confine = Callable[[Launch, Sequence[str]], subprocess.Popen[bytes]]

GRACE_SECONDS = 0.5
MAX_OUTPUT_BYTES = 16 << 20
_CHUNK_BYTES = 1 << 16
_LARGEST_PIPE_BYTES = 1 << 20

# The program starts on a line that we send once the watchdog knows its group. If we are killed
# before that, `read` meets the end of the pipe and nothing runs.
_HOLD = 'read -r _ && exec "$@"'
_watchdog = Watchdog()


class Finished(NamedTuple):
    code: int | None  # None on timeout
    stdout: bytes
    stderr: bytes
    truncated: bool


class Child:
    """A running child and its pipes.

    `stdin` is closed unless it was asked for, and `stderr` is empty if it was merged.
    """

    def __init__(self, process: subprocess.Popen[bytes], stdin: int, stdout: int, stderr: int):
        self.pid = process.pid
        self.stdin, self.stdout, self.stderr = FdStream(stdin), FdStream(stdout), FdStream(stderr)
        self._process = process
        self._group_ended = False

    @property
    def returncode(self) -> int | None:
        """Returns the exit code, which is negative after a signal, or None while it runs."""
        return self._process.poll()

    async def wait(self) -> int:
        if self._process.returncode is not None:
            await trio.lowlevel.checkpoint()
        elif (pidfd := _open_pidfd(self.pid)) is not None:
            try:
                await trio.lowlevel.wait_readable(pidfd)
            finally:
                os.close(pidfd)
        else:
            await trio.to_thread.run_sync(
                self._process.wait, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
        return self._process.wait()

    def group_lives(self) -> bool:
        """Tells whether the child, or anything that it started, is still there."""
        return self.returncode is None or (self._signal(0) and not _only_zombies(self.pid))

    def _signal(self, number: int) -> bool:
        # The id of an empty group may be given to a stranger, so it is never used again.
        if not self._group_ended:
            try:
                os.killpg(self.pid, number)
            except (ProcessLookupError, PermissionError):
                self._group_ended = True
        return not self._group_ended

    async def _end(self) -> None:
        self.stdin.close()
        if self._signal(signal.SIGTERM):
            with trio.move_on_after(GRACE_SECONDS, shield=True):
                await self.wait()
                while self.group_lives():  # nothing announces the end of a group
                    await trio.sleep(0.005)
            self._signal(signal.SIGKILL)
        if self.returncode is None:
            # Bounded, since a process that waits on a dead disk outlasts even SIGKILL.
            with trio.move_on_after(GRACE_SECONDS, shield=True):
                await self.wait()
        self.stdout.close()
        self.stderr.close()
        _watchdog.forget(self.pid)


@contextlib.asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    stdin: bool = False,
    merge_stderr: bool = False,
    confine: Confine | None = None,
    waits_for_input: bool = False,
) -> AsyncIterator[Child]:
    """Starts a child, or raises OSError. Leaving the block ends the child's whole group.

    `waits_for_input` promises that the program does nothing until `stdin` is written to and exits
    at its end. That saves the shell which otherwise holds it back until the watchdog knows of it.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    if not waits_for_input:
        hold = _HOLD if stdin else f"{_HOLD} </dev/null"
        argv = ["/bin/sh", "-c", hold, "lurus", find_program(argv[0], cwd, env), *argv[1:]]
    child = _start(argv, cwd, env, merge_stderr, confine)
    try:
        _watchdog.watch(child.pid)
        if not waits_for_input:
            with contextlib.suppress(BrokenPipeError):
                os.write(child.stdin.fileno(), b"\n")
        if not stdin:
            child.stdin.close()
        yield child
    finally:
        await child._end()


async def run(
    argv: Sequence[str],
    *,
    cwd: Path | str,
    env: Mapping[str, str],
    stdin: bytes = b"",
    timeout: float,
    limit: int = MAX_OUTPUT_BYTES,
    confine: Confine | None = None,
) -> Finished:
    """Runs a program for lurus itself, and returns when it exits, whoever holds its pipes.

    A bare name is never found where a command can write. Each stream keeps `limit` bytes.
    """
    argv = [find_program(argv[0], cwd, env, for_lurus=True), *argv[1:]]
    stdout, stderr = bytearray(), bytearray()

    def keep(kept: bytearray, chunk: bytes | bytearray) -> None:
        kept += chunk[: limit + 1 - len(kept)]

    async def collect(stream: FdStream, kept: bytearray) -> None:
        async for chunk in stream:
            keep(kept, chunk)

    async with spawn(argv, cwd=cwd, env=env, stdin=bool(stdin), confine=confine) as child:
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = timeout
            if stdin:
                nursery.start_soon(send_and_close, child.stdin, stdin)
            nursery.start_soon(collect, child.stdout, stdout)
            nursery.start_soon(collect, child.stderr, stderr)
            await child.wait()
            nursery.cancel_scope.cancel()
        await trio.lowlevel.checkpoint_if_cancelled()
        code = child.returncode  # also if we were suspended, and saw the deadline first
        keep(stdout, receive_waiting(child.stdout))
        keep(stderr, receive_waiting(child.stderr))
    truncated = max(len(stdout), len(stderr)) > limit
    return Finished(code, bytes(stdout[:limit]), bytes(stderr[:limit]), truncated)


def probe(argv: Sequence[str]) -> bool:
    """Tells whether a system program that ends at once succeeds.

    It blocks, so it is for start-up.
    """
    try:
        return (
            subprocess.run(argv, input=b"", capture_output=True, env={}, timeout=5).returncode == 0
        )
    except (OSError, subprocess.TimeoutExpired):
        return False


async def send_and_close(stream: FdStream, data: bytes) -> None:
    with contextlib.suppress(trio.BrokenResourceError):  # a child need not read its input
        await stream.send_all(data)
    stream.close()


def receive_waiting(stream: FdStream) -> bytes:
    """Returns what is in the pipe now, which after a child's exit is the last that it wrote."""
    data = b""
    with contextlib.suppress(BlockingIOError):
        while len(data) < _LARGEST_PIPE_BYTES and (chunk := os.read(stream.fileno(), _CHUNK_BYTES)):
            data += chunk
    return data


def _start(
    argv: Sequence[str],
    cwd: Path | str,
    env: Mapping[str, str],
    merge_stderr: bool,
    confine: Confine | None,
) -> Child:
    def launch(arguments: Sequence[str]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                arguments,
                cwd=cwd,
                env=env,
                stdin=their_input,
                stdout=their_output,
                stderr=their_output if merge_stderr else their_errors,
                start_new_session=True,
            )
        except ValueError as error:  # a NUL in an argument, or "=" in a variable's name
            raise OSError(errno.EINVAL, str(error)) from None

    ours: list[int] = []
    theirs: list[int] = []
    try:
        for child_reads in (True, False, False):
            read, write = os.pipe()
            ours.append(write if child_reads else read)
            theirs.append(read if child_reads else write)
        their_input, their_output, their_errors = theirs
        return Child(confine(launch, argv) if confine else launch(argv), *ours)
    except BaseException:
        theirs += ours
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)


def _only_zombies(group: int) -> bool:
    """Tells whether all that is left of a group has exited.

    The first process of a container often reaps orphans late, or never.
    """
    if not os.path.isdir("/proc/self"):
        return False
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getpgid(int(name)) == group:
                with open(f"/proc/{name}/stat", "rb") as status:
                    if not status.read().rpartition(b") ")[2].startswith(b"Z"):
                        return False
    return True


def _open_pidfd(pid: int) -> int | None:
    """Opens a descriptor that tells of a process's exit.

    It is None on macOS, and where the kernel, a container or this build of Python withholds it.
    """
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
    return None
