"""How the daemon starts and every way in which it ends."""

from __future__ import annotations

import os
import signal
import threading
from typing import TYPE_CHECKING

import trio

from lurus_protocol import FLAGS_DESCRIPTOR, FLAGS_FOLLOW, flags
from lurus_protocol.errors import LurusError
from lurus_server.core.errors import to_lurus_error
from lurus_server.daemon.connection import Connection
from lurus_server.daemon.pipe import Pipe
from lurus_server.sandbox.kinds import harden_process
from lurus_server.start import STOP_SIGNALS

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import AsyncIterator

EXIT_SECONDS = 1.8
_WATCH_SECONDS = 0.25


def run(arguments: list[str], stdin: int, stdout: int, parent: int) -> int:
    """The exit code."""
    harden_process()
    if arguments == [FLAGS_FOLLOW]:
        with open(FLAGS_DESCRIPTOR, "rb") as late:
            *arguments, rest = os.fsdecode(late.read()).split("\0")
        if rest or not arguments:  # the client is gone
            return 1
    with Pipe(stdin, stdout) as pipe:
        lifetime = _Lifetime(pipe, parent)
        try:
            trio.run(lifetime.live, arguments)
        except Exception as error:
            to_lurus_error(error)
            return 1
    return lifetime.exit_code


def parse_flags(arguments: list[str]) -> Namespace:
    parser = flags.Parser(prog="lurus chat", add_help=False)
    flags.add_flags(parser, flags.SESSION_FLAGS | flags.PIPE_FLAGS)
    options, others = parser.parse_known_args(arguments)
    if others:
        raise LurusError(
            "usage",
            f"{others[0]!r} cannot be used with --pipe, where prompts and their limits are sent "
            "as `prompt` requests. See `lurus chat --help`.",
        )
    flags.check_session_flags(options)
    for flag in ("--resume", "--continue", "--from-pr"):
        if options.no_session and flags.flag_value(options, flag) is not None:
            raise LurusError("usage", f"{flag} needs a session. Leave out --no-session.")
    return options


class _Lifetime:
    def __init__(self, pipe: Pipe, parent: int) -> None:
        self.exit_code = 0
        self._pipe = pipe
        self._parent = parent
        self._serving = trio.CancelScope()

    async def live(self, arguments: list[str]) -> None:
        with trio.open_signal_receiver(*STOP_SIGNALS) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                nursery.start_soon(self._watch_client)
                nursery.start_soon(self._watch_signals, signals)
                await self._serve(arguments, nursery)
                await self._pipe.drained(0)
                nursery.cancel_scope.cancel()

    async def _serve(self, arguments: list[str], nursery: trio.Nursery) -> None:
        connection = Connection(self._pipe, on_shutdown=lambda: self._stop(0))
        failure = None
        try:
            with self._serving:
                await connection.serve(parse_flags(arguments), nursery)
        except Exception as error:
            failure = to_lurus_error(error)
            self.exit_code = 1
        await connection.close(failure)

    def _stop(self, exit_code: int) -> None:
        if self._serving.cancel_called:
            return
        self.exit_code = exit_code
        self._serving.cancel()
        # Whatever is stuck by then, the journals are written and the watchdog ends the children.
        last_resort = threading.Timer(EXIT_SECONDS, os._exit, [exit_code])
        last_resort.daemon = True
        last_resort.start()

    async def _write(self) -> None:
        await self._pipe.write_until_closed()
        self._stop(1)

    async def _watch_client(self) -> None:
        while os.getppid() == self._parent and not self._pipe.reader_is_gone():
            await trio.sleep(_WATCH_SECONDS)
        self._stop(1)

    async def _watch_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self._stop(128 + number)
