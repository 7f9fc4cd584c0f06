"""What the environment says about reaching a server: proxies and certificate authorities."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from lurus_server.core.connections import bypasses_proxy, new_tls_context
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
    from base64 import b64encode

    parts = urlsplit(url)
    if parts.username is None:
        return ""
    pair = unquote(f"{parts.username}:{parts.password or ''}")
    return f"Proxy-Authorization: Basic {b64encode(pair.encode()).decode()}\r\n"


@functools.cache
def tls_context() -> ssl.SSLContext:
    """Returns the context that all connections share. It blocks, so call it in a thread."""
    try:
        return new_tls_context()
    except OSError as error:
        raise ModelError("connection_failed", str(error)) from None
