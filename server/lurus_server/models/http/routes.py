"""What the environment says about reaching a server: proxies and certificate authorities."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from lurus_server.models.base import ModelError
from lurus_server.models.http.address import Origin, parse_address

if TYPE_CHECKING:
    import ssl


class Proxy(NamedTuple):
    origin: Origin
    headers: str  # whole lines


def proxy_for(origin: Origin) -> Proxy | None:
    if origin.loopback or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib import request

    proxies = request.getproxies_environment()
    url = proxies.get("https" if origin.secure else "http") or proxies.get("all")
    if not url or _exempt(origin, proxies.get("no", "")):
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


def _exempt(origin: Origin, no_proxy: str) -> bool:
    """Tells whether NO_PROXY names a host: by itself, by its domain, or by its network."""
    names = (origin.host, str(origin), f"[{origin.host}]")
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = entry.lstrip("*.")
        if entry == "*" or any(f".{name}".endswith(f".{domain}") for name in names):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(origin.host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


def _authorization(url: str) -> str:
    from base64 import b64encode

    parts = urlsplit(url)
    if parts.username is None:
        return ""
    pair = unquote(f"{parts.username}:{parts.password or ''}")
    return f"Proxy-Authorization: Basic {b64encode(pair.encode()).decode()}\r\n"


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Returns a context that trusts the environment's authorities, or else the system's.

    It blocks, so call it in a thread.
    """
    import ssl

    file = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE") or None
    folder = os.environ.get("SSL_CERT_DIR") or None
    if not file and not folder:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise ModelError(
            "connection_failed",
            f"Cannot load certificates from {file or folder}: {error.strerror or error}. "
            "SSL_CERT_FILE and REQUESTS_CA_BUNDLE must name a PEM file.",
        ) from None
