"""Finds the secrets in stored logins, which every session masks as it does keys."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:
    from collections.abc import Iterator

_SECRET_FIELDS = (
    "access_token", "refresh_token", "id_token", "client_secret", "registration_access_token",
)  # fmt: skip


def tokens_in(record: str) -> Iterator[str]:
    """Yield the tokens of a record. The MCP client ignores a damaged one, and so does this."""
    with contextlib.suppress(ValueError):
        yield from _within(orjson.loads(record))


def _within(value: Any) -> Iterator[str]:
    for name, each in value.items() if isinstance(value, dict) else ():
        if name in _SECRET_FIELDS and isinstance(each, str):
            yield each
        yield from _within(each)
