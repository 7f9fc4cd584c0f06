"""How the daemon starts and every way in which it ends.

Theory of operation
-------------------

The daemon *serves* until one of these happens:

    cause                                        open work       exit code
    stdin ends                                   is finished     0
    `shutdown`                                   is cancelled    0
    a stop signal                                is cancelled    128 + its number
    the client dies, or stops reading for good   is cancelled    1
    bad flags, or their session does not open    never starts    1

Then it *closes*, in the same steps for every cause: the sessions end, each request that was never
served gets its error, and what is unsent goes to the client. Where work is cancelled, the first
cause sets the exit code, and closing may take `EXIT_SECONDS` before the process exits regardless.

A kept session is not the daemon's to end. It has a daemon of its own, whose life is in `kept/`.
"""

from __future__ import annotations

import abc
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import trio

from lurus_server.core.errors import to_lurus_error
from lurus_server.daemon.client import PipeClient
from lurus_server.daemon.connection import WATCH_SECONDS
from lurus_server.daemon.flags import default_options, first_session_options, parse_flags
from lurus_server.daemon.inbox import Inbox
from lurus_server.daemon.kept.front import FrontConnection
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.daemon.pipe import Pipe
from lurus_server.daemon.services import Services
from lurus_server.models.http.early import EarlyConnection
from lurus_server.process import open_files
from lurus_server.storage.activity import ActivityBoard

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller

EXIT_SECONDS = 1.8
_TRACING_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def run(
    arguments: list[str],
    stdin: int,
    stdout: int,
    parent: int,
    stop_signals: Sequence[int],
    early: EarlyConnection | None,
) -> int:
    """Serve the client until the daemon is to end, and return the exit code."""
    overflow = OverflowStore()
    with Pipe(stdin, stdout, overflow.fit) as pipe:
        return _PipeLifetime(pipe, overflow, parent, early).run(arguments, stop_signals)


def _telemetry() -> contextlib.AbstractContextManager[None]:
    if not any(map(os.environ.get, _TRACING_VARIABLES)):
        return contextlib.nullcontext()
    from lurus_server.daemon.telemetry import telemetry

    return telemetry()


class Lifetime(abc.ABC):
    """A daemon's root task. A stop cancels what runs within `serving`, and gives its `cause`."""

    def __init__(self) -> None:
        self.serving = trio.CancelScope()
        self.cause: Canceller = "shutdown"
        self._exit_code = 0

    def run(self, arguments: list[str], stop_signals: Sequence[int]) -> int:
        """Serve until the end, and return the exit code."""
        open_files.raise_limit()
        with _telemetry():
            try:
                trio.run(self._live, arguments, stop_signals)
            except Exception as error:
                to_lurus_error(error)
                return 1
        return self._exit_code

    def shut_down(self) -> None:
        self._stop(0, "shutdown")

    @abc.abstractmethod
    async def _serve(self, arguments: list[str], nursery: trio.Nursery) -> None:
        """Serve and close. What is left in `nursery` is cancelled afterwards."""

    async def _live(self, arguments: list[str], stop_signals: Sequence[int]) -> None:
        with trio.open_signal_receiver(*stop_signals) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_signals, signals)
                await self._serve(arguments, nursery)
                nursery.cancel_scope.cancel()

    def _stop(self, exit_code: int, cause: Canceller) -> None:
        if self.serving.cancel_called:
            return
        self._exit_code, self.cause = exit_code, cause
        self.serving.cancel()
        # Whatever is stuck by then, the journals are written and the watchdog ends the children.
        last_resort = threading.Timer(EXIT_SECONDS, os._exit, [exit_code])
        last_resort.daemon = True
        last_resort.start()

    async def _watch_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            self._stop(128 + number, "signal")


class _PipeLifetime(Lifetime):
    """The life of a daemon that a client has spawned, which ends with that client."""

    def __init__(
        self, pipe: Pipe, overflow: OverflowStore, parent: int, early: EarlyConnection | None
    ) -> None:
        super().__init__()
        self._pipe, self._overflow = pipe, overflow
        self._parent, self._early = parent, early

    async def _serve(self, arguments: list[str], nursery: trio.Nursery) -> None:
        nursery.start_soon(self._write)
        nursery.start_soon(self._watch_client)
        inbox = Inbox(self._pipe, self._pipe)
        connection = failure = None
        try:
            flags = parse_flags(arguments)
            client = PipeClient(self._pipe, self._overflow, ActivityBoard(), flags.approval_timeout)
            defaults, first = default_options(flags), first_session_options(flags)
            daemon = Services(flags, defaults, first, client, nursery, self._early, self.shut_down)
            connection = FrontConnection(daemon, inbox, flags, nursery)
            with self.serving:
                await connection.serve()
        except Exception as error:
            failure = to_lurus_error(error)
            self._exit_code = 1
            self._pipe.emit(failure.event({"id": None, "sessionId": None}))
        if connection:
            await connection.close(self.cause)
        inbox.refuse_all(failure, self.cause)
        await self._pipe.drained(0)

    async def _write(self) -> None:
        await self._pipe.write_until_closed()
        self._stop(1, "shutdown")

    async def _watch_client(self) -> None:
        while os.getppid() == self._parent and not self._pipe.reader_is_gone():
            await trio.sleep(WATCH_SECONDS)
        self._stop(1, "shutdown")
