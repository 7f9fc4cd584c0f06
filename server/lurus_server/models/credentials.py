"""The headers that say who sends a request, and the secrets that they hold."""

from __future__ import annotations

import os
import re

from lurus_protocol.errors import LurusError
from lurus_server.models.providers import Provider
from lurus_server.secrets.values import Word, header_values

MAX_KEY_CHARS = 8192
_OUR_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SECRET_WORDS = ("auth", "key", "token", "secret", "cookie", "password", "credential")
_VARIABLE = r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}"


def checked_key(key: str, source: str) -> str:
    key = key.strip().removeprefix("\ufeff")
    if len(key) > MAX_KEY_CHARS or not re.fullmatch("[!-~]+", key):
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
    """Return the values of the variables in a provider's headers, and of headers such as `key`."""
    secrets: list[str | Word] = []
    for name, value in provider.settings.get("headers", {}).items():
        is_secret = any(word in name.lower() for word in _SECRET_WORDS)
        for variable, default in re.findall(_VARIABLE, value):
            given = os.environ.get(variable, "")
            if is_secret:
                secrets += header_values(variable, given or default)
                secrets += given.split()[-1:]  # nobody keeps a stand-in in a variable
            else:
                secrets += header_values(variable, given)
        if is_secret and "${" not in value and value.strip():
            secrets += header_values(name, value.split()[-1])  # without a scheme such as Bearer
    return secrets


def own_headers(provider: Provider) -> dict[str, str]:
    """Return the headers in the provider's settings, with their variables filled in."""

    def invalid(cause: str) -> LurusError:
        problem = f"The header {name!r} of the provider {provider.name} cannot be sent: {cause}."
        return LurusError("invalid_settings", f"{problem} Correct the user settings.")

    def substitute(found: re.Match[str]) -> str:
        if found[1] == "LURUS_API_KEY":
            raise invalid("LURUS_API_KEY serves only as the key of the provider named at start")
        value = os.environ.get(found[1], "").strip() or found[2]
        if value is None:
            raise invalid(f"the variable {found[1]} is not set")
        return value

    headers = {}
    for name, given in provider.settings.get("headers", {}).items():
        value = re.sub(_VARIABLE, substitute, given).strip()
        well_formed = re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isprintable()
        if not well_formed or name.lower() in _OUR_HEADERS:
            raise invalid("it has odd characters, or is one that lurus sets itself")
        headers[name.lower()] = value
    return headers
