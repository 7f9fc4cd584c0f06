"""What the user's files hold about MCP servers, read without loading the MCP client."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Iterator
from typing import Any

import orjson

from lurus_server.core.conversation import Json

_SECRET_FIELDS = (
    "access_token", "refresh_token", "id_token", "client_secret", "registration_access_token",
)  # fmt: skip


def describe(config: Json) -> str:
    """Return the command line or address, with variables unexpanded."""
    if is_remote(config):
        return str(config.get("url", ""))
    args = config.get("args") or []
    words = [config.get("command", ""), *(args if isinstance(args, list) else [args])]
    return shlex.join(map(str, words))


def is_remote(config: Json) -> bool:
    return config.get("type") != "stdio" if config.get("type") else "url" in config


def tokens_in(record: str) -> Iterator[str]:
    """Yield the tokens of a stored login. Ignore a damaged one, as the MCP client does."""
    with contextlib.suppress(ValueError):
        yield from _within(orjson.loads(record))


def _within(value: Any) -> Iterator[str]:
    for name, each in value.items() if isinstance(value, dict) else ():
        if name in _SECRET_FIELDS and isinstance(each, str):
            yield each
        yield from _within(each)
