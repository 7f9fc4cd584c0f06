"""A conversation in provider-neutral form, as the journal stores it and adapters receive it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_server.core.fingerprints import digest

if TYPE_CHECKING:
    from lurus_server.core.messages import (
        AssistantBlock,
        Message,
        ToolCallBlock,
        ToolSpec,
        UserBlock,
        UserMessage,
    )

Json = dict[str, Any]

MCP_CALL = "McpCall"
# Anthropic takes only these characters in a call's id, and Chat Completions no more than 40.
_PORTABLE_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


class Epoch:
    """A stretch of a conversation in which each request extends the previous one unchanged.

    `system` and `tools` never change and `messages` only grows, so an adapter may encode each
    message once and keep the bytes in `encoded`. One epoch is sent to one model only.
    """

    def __init__(self, system: str, tools: list[ToolSpec], messages: list[Message]) -> None:
        self.system = system
        self.tools = tools
        self.messages = messages
        self.encoded: Any = None


def text_blocks(*texts: str) -> list[UserBlock]:
    return [{"type": "text", "text": text} for text in texts if text]


def user_text(text: str) -> UserMessage:
    return {"role": "user", "content": text_blocks(text)}


def text_of(content: list[AssistantBlock] | list[UserBlock]) -> str:
    return "".join(block["text"] for block in content if block["type"] == "text")


def calls_of(content: list[AssistantBlock]) -> list[ToolCallBlock]:
    return [block for block in content if block["type"] == "tool_call"]


def first_call_only(content: list[AssistantBlock]) -> list[AssistantBlock]:
    later = calls_of(content)[1:]
    return [block for block in content if not any(block is call for call in later)]


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of parsed JSON in which every string, keys too, has been through `change`."""
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def unwrapped(call: ToolCallBlock) -> ToolCallBlock:
    """Return the call that an `McpCall` stands for, which is the one that all but the model see."""
    if call["name"] != MCP_CALL or not call["input"].keys() <= {"name", "arguments"}:
        return call
    name, arguments = call["input"].get("name"), call["input"].get("arguments") or {}
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = codec.loads(arguments)
    named = isinstance(name, str) and name.startswith("mcp__")
    if named and isinstance(arguments, dict) and not codec.too_deep(arguments):
        return {**call, "name": str(name), "input": arguments}
    return call


def mend_call_ids(calls: Iterable[ToolCallBlock], used: set[str]) -> None:
    """Give a new id to each call whose own is missing, odd or in `used`, and add all to `used`.

    Some local servers send no ids, or number the calls of every answer from zero.
    """
    for call in calls:
        if call["id"] in used or not _PORTABLE_ID.fullmatch(call["id"]):
            call["id"] = f"call_{os.urandom(12).hex()}"
        used.add(call["id"])


def short_call_id(call_id: str) -> str:
    """Return the nine letters and digits that stand for `call_id` at Mistral, which wants that."""
    if len(call_id) == 9 and call_id.isalnum():
        return call_id
    return digest(call_id.encode())[:9]
