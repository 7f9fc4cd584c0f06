"""Host names in the one spelling that rules, questions and connections share."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from base64 import b64encode
from urllib.parse import SplitResult, unquote, urlsplit

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_MAX_CHARS = 253


def plain_host(host: str) -> str:
    """Return a name or an address in lower case, or raises ValueError."""
    host = host.removeprefix("[").removesuffix("]").removesuffix(".")
    if "%" not in host:
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(host)
            return str(getattr(address, "ipv4_mapped", None) or address)
    host = (host if host.isascii() else host.encode("idna").decode()).lower()
    # Resolvers read 0x7f.1 and 2130706433 as addresses, which no rule would recognise.
    numeric = re.fullmatch(r"\d+|0x[0-9a-f]*", host.rpartition(".")[2])
    if len(host) > _MAX_CHARS or not _NAME.fullmatch(host) or numeric:
        raise ValueError("it names no host")
    return host


def host_of(url: str) -> str | None:
    """Return the host of a URL, or None if it has none."""
    try:
        return plain_host(urlsplit(url).hostname or "")
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def basic_authorization(url: SplitResult) -> str:
    """Return the header's value for the user name and password in a URL."""
    pair = unquote(f"{url.username}:{url.password or ''}")
    return f"Basic {b64encode(pair.encode()).decode()}"
