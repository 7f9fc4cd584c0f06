"""One HTTP/1.1 connection. General clients take too long to import, and too long per chunk."""

from __future__ import annotations

import contextlib
import select
import ssl
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import httptools
import trio

from lurus_server.models.base import ModelError
from lurus_server.models.http.routes import CONNECT_SECONDS, Origin, Proxy, proxy_for, tls_context

MAX_HEAD_BYTES = 256 * 1024
# About a millisecond of parsing, after which other streams get their turn.
_READ_BYTES = 64 * 1024

T = TypeVar("T")


class Broken(Exception):
    """The connection ended early, or what came was not HTTP."""


class Response:
    """One response, as far as httptools has read it. The `on_` methods are its callbacks."""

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
        framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        return bool(self.status) and not framed


class TlsSocketStream(trio.abc.Stream):
    """A socket whose TLS handshake was made outside trio. `trio.SSLStream` cannot take one over."""

    def __init__(self, socket: ssl.SSLSocket) -> None:
        self.socket = socket

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await self._when_ready(self.socket.send, rest) :]

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._when_ready(self.socket.recv, max_bytes or _READ_BYTES)

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self.socket)

    async def aclose(self) -> None:
        self.socket.close()

    async def _when_ready(self, operation: Callable[..., T], argument: object) -> T:
        await trio.lowlevel.checkpoint()
        while True:
            try:
                return operation(argument)
            except ssl.SSLWantReadError:
                await trio.lowlevel.wait_readable(self.socket)
            except ssl.SSLWantWriteError:
                await trio.lowlevel.wait_writable(self.socket)
            except OSError as error:
                raise trio.BrokenResourceError from error


class HttpConnection:
    """A connection to `origin`, which carries one request at a time."""

    def __init__(self, origin: Origin, stream: trio.SocketStream | TlsSocketStream) -> None:
        self.origin = origin
        self.has_waited = False  # for a request, so the server may have given up on it
        self._socket = stream.socket
        self._stream: trio.abc.Stream = stream
        self._fault: Broken | None = None
        self.response = Response()

    async def start_tls(self, host: str) -> None:
        wrap = partial(trio.SSLStream, self._stream, server_hostname=host, https_compatible=True)
        # Loading the authorities takes 20 ms, and truststore does it for each connection.
        secure = await trio.to_thread.run_sync(lambda: wrap(tls_context()), abandon_on_cancel=True)
        self._stream = secure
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
        """Return all of the body that has arrived, or nothing at its end."""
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
        """Tell whether the connection can take another request.

        An idle socket is readable only when the server has closed it.
        """
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return self.response.keep_alive and not self._fault and not poll.poll(0)

    def close(self) -> None:
        self._socket.close()


async def connect(origin: Origin) -> HttpConnection:
    """Connect to `origin`, or for plain http through a proxy, to that proxy."""
    proxy = proxy_for(origin)
    first = proxy.origin if proxy else origin
    place = f"{origin} through the proxy {first}" if proxy else str(origin)
    try:
        with trio.fail_after(CONNECT_SECONDS), contextlib.ExitStack() as unfinished:
            connection = HttpConnection(origin, await trio.open_tcp_stream(first.host, first.port))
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
    status = (await connection.request(proxy.tunnel_request(origin))).status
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
    if isinstance(error, ssl.SSLCertVerificationError):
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
