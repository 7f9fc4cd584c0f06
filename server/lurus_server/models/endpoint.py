"""A provider's address and key, ready for requests."""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING

import trio

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.models.base import ModelError
from lurus_server.models.failures import MAX_ERROR_BYTES, Refusal, http_failure
from lurus_server.models.http.address import Address, Origin, parse_address
from lurus_server.models.http.connection import Broken
from lurus_server.models.http.pool import Pool

if TYPE_CHECKING:
    from lurus_server.models.http.connection import HttpConnection
    from lurus_server.models.providers import Provider

MAX_KEY_CHARS = 8192
_ERROR_BODY_SECONDS = 5
_OUR_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET_WORDS = ("auth", "key", "token", "secret", "cookie", "password", "credential")

Pools = dict[Origin, Pool]


class Endpoint:
    def __init__(self, provider: Provider, url: str, key: str | None, pools: Pools) -> None:
        self.address = checked_address(url)
        self._pools = pools
        self._secrets = [*filter(None, [key]), *header_secrets(provider)]
        self._headers = _headers(provider, key)

    @property
    def pool(self) -> Pool:
        origin = self.address.origin
        if origin not in self._pools:
            self._pools[origin] = Pool(origin)
        return self._pools[origin]

    async def request(self, path: str, body: list[bytes] | None, query: str = "") -> HttpConnection:
        """Sends a request, and returns a connection with a successful response to read.

        The caller releases it.
        """
        connection = await self.pool.request(self.address.target(path, query), self._headers, body)
        response = connection.response
        if response.status < 300:
            return connection
        received = bytearray()
        try:
            with trio.move_on_after(_ERROR_BODY_SECONDS), contextlib.suppress(Broken):
                while len(received) < MAX_ERROR_BYTES and (data := await connection.read()):
                    received += data
        finally:
            self.pool.release(connection)
        text = received[:MAX_ERROR_BYTES].decode(errors="replace")
        raise self.without_secrets(http_failure(response.status, response.headers, text))

    def without_secrets(self, error: ModelError) -> ModelError:
        """Removes credentials from an error, since servers quote the key that they refuse."""
        for secret in self._secrets:
            # Keyless servers get stand-ins such as "x", which are part of any message.
            if len(secret) >= 6:
                error.message = error.message.replace(secret, "[key]")
                if isinstance(error, Refusal):
                    error.detail = error.detail.replace(secret, "[key]")
        error.args = (error.message,)
        return error


def checked_address(url: str) -> Address:
    try:
        if "@" in url.partition("//")[2].partition("/")[0]:
            raise ValueError("it holds a user name or password, which belong in a key or header")
        return parse_address(url)
    except ValueError as error:
        raise LurusError(
            "usage",
            f"The provider's address is unusable: {error}. LURUS_BASE_URL and baseUrl look like "
            "https://example.com/v1.",
        ) from None


def checked_key(key: str, source: str) -> str:
    key = key.strip().removeprefix("\ufeff")
    if (
        not 0 < len(key) <= MAX_KEY_CHARS
        or not key.isascii()
        or not key.isprintable()
        or " " in key
    ):
        raise LurusError(
            "usage",
            f"{source} is no API key: a key has 1 to {MAX_KEY_CHARS} visible ASCII characters, "
            "with no space or line break. Copy it again.",
        )
    return key


def header_secrets(provider: Provider) -> list[str]:
    return [
        value.split()[-1]  # without a scheme such as Bearer
        for name, value in provider.settings.get("headers", {}).items()
        if value.strip() and any(word in name.lower() for word in _SECRET_WORDS)
    ]


def _headers(provider: Provider, key: str | None) -> str:
    headers = {
        "user-agent": f"lurus/{VERSION}",
        "content-type": "application/json",
        "accept-encoding": "identity",
    }
    if key:
        headers["authorization"] = f"Bearer {key}"
    if provider.api == "anthropic":  # whose SDK has moved on from x-api-key, unlike some servers
        headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    for name, value in provider.settings.get("headers", {}).items():
        well_formed = re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.strip().isprintable()
        if not well_formed or name.lower() in _OUR_HEADERS:
            raise LurusError(
                "invalid_settings",
                f"The header {name!r} of the provider {provider.name} cannot be sent: it has odd "
                "characters, or is one that lurus sets itself. Correct the user settings.",
            )
        headers[name.lower()] = value.strip()
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items())
