"""Requests over connections that are kept between them."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from lurus_server.models.base import ModelError
from lurus_server.models.http.connection import Broken, HttpConnection, connect
from lurus_server.models.http.routes import Proxy, proxy_for

if TYPE_CHECKING:
    from lurus_server.models.http.address import Origin

# Routers forget a quiet connection without a word, and a request on it would hang.
IDLE_SECONDS = 55
_DRAIN_SECONDS = 0.02


class Pool:
    """The connections to one origin."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._proxy: Proxy | None = proxy_for(origin)
        self._idle: list[HttpConnection] = []

    async def request(self, target: str, headers: str, body: list[bytes] | None) -> HttpConnection:
        """Sends a POST, or without `body` a GET. The caller must `release` the connection."""
        data = b"".join([self._head(target, headers, body), *(body or ())])
        kept = await self._take()
        while True:
            connection = kept or await connect(self._origin, self._proxy)
            try:
                await connection.request(data)
            except Broken as error:
                connection.close()
                # The server may close a kept connection just as we write to it.
                if not kept or connection.response.received:
                    problem = f"{self._origin} gave no answer: {error}. Check the address."
                    raise ModelError("connection_failed", problem, retryable=True) from None
                kept = None
            except BaseException:
                connection.close()
                raise
            else:
                return connection

    def release(self, connection: HttpConnection, *, answered: bool = False) -> None:
        """Takes a connection back, to keep or to close.

        Once `answered`, the last bytes of a response may come later: nobody waits for them.
        """
        if not answered and not connection.response.complete:
            connection.close()
            return
        connection.idle_since = now = trio.current_time()
        self._idle.append(connection)
        while self._idle[0].idle_since < now - IDLE_SECONDS:
            self._idle.pop(0).close()

    async def _take(self) -> HttpConnection | None:
        if not self._idle:
            return None
        connection = self._idle.pop()
        with contextlib.ExitStack() as unfit:
            unfit.callback(connection.close)
            if not connection.response.complete:
                with trio.move_on_after(_DRAIN_SECONDS), contextlib.suppress(Broken):
                    while await connection.read():
                        pass
            fresh = trio.current_time() - connection.idle_since < IDLE_SECONDS
            if fresh and connection.response.complete and connection.reusable:
                unfit.pop_all()
                return connection
        return None

    def _head(self, target: str, headers: str, body: list[bytes] | None) -> bytes:
        host = self._origin.host_header
        if self._proxy and not self._origin.secure:
            target, headers = f"http://{host}{target}", headers + self._proxy.headers
        if body is not None:
            headers += f"Content-Length: {sum(map(len, body))}\r\n"
        method = "GET" if body is None else "POST"
        return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n".encode()
