"""How the daemon starts and every way in which it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from typing import TYPE_CHECKING

import trio

from lurus_protocol import FLAGS_DESCRIPTOR, FLAGS_FOLLOW
from lurus_server.core.errors import to_lurus_error
from lurus_server.daemon.connection import WATCH_SECONDS, Connection
from lurus_server.daemon.flags import parse_flags
from lurus_server.daemon.pipe import Pipe
from lurus_server.sandbox.kinds import harden_process

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Sequence

EXIT_SECONDS = 1.8
_TRACING_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def run(
    arguments: list[str], stdin: int, stdout: int, parent: int, stop_signals: Sequence[int]
) -> int:
    """Serve the client until the daemon is to end, and return the exit code."""
    harden_process()
    if arguments == [FLAGS_FOLLOW]:
        with open(FLAGS_DESCRIPTOR, "rb") as late:
            *arguments, rest = os.fsdecode(late.read()).split("\0")
        if rest or not arguments:  # the client is gone
            return 1
    with _telemetry(), Pipe(stdin, stdout) as pipe:
        lifetime = _Lifetime(pipe, parent)
        try:
            trio.run(lifetime.live, arguments, stop_signals)
        except Exception as error:
            to_lurus_error(error)
            return 1
    return lifetime.exit_code


def _telemetry() -> contextlib.AbstractContextManager[None]:
    if not any(map(os.environ.get, _TRACING_VARIABLES)):
        return contextlib.nullcontext()
    from lurus_server.daemon.telemetry import telemetry

    return telemetry()


class _Lifetime:
    def __init__(self, pipe: Pipe, parent: int) -> None:
        self.exit_code = 0
        self._pipe = pipe
        self._parent = parent
        self._serving = trio.CancelScope()

    async def live(self, arguments: list[str], stop_signals: Sequence[int]) -> None:
        with trio.open_signal_receiver(*stop_signals) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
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
            await trio.sleep(WATCH_SECONDS)
        self._stop(1)

    async def _watch_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self._stop(128 + number)
