"""An epoch in one format's bytes, with each message encoded once."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.conversation import Epoch, Json
from lurus_server.models.base import Options
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.core.messages import (
        AssistantBlock,
        ImageBlock,
        Message,
        ToolResultBlock,
        UserBlock,
    )

CACHED = {"cache_control": {"type": "ephemeral"}}
_CACHE_MARK = b"," + codec.dumps(CACHED)[1:-1]
_NO_IMAGE = "[An image is left out here: this model did not accept it.]"


class Transcript:
    """A conversation, encoded for a provider as it grows.

    A format supplies the three `add_` methods and `body`.
    """

    def __init__(self, epoch: Epoch, provider: Provider, model: str) -> None:
        self.provider = provider
        self.model = model
        self.call_ids: set[str] = set()
        self.has_images = False
        self.has_opaque = False
        # How many of the first messages go without what the provider has refused.
        self.no_images_before = 0
        self.no_opaque_before = 0
        self.fuller: Transcript | None = None  # what this replaced, until a request succeeds
        self._count = 0

    def add_user(self, content: list[UserBlock]) -> None:
        raise NotImplementedError

    def add_assistant(self, content: list[AssistantBlock]) -> None:
        raise NotImplementedError

    def add_result(self, result: ToolResultBlock) -> None:
        raise NotImplementedError

    def body(self, options: Options, output_tokens: int | None, extra: Json) -> list[bytes]:
        """Return the request, in pieces. `extra` is added to its fields."""
        raise NotImplementedError

    def catch_up(self, messages: list[Message]) -> None:
        for message in messages[self._count :]:
            if message["role"] == "assistant":
                self.add_assistant(self._assistant(message["content"]))
            elif message["role"] == "user":
                self.add_user(self._user(message["content"]))
            else:
                self.add_result(self._result(message["result"]))
            self._count += 1

    def _assistant(self, content: list[AssistantBlock]) -> list[AssistantBlock]:
        kept: list[AssistantBlock] = []
        for block in content:
            if self._count < self.no_opaque_before:
                block = block.copy()
                block.pop("opaque", None)
            self.has_opaque |= "opaque" in block
            if block["type"] == "tool_call":
                self.call_ids.add(block["id"])
                # A model may call any name, but providers refuse an odd one in the history.
                block = {**block, "name": re.sub(r"[^A-Za-z0-9_-]", "_", block["name"][:64])}
            if block["type"] != "thinking" or "opaque" in block:
                kept.append(block)
        return kept

    def _user(self, content: list[UserBlock]) -> list[UserBlock]:
        if self._count < self.no_images_before:
            note: UserBlock = {"type": "text", "text": _NO_IMAGE}
            return [note if block["type"] == "image" else block for block in content]
        self.has_images |= any(block["type"] == "image" for block in content)
        return content

    def _result(self, result: ToolResultBlock) -> ToolResultBlock:
        if result.get("images") and self._count < self.no_images_before:
            return {**result, "images": [], "text": f"{result['text']}\n{_NO_IMAGE}"}
        self.has_images |= bool(result.get("images"))
        return result


class Items:
    """The inside of a JSON array that only grows."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, item: object) -> None:
        if self.data:
            self.data += b","
        self.data += codec.dumps(item)


def with_cache_marks(data: bytearray, marks: list[int]) -> list[bytes]:
    """Return `data` in pieces, with a mark for Claude's cache at each offset.

    The last mark writes the cache. The one before reads what the last request wrote, which can
    lie further back than the 20 blocks that a mark searches.
    """
    pieces, start = [], 0
    with memoryview(data) as view:
        for mark in marks:
            pieces += [bytes(view[start:mark]), _CACHE_MARK]
            start = mark
        return [*pieces, bytes(view[start:])]


def member(name: str, value: object) -> bytes:
    """Encode `"name":value,`, or nothing for an empty value, which providers refuse."""
    return b'"%b":%b,' % (name.encode(), codec.dumps(value)) if value else b""


def opening(fields: Json, extra: Json) -> bytes:
    """Encode `fields` with `extra` on top, left open for more members. None removes a field."""
    present = {name: value for name, value in merged(fields, extra).items() if value is not None}
    return codec.dumps(present)[:-1] + b","


def merged(base: Json, extra: Json) -> Json:
    """Return `base` with `extra` on top, merging the objects that both have."""
    result = base | extra
    for key in base.keys() & extra.keys():
        if isinstance(base[key], dict) and isinstance(extra[key], dict):
            result[key] = merged(base[key], extra[key])
    return result


def data_url(image: ImageBlock) -> str:
    return f"data:{image['mediaType']};base64,{image['data']}"
