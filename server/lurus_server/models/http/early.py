"""A connection that a thread opens while the daemon still imports. It must not import trio."""

from __future__ import annotations

import contextlib
import socket
import ssl
import threading
import time

from lurus_server.models.base import ModelError
from lurus_server.models.http.routes import CONNECT_SECONDS, Origin, Proxy, tls_context


class EarlyConnection:
    """One attempt to connect to an https origin and shake hands, with no request sent.

    It is under way until `ended` is set. If it succeeded, its socket then waits until it is
    taken. A failure is told to nobody: the first request makes its own attempt, and explains it.
    """

    def __init__(self, origin: Origin, proxy: Proxy | None) -> None:
        self.origin = origin
        self.began = time.monotonic()
        self.ended = threading.Event()
        self._socket: ssl.SSLSocket | None = None
        threading.Thread(target=self._connect, args=(proxy,), daemon=True).start()
        threading.Thread(target=_preload_authorities, daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the attempt's end, and say whether there is a socket to take."""
        return self.ended.wait(seconds) and self._socket is not None

    def take(self, max_age: float) -> ssl.SSLSocket | None:
        """Hand the socket over, unless it is older than `max_age` or the server has closed it."""
        taken, self._socket = self._socket, None
        if taken is None or (time.monotonic() - self.began < max_age and _is_quiet(taken)):
            return taken
        taken.close()
        return None

    def _connect(self, proxy: Proxy | None) -> None:
        first = proxy.origin if proxy else self.origin
        try:
            with socket.create_connection((first.host, first.port), CONNECT_SECONDS) as plain:
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                if proxy:
                    _tunnel(plain, proxy.tunnel_request(self.origin))
                secure = tls_context().wrap_socket(plain, server_hostname=self.origin.host)
            secure.setblocking(False)
            self._socket = secure
        except (OSError, ValueError, ModelError):
            pass
        finally:
            self.ended.set()


def _preload_authorities() -> None:
    """Load them while the host is looked up and reached."""
    with contextlib.suppress(ModelError):
        tls_context()


def _tunnel(plain: socket.socket, request: bytes) -> None:
    plain.sendall(request)
    # Buffering takes nothing from TLS, in which the client speaks first.
    with plain.makefile("rb") as answer:
        if answer.readline(1024).split()[1:2] != [b"200"]:
            raise ConnectionRefusedError
        while answer.readline(1024).strip():
            pass


def _is_quiet(secure: ssl.SSLSocket) -> bool:
    """Say whether the server has neither closed nor spoken, as some do with a 408.

    That the socket is readable would not tell, since TLS 1.3 sends tickets after the handshake.
    """
    try:
        secure.recv(1)
    except OSError as error:
        return isinstance(error, ssl.SSLWantReadError)
    return False
