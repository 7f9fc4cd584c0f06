"""Ids of tool calls, which must be unique in a conversation and acceptable to every provider."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_server.core.conversation import ToolCallBlock

# Anthropic takes only these characters, and Chat Completions no more than 40 of them.
_PORTABLE = re.compile(r"[\w-]{1,40}", re.ASCII)


def new_call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


def mend_call_ids(calls: Iterable[ToolCallBlock], used: set[str]) -> None:
    """Gives a new id to each call whose own is missing, odd or in `used`, and adds all to `used`.

    Some local servers send no ids, or number the calls of every answer from zero.
    """
    for call in calls:
        if call["id"] in used or not _PORTABLE.fullmatch(call["id"]):
            call["id"] = new_call_id()
        used.add(call["id"])


def short_call_id(call_id: str) -> str:
    """Returns the nine letters and digits that stand for `call_id` at Mistral, which wants that."""
    if len(call_id) == 9 and call_id.isalnum():
        return call_id
    from hashlib import sha256

    return sha256(call_id.encode()).hexdigest()[:9]
