"""An http or https address, checked once so that its parts are safe in a request."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple
from urllib.parse import quote, urlsplit

_URL_MARKS = "/%:@!$&'()*+,;=?"


class Origin(NamedTuple):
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


class Address(NamedTuple):
    origin: Origin
    path: str
    query: str

    def target(self, path: str, query: str = "") -> str:
        query = "&".join(filter(None, (self.query, query)))
        return f"{self.path}{path}?{query}" if query else self.path + path


def parse_address(url: str) -> Address:
    """Parses a URL, or raises ValueError. A user name and password are left out."""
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
    return Address(origin, path, quote(parts.query, _URL_MARKS))
