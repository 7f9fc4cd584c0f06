"""Drives a connection by blocking calls, for commands that do one thing at a time.

with Connection(Daemon(["--no-session"])) as connection:
    report = connection.request({"type": "status"})
"""

from __future__ import annotations

import select
import time

from lurus.client.core import Core, error_of
from lurus.client.process import STOP_SECONDS, Daemon

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from lurus.client.core import Request
    from lurus_protocol.results import Output


class Connection:
    """A connection that owns `daemon`. Leaving `with` ends it, at once if it is busy."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.core = Core()
        self._gone = False

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, request: Request) -> str | None:
        """Send without waiting, as `Core.send` does. What follows comes from `receive`."""
        id_ = self.core.send(request)
        self.daemon.write(self.core.outgoing)
        return id_

    def receive(self) -> list[Output]:
        """Wait for messages that no `request` claims. Empty once the daemon is gone."""
        while not (self.core.unclaimed or self.core.ended):
            self._transfer()
        messages = list(self.core.unclaimed)
        self.core.unclaimed.clear()
        return messages

    def request(self, request: Request) -> Any:
        """Send a request, and return its `result`. Raises LurusError.

        Approvals on the way are answered as unattended; other events are left for `receive`.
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
            self.core.unclaimed.append(message)

    def paged(self, request: Request, field: str) -> Iterator[Any]:
        """Yield the items under `field` on every page of the result."""
        while True:
            page = self.request(request)
            yield from page[field]
            if page["nextCursor"] is None:
                return
            request = {**request, "cursor": page["nextCursor"]}

    def close(self) -> None:
        try:
            if not (self.core.busy or self.core.ended):
                self.daemon.end_input()
                while not self._gone:
                    self._transfer()
        finally:
            if not self._gone:
                self._stop()
            self.daemon.reap()

    def _stop(self) -> None:
        self.daemon.stop()
        deadline = time.monotonic() + STOP_SECONDS
        while not self._gone and (left := deadline - time.monotonic()) > 0:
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
        data = self.daemon.read()
        if data is not None:
            self._gone = not data
            self.core.receive(data)
