"""A conversation in provider-neutral form, as the journal stores it and adapters receive it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from lurus_protocol import codec

Json = dict[str, Any]

MCP_CALL = "McpCall"


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str
    # `opaque` is a provider's own data, echoed unchanged within an epoch and dropped after it.
    opaque: NotRequired[Json]


class ImageBlock(TypedDict):
    type: Literal["image"]
    mediaType: str
    data: str  # base64


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    text: str
    opaque: NotRequired[Json]


class ToolCallBlock(TypedDict):
    type: Literal["tool_call"]
    id: str
    name: str
    input: Json
    malformed: NotRequired[str]  # why the arguments were no JSON object; `input` is then empty
    opaque: NotRequired[Json]


class ToolResultBlock(TypedDict):
    type: Literal["tool_result"]
    id: str
    status: Literal["success", "error", "denied", "cancelled"]
    text: str
    images: NotRequired[list[ImageBlock]]
    # For clients; no model is sent these.
    durationMs: NotRequired[int]
    exitCode: NotRequired[int]


UserBlock = TextBlock | ImageBlock
AssistantBlock = TextBlock | ThinkingBlock | ToolCallBlock


class UserMessage(TypedDict):
    role: Literal["user"]
    content: list[UserBlock]


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: list[AssistantBlock]


class ToolMessage(TypedDict):
    """One result. An assistant message is followed by one for each of its calls, in any order."""

    role: Literal["tool"]
    result: ToolResultBlock


# User messages may follow each other, and may follow a tool message.
Message = UserMessage | AssistantMessage | ToolMessage


class FileEdit(TypedDict):
    path: str
    diff: str


class ShownEdit(TypedDict):
    """What clients are shown of a changed file. The model never sees it."""

    path: str
    diff: str
    edits: NotRequired[list[FileEdit]]  # if there are several; `diff` is then all of theirs


class ToolSpec(TypedDict):
    name: str
    description: str
    parameters: Json  # JSON Schema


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
