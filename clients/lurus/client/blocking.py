"""A connection with blocking calls, for commands that do one thing at a time."""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from lurus.client.core import Core, Request, error_of
from lurus.client.process import STOP_SECONDS, Daemon

if TYPE_CHECKING:
    from lurus_protocol.results import Output


class BlockingConnection:
    """A connection that owns `daemon`. Leaving `with` ends it, at once if it is busy."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.core = Core()

    def __enter__(self) -> BlockingConnection:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if not (self.core.busy or self.core.ended):
                self.daemon.end_input()
                while not self.daemon.is_gone:
                    self._transfer()
        finally:
            if not self.daemon.is_gone:
                self._stop()
            self.daemon.reap()

    def send(self, request: Request) -> None:
        """Send without waiting, as `Core.send` does. What follows comes from `receive`."""
        self.core.send(request)
        self.daemon.write(self.core.outgoing)

    def receive(self, seconds: float | None = None) -> list[Output]:
        """Wait for messages that no `request` claims.

        The list is empty once the daemon is gone, or if `seconds` pass without one.
        """
        deadline = None if seconds is None else time.monotonic() + seconds
        while not (self.core.unclaimed or self.core.ended):
            if deadline is None:
                self._transfer()
            elif (left := deadline - time.monotonic()) > 0:
                self._transfer(left)
            else:
                break
        messages = list(self.core.unclaimed)
        self.core.unclaimed.clear()
        return messages

    def request(self, request: Request, on_event: Callable[[Output], None] | None = None) -> Any:
        """Send a request, and return its `result`. Raises LurusError.

        Approvals on the way are answered as unattended. Events go to `on_event`, or else are left
        for `receive`.
        """
        exchange = self.core.open(request)
        while True:
            while not exchange.messages:
                self._transfer()
            message = exchange.messages.popleft()
            if message["type"] == "result":
                return message
            if message["type"] == "error":
                raise error_of(message)
            if message["type"] == "approval_request":
                self.send(self.core.unattended(message))
            (on_event or self.core.unclaimed.append)(message)

    def paged(self, request: Request, field: str) -> Iterator[Any]:
        """Yield the items under `field` on every page of the result."""
        while True:
            page = self.request(request)
            yield from page[field]
            if page["nextCursor"] is None:
                return
            request = {**request, "cursor": page["nextCursor"]}

    def _stop(self) -> None:
        self.daemon.stop()
        deadline = time.monotonic() + STOP_SECONDS
        while not self.daemon.is_gone and (left := deadline - time.monotonic()) > 0:
            self._transfer(left)
        self.daemon.stop(force=True)

    def _transfer(self, seconds: float | None = None) -> None:
        # Both directions at once, or a large prompt and a large answer could wait for each other.
        self.daemon.write(self.core.outgoing)
        poll = select.poll()
        poll.register(self.daemon.stdout, select.POLLIN)
        if self.core.outgoing:
            poll.register(self.daemon.stdin, select.POLLOUT)
        poll.poll(None if seconds is None else seconds * 1000)
        if (data := self.daemon.read()) is not None:
            self.core.receive(data)
