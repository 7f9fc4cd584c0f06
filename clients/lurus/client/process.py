"""Runs the daemon as a child process. It starts while we load the rest, so this imports little."""

from __future__ import annotations

import os
import sys

from lurus_protocol import FLAGS_DESCRIPTOR, FLAGS_FOLLOW
from lurus_protocol.errors import LurusError
from lurus_protocol.launching import python_module

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

STOP_SECONDS = 3  # a daemon that is told to stop promises to exit within 2
_READ_BYTES = 64 * 1024
_SIGKILL, _SIGTERM = 9, 15  # as POSIX numbers them; `signal` is too slow for the start-up path

_early: list[tuple[int, int, int, int]] = []


def start_early() -> None:
    """Start the process of the next `Daemon` now, so that it loads while we parse our flags."""
    try:  # noqa: SIM105 (`contextlib` is too slow for the start-up path)
        _early.append(_spawn(os.environ))
    except LurusError:  # `Daemon` tries again, where the command can report it
        pass


def stop_unused() -> None:
    """Kill an early daemon that no command took. It has had no flags, so it has done nothing."""
    while _early:
        pid, *pipes = _early.pop()
        os.kill(pid, _SIGKILL)
        for pipe in pipes:
            os.close(pipe)
        _reap(pid)


def _reap(pid: int) -> None:
    try:  # noqa: SIM105 (`contextlib` is too slow for the start-up path)
        os.waitpid(pid, 0)
    except ChildProcessError:  # the program around us ignores SIGCHLD
        pass


def _spawn(env: Mapping[str, str]) -> tuple[int, int, int, int]:
    """Start a daemon. Return its pid, and our ends of its stdin, stdout and flags pipes."""
    command = [*python_module("lurus_server", env), FLAGS_FOLLOW]
    (its_stdin, stdin), (stdout, its_stdout), (its_flags, flags) = os.pipe(), os.pipe(), os.pipe()
    its_own = {0: its_stdin, 1: its_stdout, FLAGS_DESCRIPTOR: its_flags}
    actions = [(os.POSIX_SPAWN_DUP2, ours, number) for number, ours in its_own.items()]
    try:
        # In a group of its own, so that Ctrl-C reaches only the client.
        pid = os.posix_spawn(sys.executable, command, env, file_actions=actions, setpgroup=0)
    except (OSError, ValueError) as error:
        for descriptor in (stdin, stdout, flags):
            os.close(descriptor)
        raise LurusError("daemon_died", f"Cannot start the lurus daemon: {error}.") from None
    finally:
        for descriptor in its_own.values():
            os.close(descriptor)
    return pid, stdin, stdout, flags


class Daemon:
    """A running `lurus chat --pipe ARGUMENTS`, with non-blocking pipes to it and our stderr.

    Its input is ended or it is stopped; it is gone once its stdout ends; and then it is reaped.
    """

    def __init__(self, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        if any("\0" in argument for argument in arguments):
            raise LurusError("usage", "An argument holds a NUL character. Remove it.")
        if _early and env is None:
            child = _early.pop()
        else:
            child = _spawn(os.environ if env is None else env)
        self.pid, self.stdin, self.stdout, flags = child
        try:
            with open(flags, "wb") as pipe:
                pipe.write(os.fsencode("\0".join(["--no-persist", *arguments, ""])))
        except BrokenPipeError:  # its death is reported by the end of its stdout
            pass
        os.set_blocking(self.stdin, False)
        os.set_blocking(self.stdout, False)
        self.is_gone = False
        self._input_ended = False
        self._reaped = False

    def read(self) -> bytes | None:
        """Read without waiting. Return None if nothing has arrived, and b"" once it is gone."""
        try:
            data = os.read(self.stdout, _READ_BYTES)
        except BlockingIOError:
            return None
        self.is_gone = not data
        return data

    def write(self, pending: bytearray) -> None:
        """Move as much of `pending` into the pipe as fits."""
        try:
            if self._input_ended:
                pending.clear()
            elif pending:
                del pending[: os.write(self.stdin, pending)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # its death is reported by the end of its stdout
            pending.clear()

    def end_input(self) -> None:
        """Let the daemon finish what it has accepted, and exit."""
        if not self._input_ended:
            self._input_ended = True
            os.close(self.stdin)

    def stop(self, *, force: bool = False) -> None:
        """Have the daemon cancel its prompts, save and exit. A signal handler may call this."""
        if not self._reaped:
            os.kill(self.pid, _SIGKILL if force else _SIGTERM)

    def reap(self) -> None:
        """Wait for the exit of a daemon that has closed its stdout or been killed."""
        if not self._reaped:
            self._reaped = True
            self.end_input()
            os.close(self.stdout)
            _reap(self.pid)
