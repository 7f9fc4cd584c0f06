"""A provider's address and key, ready for requests."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING

import trio

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.models.base import ModelError
from lurus_server.models.failures import MAX_ERROR_BYTES, REMEDIES, Refusal, http_failure
from lurus_server.models.http.address import Address, Origin, parse_address
from lurus_server.models.http.connection import Broken
from lurus_server.models.http.pool import Pool
from lurus_server.secrets.values import Word, header_values

if TYPE_CHECKING:
    from lurus_server.models.company.tokens import TokenSource
    from lurus_server.models.http.connection import HttpConnection
    from lurus_server.models.providers import Provider

MAX_KEY_CHARS = 8192
_ERROR_BODY_SECONDS = 5
_OUR_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET_WORDS = ("auth", "key", "token", "secret", "cookie", "password", "credential")
_VARIABLE = r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}"

Pools = dict[Origin, Pool]


class Endpoint:
    def __init__(
        self, provider: Provider, url: str, key: str | TokenSource | None, pools: Pools
    ) -> None:
        self.address = checked_address(url)
        self._provider, self._pools = provider, pools
        fixed = key if isinstance(key, str) else None
        self._tokens = None if isinstance(key, str) else key
        self._secrets = [
            *filter(None, [fixed]),
            *(each.text if isinstance(each, Word) else each for each in header_secrets(provider)),
        ]
        self._own_headers = _own_headers(provider)
        self._headers = self._lines(key_headers(provider, fixed) if fixed else {})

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
        target = self.address.target(path, query)
        if not (tokens := self._tokens):
            return await self._send(target, self._headers, body)
        origin = self.address.origin
        url = f"{'https' if origin.secure else 'http'}://{origin.host_header}{target}"
        token, renewed = await tokens.get(), False
        while True:
            headers = self._lines(await tokens.headers(self._provider, token, url, body))
            try:
                return await self._send(target, headers, body)
            except ModelError as error:
                if error.code != "auth_failed":
                    raise
                error.message = error.message.replace(REMEDIES[error.code], tokens.remedy)
                # It may have expired early, or been revoked.
                if renewed or (fresh := await tokens.get(refused=token)) == token:
                    raise self.without_secrets(error) from None
                token, renewed = fresh, True

    def _lines(self, credentials: dict[str, str]) -> str:
        headers = {
            "user-agent": f"lurus/{VERSION}",
            "content-type": "application/json",
            "accept-encoding": "identity",
        }
        if self._provider.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        headers |= credentials | self._own_headers
        return "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    async def _send(self, target: str, headers: str, body: list[bytes] | None) -> HttpConnection:
        connection = await self.pool.request(target, headers, body)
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
        for secret in (*self._secrets, *(self._tokens.secrets if self._tokens else ())):
            # Keyless servers get stand-ins such as "x", which are part of any message.
            if len(secret) >= 6:
                error.message = error.message.replace(secret, "[key]")
                if isinstance(error, Refusal):
                    error.detail = error.detail.replace(secret, "[key]")
                    error.advice = error.advice.replace(secret, "[key]")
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


def key_headers(provider: Provider, key: str) -> dict[str, str]:
    bearer = {"authorization": f"Bearer {key}"}
    # Anthropic's SDK has moved on from x-api-key, unlike some servers.
    anthropic = {"x-api-key": key} if provider.api == "anthropic" else {}
    if provider.cloud == "azure":
        return {"api-key": key} | anthropic
    return bearer if provider.cloud else bearer | anthropic


def header_secrets(provider: Provider) -> list[str | Word]:
    """Returns the values of the variables in a provider's headers, and of headers such as `key`."""
    secrets: list[str | Word] = []
    for name, value in provider.settings.get("headers", {}).items():
        is_secret = any(word in name.lower() for word in _SECRET_WORDS)
        for variable, default in re.findall(_VARIABLE, value):
            given = os.environ.get(variable, "")
            secrets += header_values(variable, given or default * is_secret)
            secrets += given.split()[-1:] * is_secret  # nobody keeps a stand-in in a variable
        if is_secret and "${" not in value and value.strip():
            secrets += header_values(name, value.split()[-1])  # without a scheme such as Bearer
    return secrets


def _own_headers(provider: Provider) -> dict[str, str]:
    def invalid(cause: str) -> LurusError:
        problem = f"The header {name!r} of the provider {provider.name} cannot be sent: {cause}."
        return LurusError("invalid_settings", f"{problem} Correct the user settings.")

    def substitute(found: re.Match[str]) -> str:
        if found[1] == "LURUS_API_KEY":
            raise invalid("LURUS_API_KEY serves only as the key of the provider named at start")
        if not (value := os.environ.get(found[1], "").strip() or found[2]) and found[2] is None:
            raise invalid(f"the variable {found[1]} is not set")
        return value

    headers = {}
    for name, given in provider.settings.get("headers", {}).items():
        value = (re.sub(_VARIABLE, substitute, given) if "${" in given else given).strip()
        well_formed = re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isprintable()
        if not well_formed or name.lower() in _OUR_HEADERS:
            raise invalid("it has odd characters, or is one that lurus sets itself")
        headers[name.lower()] = value
    return headers
