"""Where a server is and how to reach it: its address, the proxy and the certificate authorities.

An address is checked when it is parsed, so its parts are safe in a request.
"""

from __future__ import annotations

import functools
import ipaddress
import os
import ssl
import threading
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from lurus_server.core.connections import bypasses_proxy, new_tls_context
from lurus_server.models.base import ModelError

CONNECT_SECONDS = 30
_URL_MARKS = "/%:@!$&'()*+,;=?"

_loading = threading.Lock()


class Origin(NamedTuple):
    """A server: whether it speaks TLS, its host and its port."""

    secure: bool
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return str(self).removesuffix(":443" if self.secure else ":80")

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class BaseUrl(NamedTuple):
    """The address below which an API is served."""

    origin: Origin
    path: str
    query: str

    def target(self, path: str, query: str = "") -> str:
        query = "&".join(filter(None, (self.query, query)))
        return f"{self.path}{path}?{query}" if query else self.path + path


def parse_address(url: str) -> BaseUrl:
    """Parse a URL, or raise ValueError. A user name and password are left out."""
    parts = urlsplit(url.strip())
    host = parts.hostname or ""
    if not host.isascii():
        host = host.encode("idna").decode()
    if parts.scheme not in ("http", "https"):
        raise ValueError("it does not start with http:// or https://")
    if not host or not all(c.isalnum() or c in ".-_:" for c in host):
        raise ValueError("it names no host")
    secure = parts.scheme == "https"
    origin = Origin(secure, host, parts.port or (443 if secure else 80))
    path = quote(parts.path.rstrip("/"), _URL_MARKS)
    return BaseUrl(origin, path, quote(parts.query, _URL_MARKS))


class Proxy(NamedTuple):
    """The proxy that the environment names for an origin."""

    origin: Origin
    headers: str  # whole lines

    def tunnel_request(self, origin: Origin) -> bytes:
        return f"CONNECT {origin} HTTP/1.1\r\nHost: {origin}\r\n{self.headers}\r\n".encode()


def proxy_for(origin: Origin) -> Proxy | None:
    if origin.loopback or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    proxies = request.getproxies_environment()
    url = proxies.get("https" if origin.secure else "http") or proxies.get("all")
    if not url or bypasses_proxy(origin.host, origin.port, proxies.get("no", "")):
        return None
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    try:
        return Proxy(parse_address(url).origin, _authorization(url))
    except ValueError:
        # The cause could quote a piece of the password.
        raise ModelError(
            "connection_failed",
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must look like "
            "http://[USER:PASSWORD@]HOST:PORT; SOCKS is not supported. Correct it, or add "
            f"{origin.host} to NO_PROXY.",
        ) from None


def _authorization(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is None:
        return ""
    pair = unquote(f"{parts.username}:{parts.password or ''}")
    return f"Proxy-Authorization: Basic {b64encode(pair.encode()).decode()}\r\n"


load_authorities = functools.cache(new_tls_context)


def tls_context() -> ssl.SSLContext:
    """Return the context that all connections share. It blocks, so call it in a thread."""
    try:
        with _loading:
            return load_authorities()
    except OSError as error:
        raise ModelError("connection_failed", str(error)) from None
