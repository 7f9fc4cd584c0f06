"""One HTTP/1.1 connection. General clients take too long to import, and too long per chunk."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import httptools
import trio

from lurus_server.models.base import ModelError
from lurus_server.models.http.routes import tls_context

if TYPE_CHECKING:
    from lurus_server.models.http.address import Origin
    from lurus_server.models.http.routes import Proxy

CONNECT_SECONDS = 30
MAX_HEAD_BYTES = 256 * 1024
# About a millisecond of parsing, after which other streams get their turn.
_READ_BYTES = 64 * 1024


class Broken(Exception):
    """The connection ended early, or what came was not HTTP."""


class Response:
    """Collects what httptools finds; the `on_` methods are its callbacks."""

    def __init__(self) -> None:
        self.status = 0  # until the head is whole
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self.on_body = self.chunks.append
        self.received = 0
        self.complete = False
        self.keep_alive = False
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:
            raise Broken("a second response")
        self.headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self.parser.get_status_code()
        self.status = status if status >= 200 else 0

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
        self.keep_alive = self.parser.should_keep_alive()

    @property
    def ends_at_close(self) -> bool:
        return bool(self.status) and {"content-length", "transfer-encoding"}.isdisjoint(
            self.headers
        )


class HttpConnection:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = stream.socket
        self._stream: trio.abc.Stream = stream
        self._fault: Broken | None = None
        self.response = Response()
        self.idle_since = 0.0

    async def start_tls(self, host: str) -> None:
        def wrap() -> trio.SSLStream[trio.abc.Stream]:
            context = tls_context()
            return trio.SSLStream(
                self._stream, context, server_hostname=host, https_compatible=True
            )

        # truststore reads the system's authorities for each connection, which takes 20 ms.
        self._stream = secure = await trio.to_thread.run_sync(wrap, abandon_on_cancel=True)
        await secure.do_handshake()

    async def request(self, data: bytes) -> Response:
        """Send a request and wait for the head of its response."""
        self.response = response = Response()
        # A server that refuses a request may close before it has read it all, and still say why.
        with contextlib.suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)
        while not response.status:
            if response.received > MAX_HEAD_BYTES:
                raise Broken(f"its headers are over {MAX_HEAD_BYTES >> 10} KiB")
            await self._receive()
        return response

    async def read(self) -> bytes:
        """Returns all of the body that has arrived, or nothing at its end."""
        response = self.response
        while not response.chunks and not response.complete:
            await self._receive()
        data = b"".join(response.chunks)
        response.chunks.clear()
        return data

    async def read_up_to(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body[:limit])

    async def _receive(self) -> None:
        if self._fault:
            raise self._fault
        try:
            data = await self._stream.receive_some(_READ_BYTES)
        except trio.BrokenResourceError as error:
            raise Broken(str(error.__cause__ or "the connection broke")) from None
        if not data:
            if not self.response.ends_at_close:
                raise Broken("the connection was closed")
            self.response.complete = True
            return
        self.response.received += len(data)
        try:
            self.response.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            # Raised by the next read, so that the body before the fault is not lost.
            self._fault = Broken("what came is not valid HTTP")

    @property
    def reusable(self) -> bool:
        """Tells whether the connection can take another request.

        An idle socket is readable only when the server has closed it.
        """
        return self.response.keep_alive and not self._fault and not self._socket.is_readable()

    def close(self) -> None:
        self._socket.close()


async def connect(origin: Origin, proxy: Proxy | None) -> HttpConnection:
    """Connects to `origin`, or for plain http through a proxy, to that proxy."""
    first = proxy.origin if proxy else origin
    place = f"{origin} through the proxy {first}" if proxy else str(origin)
    try:
        with trio.fail_after(CONNECT_SECONDS), contextlib.ExitStack() as unfinished:
            connection = HttpConnection(await trio.open_tcp_stream(first.host, first.port))
            unfinished.callback(connection.close)
            if first.secure:
                await connection.start_tls(first.host)
            if proxy and origin.secure:
                await _tunnel(connection, origin, proxy)
            unfinished.pop_all()
            return connection
    except (OSError, UnicodeError, Broken, trio.BrokenResourceError, trio.TooSlowError) as error:
        raise _unreachable(place, error) from None


async def _tunnel(connection: HttpConnection, origin: Origin, proxy: Proxy) -> None:
    head = f"CONNECT {origin} HTTP/1.1\r\nHost: {origin}\r\n{proxy.headers}\r\n"
    status = (await connection.request(head.encode())).status
    if status >= 300:
        raise ModelError(
            "connection_failed",
            f"The proxy {proxy.origin} refused to connect to {origin} (HTTP {status}). Check its "
            "user name and password in HTTPS_PROXY, or add the host to NO_PROXY.",
            retryable=status >= 500,
        )
    await connection.start_tls(origin.host)


def _unreachable(place: str, error: BaseException) -> ModelError:
    while inner := error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__:
        if isinstance(error, trio.TooSlowError):
            break
        error = inner
    if type(error).__name__ == "SSLCertVerificationError":
        return ModelError(
            "connection_failed",
            f"The certificate of {place} is not trusted: {getattr(error, 'verify_message', error)}"
            ". If a private authority signed it, name that authority's PEM file in SSL_CERT_FILE.",
        )
    cause = str(error) or f"no answer in {CONNECT_SECONDS} s"
    return ModelError(
        "connection_failed",
        f"Cannot connect to {place}: {cause}. Check the address, the network, and that the "
        "server is running.",
        retryable=True,
    )
