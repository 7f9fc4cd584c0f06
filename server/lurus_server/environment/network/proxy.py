"""The HTTP proxy through which commands leave the machine. It never looks inside TLS.

A name is not even resolved before it has been admitted. Each connection serves one host, so a
plain HTTP request is the last on its connection.
"""

from __future__ import annotations

import contextlib
import re
import ssl
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import trio

from lurus_server.core.connections import bypasses_proxy
from lurus_server.environment.network.hosts import basic_authorization, is_loopback, plain_host
from lurus_server.environment.network.streams import BROKEN, Reader, carry, drain, relay

# Takes a host and a port, and returns why they may not be reached, or None.
Refusal = Callable[[str, int], Awaitable[str | None]]

CONNECT_SECONDS = 30
_REQUEST_LINE = re.compile(r"([A-Z-]+) ([!-~]+) (HTTP/1\.[01])")
_HEADER = re.compile(r"[!-9;-~]+:[^\r\n\0]*")
_OF_THIS_HOP = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class Request(NamedTuple):
    """The head of a command's request to the proxy."""

    method: str
    host: str
    port: int
    path: str
    version: str
    headers: list[str]  # those for the server
    length: int | None  # of the body; None if it comes in chunks

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_request(head: bytes) -> Request:
    """Parse the head of a request to a proxy, or raises ValueError."""
    first, *lines = head.decode("latin-1").split("\r\n")
    match = _REQUEST_LINE.fullmatch(first)
    if not match or not all(map(_HEADER.fullmatch, lines)):
        raise ValueError("it is not HTTP/1.1")
    method, target, version = match.groups()
    tunnel = method == "CONNECT"
    url = urlsplit(f"//{target}" if tunnel else target)
    if not (url.port if tunnel else url.scheme == "http"):
        raise ValueError("it must be CONNECT HOST:PORT, or name an http:// address")
    fields = [(*line.lower().split(":", 1), line) for line in lines]
    framing = [
        (name, value.strip())
        for name, value, _ in fields
        if name in ("content-length", "transfer-encoding")
    ] or [("content-length", "0")]
    length = None
    if framing != [("transfer-encoding", "chunked")]:
        if len(framing) > 1 or not re.fullmatch(r"content-length [0-9]{1,18}", " ".join(*framing)):
            raise ValueError("the length of its body is unclear")
        length = int(framing[0][1])
    path = url.path or "/"
    if url.query:
        path += f"?{url.query}"
    headers = [line for name, _, line in fields if name not in _OF_THIS_HOP]
    host = plain_host(url.hostname or "")
    return Request(method, host, url.port or 80, path, version, headers, length)


async def serve(
    client: trio.SocketStream, refusal: Refusal, unreachable: Callable[[str], None]
) -> None:
    """Serve one connection of a command. Most programs hide our answer, so `unreachable` hears."""
    reader = Reader(client)
    try:
        request = parse_request(await reader.until(b"\r\n\r\n"))
    except ValueError as error:
        await _fail(client, "400 Bad Request", f"The proxy cannot serve this request: {error}.")
        return
    if reason := await refusal(request.host, request.port):
        await _fail(client, "403 Host not allowed by lurus", reason)
        return
    async with contextlib.AsyncExitStack() as cleanup:
        try:
            with trio.fail_after(CONNECT_SECONDS):
                server, early = await _open(request, cleanup)
        except (*BROKEN, ValueError, trio.TooSlowError) as error:
            cause = str(error) or f"no answer in {CONNECT_SECONDS} s"
            unreachable(f"{request.authority} is allowed, but could not be reached: {cause}")
            await _fail(client, "502 Bad Gateway", f"Cannot reach {request.authority}: {cause}.")
            return
        if request.method == "CONNECT":
            await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n" + early)
            await server.send_all(reader.rest)
            await relay(client, server)
            return
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send_body, request, reader, server, nursery.cancel_scope)
            with contextlib.suppress(*BROKEN):
                await carry(server, client)
            nursery.cancel_scope.cancel()


def users_proxy(scheme: str, request: Request | None = None) -> SplitResult | None:
    """Return the proxy that the daemon's environment names, unless `request` is exempt."""
    from urllib.request import getproxies_environment  # slow to load, and seldom needed

    proxies = getproxies_environment()
    url = (proxies.get(scheme) or proxies.get("all") or "").strip()
    if not url or (request and bypasses_proxy(request.host, request.port, proxies.get("no", ""))):
        return None
    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass  # the cause could quote a piece of the password
    raise ValueError("the user's proxy must look like http://[USER:PASSWORD@]HOST:PORT, not SOCKS")


def port_of(proxy: SplitResult) -> int:
    return proxy.port or (443 if proxy.scheme == "https" else 80)


async def _open(
    request: Request, cleanup: contextlib.AsyncExitStack
) -> tuple[trio.abc.Stream, bytes]:
    """Connect and sends the request's head. Also returns what a tunnel has received already."""
    tunnel, local = request.method == "CONNECT", is_loopback(request.host)
    proxy = None if local else users_proxy("https" if tunnel else "http", request)
    host, port = (proxy.hostname or "", port_of(proxy)) if proxy else (request.host, request.port)
    name = "localhost" if host.endswith(".localhost") else host
    server: trio.abc.Stream = await trio.open_tcp_stream(name, port)
    cleanup.push_async_callback(trio.aclose_forcefully, server)
    if proxy and proxy.scheme == "https":
        context = await trio.to_thread.run_sync(ssl.create_default_context)
        server = trio.SSLStream(server, context, server_hostname=host, https_compatible=True)
    if tunnel and not proxy:
        return server, b""
    site = request.authority if tunnel else request.authority.removesuffix(":80")
    target = site if tunnel else request.path
    if proxy and not tunnel:
        target = f"http://{site}{target}"
    lines = [f"{request.method} {target} {request.version}", f"Host: {site}"]
    if proxy and proxy.username is not None:
        lines.append(f"Proxy-Authorization: {basic_authorization(proxy)}")
    if not tunnel:
        lines += [*request.headers, "Connection: close"]
    await server.send_all("\r\n".join([*lines, "", ""]).encode("latin-1"))
    reader = Reader(server)
    if tunnel and not re.match(rb"HTTP/1\.. 2", answer := await reader.until(b"\r\n\r\n")):
        raise ValueError(f"the user's proxy answered {answer[9:12].decode('ascii', 'replace')}")
    return server, reader.rest


async def _send_body(
    request: Request, reader: Reader, server: trio.abc.Stream, exchange: trio.CancelScope
) -> None:
    """Send the body and no byte more, since the user's proxy would serve a second request."""
    try:
        if request.length is not None:
            await reader.copy(request.length, server)
            return
        while size := int((await reader.until(b"\r\n")).partition(b";")[0], 16):
            if size < 0:
                raise ValueError("a negative size")
            await server.send_all(b"%x\r\n" % size)
            await reader.copy(size, server)
            await reader.until(b"\r\n")
            await server.send_all(b"\r\n")
        await server.send_all(b"0\r\n\r\n")
    except ValueError:
        exchange.cancel()
    except BROKEN:
        exchange.relative_deadline = 1  # a server that stops reading may still say why


async def _fail(client: trio.SocketStream, status: str, message: str) -> None:
    body = f"lurus: {message}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    await client.send_all(f"{head}Connection: close\r\n\r\n".encode() + body)
    await client.send_eof()
    await drain(client)
