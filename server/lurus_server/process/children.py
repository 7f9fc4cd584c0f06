"""The one module that spawns. Each child leads a session of its own, without a terminal."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import trio
from trio.lowlevel import FdStream

from lurus_server.process.open_files import with_users_limit
from lurus_server.process.orphans import Orphans, command_lines
from lurus_server.process.programs import find_program
from lurus_server.process.watchdog import Watchdog

Launch = Callable[[Sequence[str]], subprocess.Popen[bytes]]
# Calls `Launch` with the arguments, or with others that wrap them, so that a sandbox holds.
Confine = Callable[[Launch, Sequence[str]], subprocess.Popen[bytes]]

GRACE_SECONDS = 0.5
MAX_OUTPUT_BYTES = 16 << 20
_BLOCKING_SECONDS = 5
_CHUNK_BYTES = 1 << 16
_LARGEST_PIPE_BYTES = 1 << 20

# The program starts on a line that we send once the watchdog knows its group. If we are killed
# before that, `read` meets the end of the pipe and nothing runs.
_HOLD = 'read -r _ && exec "$@"'
_orphans = Orphans()
_watchdog = Watchdog(_orphans.pattern)


class Finished(NamedTuple):
    """What a program left when it ended."""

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
        self._exited: trio.Event | None = None  # set by a thread, where there is no pidfd
        self._watched: set[int] = set()  # the orphans whose groups the watchdog knows
        self._is_released = False

    @property
    def returncode(self) -> int | None:
        """Return the exit code, which is negative after a signal, or None while it runs."""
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
            if self._exited is None:
                self._exited = self._start_waiter()
            await self._exited.wait()
        return self._process.wait()

    def anything_lives(self) -> bool:
        """Tell whether the child, or anything that it started, is still there."""
        in_group = self.returncode is None or (self._signal(0) and not _only_zombies(self.pid))
        return bool(self._find_orphans()) or in_group

    def command_lines(self) -> Iterator[list[str]]:
        """Yield the arguments of the child and of all that it started. Only Linux tells them."""
        own = [self.pid] if self.returncode is None else []
        return command_lines([*own, *self._find_orphans()])

    def release(self, output: FdStream) -> None:
        """Let all of it outlive us. What it writes to `output` from now on is thrown away."""
        with contextlib.suppress(OSError):
            # Without a reader, a program dies of its next line of output.
            descriptor = os.dup(output.fileno())
            output.close()
            with open(descriptor, "rb") as source:
                os.set_blocking(descriptor, True)
                null, env = subprocess.DEVNULL, {"PATH": os.defpath}
                pipes: Any = {"stdin": source, "stdout": null, "stderr": null}
                subprocess.Popen(["cat"], cwd="/", env=env, start_new_session=True, **pipes)
        self._is_released = True

    def _start_waiter(self) -> trio.Event:
        exited, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wait() -> None:
            self._process.wait()
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(exited.set)

        threading.Thread(target=wait, daemon=True).start()
        return exited

    def _find_orphans(self) -> list[int]:
        found = _orphans.of(self.pid)
        for pid in self._watched.difference(found):
            _watchdog.forget(pid)
        for pid in set(found) - self._watched:
            _watchdog.watch(pid)  # for one that has lost its mark, and leads a group
        self._watched = set(found)
        return found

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
        if not self._is_released:
            await self._signal_all(signal.SIGTERM)
            await self._signal_all(signal.SIGKILL)
        self.stdout.close()
        self.stderr.close()
        _orphans.remove_child(self.pid)
        for group in (self.pid, *self._watched):
            _watchdog.forget(group)

    async def _signal_all(self, number: int) -> None:
        """Signal each of its groups once, and wait a little for their end."""
        signalled = {self.pid}
        if not (self._signal(number) or self.anything_lives()):
            return
        # Bounded, since a process that waits on a dead disk outlasts even SIGKILL.
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            while self.anything_lives():  # nothing announces the end of a group
                for pid in self._watched:  # one comes to us whenever its parent has ended
                    with contextlib.suppress(OSError):
                        if (group := os.getpgid(pid)) not in signalled:
                            signalled.add(group)
                            os.killpg(group, number)
                await trio.sleep(0.002)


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
    owns_orphans: bool = False,
) -> AsyncIterator[Child]:
    """Start a child, or raise OSError. Leaving the block ends the child's whole group.

    If it `owns_orphans`, that also ends the processes that have left the group.
    `waits_for_input` promises that the program does nothing until `stdin` is written to and exits
    at its end. That saves the shell which otherwise holds it back until the watchdog knows of it.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    if not waits_for_input:
        hold = with_users_limit(_HOLD if stdin else f"{_HOLD} </dev/null")
        argv = ["/bin/sh", "-c", hold, "lurus", find_program(argv[0], cwd, env), *argv[1:]]
    child = _start(argv, cwd, env, merge_stderr, confine)
    _orphans.add_child(child.pid, owns=owns_orphans)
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
    """Run a program for lurus itself, and return when it exits, whoever holds its pipes.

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


def run_blocking(
    argv: Sequence[str], *, cwd: Path | str, env: Mapping[str, str], stdin: bytes = b""
) -> Finished:
    """Run a program that ends at once, for a caller that cannot await. Raise OSError as `run`."""
    argv = [find_program(argv[0], cwd, env, for_lurus=True), *argv[1:]]
    try:
        done = subprocess.run(
            argv,
            cwd=cwd,
            env=env,
            input=stdin,
            capture_output=True,
            start_new_session=True,
            timeout=_BLOCKING_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Finished(None, b"", b"", False)
    return Finished(done.returncode, done.stdout, done.stderr, False)


async def start_apart(argv: Sequence[str], stdin: int) -> None:
    """Start a program that forks at once, and whose child is to outlive us. Raise OSError."""
    through_shell = ["/bin/sh", "-c", with_users_limit('exec "$@"'), "lurus", *argv]
    with _orphans.not_adopting():
        process = subprocess.Popen(
            through_shell,
            env=os.environ,  # which has our key, unlike what a child would inherit
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        await trio.to_thread.run_sync(process.wait, abandon_on_cancel=True)


async def send_and_close(stream: FdStream, data: bytes) -> None:
    with contextlib.suppress(trio.BrokenResourceError):  # a child need not read its input
        await stream.send_all(data)
    stream.close()


def receive_waiting(stream: FdStream) -> bytes:
    """Return what is in the pipe now, which after a child's exit is the last that it wrote."""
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
    """Tell whether all that is left of a group has exited.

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
    """Open a descriptor that tells of a process's exit.

    It is None on macOS, and where the kernel, a container or this build of Python withholds it.
    """
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
    return None
