"""A conversation in provider-neutral form, as the journal stores it and adapters receive it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock as AssistantBlock
    from lurus_server.core.messages import AssistantMessage as AssistantMessage
    from lurus_server.core.messages import FileEdit as FileEdit
    from lurus_server.core.messages import ImageBlock as ImageBlock
    from lurus_server.core.messages import Message as Message
    from lurus_server.core.messages import ShownEdit as ShownEdit
    from lurus_server.core.messages import TextBlock as TextBlock
    from lurus_server.core.messages import ThinkingBlock as ThinkingBlock
    from lurus_server.core.messages import ToolCallBlock as ToolCallBlock
    from lurus_server.core.messages import ToolMessage as ToolMessage
    from lurus_server.core.messages import ToolResultBlock as ToolResultBlock
    from lurus_server.core.messages import ToolSpec as ToolSpec
    from lurus_server.core.messages import UserBlock as UserBlock
    from lurus_server.core.messages import UserMessage as UserMessage

from lurus_protocol import codec

Json = dict[str, Any]

MCP_CALL = "McpCall"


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


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of parsed JSON in which every string, keys too, has been through `change`."""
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
