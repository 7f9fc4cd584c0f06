"""Requests over connections that are kept between them."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager

import trio

from lurus_server.models.base import ModelError
from lurus_server.models.http.connection import Broken, HttpConnection, TlsSocketStream, connect
from lurus_server.models.http.early import EarlyConnection
from lurus_server.models.http.routes import Origin, proxy_for

# Routers forget a quiet connection without a word, and a request on it would hang.
IDLE_SECONDS = 55
_DRAIN_SECONDS = 0.02
# How long after its start the early attempt has the field to itself, as in RFC 8305.
_HEAD_START_SECONDS = 0.25


class Pool:
    """The daemon's connections to models.

    A request takes an idle connection, or else the early one, or else opens its own. While the
    early attempt is under way, the request races it, so one that hangs holds nothing up. A
    server may close a waiting connection just as we write to it; the request then opens another.
    """

    def __init__(
        self,
        early: EarlyConnection | None = None,
        while_waiting: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """Start with no connection. `while_waiting` surrounds each wait for a model's answer."""
        self._early, self._while_waiting = early, while_waiting
        self._idle: dict[Origin, deque[tuple[float, HttpConnection]]] = defaultdict(deque)

    async def request(
        self, origin: Origin, target: str, headers: dict[str, str], body: list[bytes] | None
    ) -> HttpConnection:
        """Send a POST, or without `body` a GET. The caller must `release` the connection."""
        data = b"".join([_head(origin, target, headers, body), *(body or ())])
        connection = await self._take_idle(origin) or await self._open(origin)
        while True:
            try:
                with self._while_waiting() if body else contextlib.nullcontext():
                    await connection.request(data)
                return connection
            except Broken as error:
                connection.close()
                if not connection.has_waited or connection.response.received:
                    problem = f"{origin} gave no answer: {error}. Check the address."
                    raise ModelError("connection_failed", problem, retryable=True) from None
            except BaseException:
                connection.close()
                raise
            connection = await connect(origin)

    def release(self, connection: HttpConnection, *, answered: bool = False) -> None:
        """Take a connection back, to keep or to close.

        Once `answered`, the last bytes of a response may come later: nobody waits for them.
        """
        if not answered and not connection.response.complete:
            connection.close()
            return
        connection.has_waited = True
        idle, now = self._idle[connection.origin], trio.current_time()
        idle.append((now, connection))
        while idle[0][0] < now - IDLE_SECONDS:
            idle.popleft()[1].close()

    async def _take_idle(self, origin: Origin) -> HttpConnection | None:
        if not self._idle[origin]:
            return None
        since, connection = self._idle[origin].pop()
        with contextlib.ExitStack() as unfit:
            unfit.callback(connection.close)
            if not connection.response.complete:
                with trio.move_on_after(_DRAIN_SECONDS), contextlib.suppress(Broken):
                    while await connection.read():
                        pass
            fresh = trio.current_time() - since < IDLE_SECONDS
            if fresh and connection.response.complete and connection.reusable:
                unfit.pop_all()
                return connection
        return None

    async def _open(self, origin: Origin) -> HttpConnection:
        early = self._early
        if early and early.origin == origin:
            if not early.ended.is_set() and (own := await self._race(early)):
                return own
            if socket := early.take(IDLE_SECONDS):
                connection = HttpConnection(origin, TlsSocketStream(socket))
                connection.has_waited = True
                return connection
        return await connect(origin)

    async def _race(self, early: EarlyConnection) -> HttpConnection | None:
        """Return a connection of our own, or None if the early attempt has made that needless."""

        async def wait_for_early(seconds: float | None) -> bool:
            return await trio.to_thread.run_sync(early.wait, seconds, abandon_on_cancel=True)

        async def give_way() -> None:
            if await wait_for_early(None):
                nursery.cancel_scope.cancel()

        await wait_for_early(early.began + _HEAD_START_SECONDS - time.monotonic())
        if early.ended.is_set():
            return None
        own = failure = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(give_way)
            try:
                own = await connect(early.origin)
            except ModelError as error:
                failure = error  # raised below, or the nursery would wrap it in a group
            nursery.cancel_scope.cancel()
        if failure:
            raise failure
        return own


def _head(origin: Origin, target: str, headers: dict[str, str], body: list[bytes] | None) -> bytes:
    host, proxy = origin.host_header, proxy_for(origin)
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    if proxy and not origin.secure:
        target, lines = f"http://{host}{target}", lines + proxy.headers
    if body is not None:
        lines += f"Content-Length: {sum(map(len, body))}\r\n"
    method = "GET" if body is None else "POST"
    return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{lines}\r\n".encode()
