"""Requests in OpenAI's Responses format. Nothing is stored with the provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.conversation import Epoch, Json
from lurus_server.models import families
from lurus_server.models.base import Options
from lurus_server.models.families import Reasoning
from lurus_server.models.formats import Format
from lurus_server.models.formats.openai_stream import ResponsesParser
from lurus_server.models.formats.transcript import Items, Transcript, data_url, member, opening
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock, ToolResultBlock, UserBlock

_MAX_CACHE_KEY_CHARS = 64


class ResponsesTranscript(Transcript):
    """A conversation for the Responses API, as a list of items."""

    def __init__(self, epoch: Epoch, provider: Provider, model: str) -> None:
        super().__init__(epoch, provider, model)
        # Unless `strict` is false, optional arguments can become mandatory.
        tools = [{"type": "function", **tool, "strict": False} for tool in epoch.tools]
        if "web_search" in provider.quirks:
            tools.append({"type": "web_search"})
        self._fixed = member("instructions", epoch.system) + member("tools", tools)
        self._items = Items()

    def add_user(self, content: list[UserBlock]) -> None:
        self._items.add({"type": "message", "role": "user", "content": _parts(content)})

    def add_assistant(self, content: list[AssistantBlock]) -> None:
        # A reasoning item needs the item after it, and an item's id needs the reasoning before it.
        while content and content[-1]["type"] == "thinking":
            content.pop()
        reasoned = any(block["type"] == "thinking" for block in content)
        for block in content:
            opaque = block.get("opaque", {})
            if block["type"] == "thinking":
                if "item" in opaque:
                    self._items.add(opaque["item"])
                continue
            item = {key: opaque[key] for key in opaque if key != "id" or reasoned}
            if block["type"] == "tool_call":
                item |= {"type": "function_call", "call_id": block["id"], "name": block["name"]}
                item["arguments"] = codec.dumps(block["input"]).decode()
            else:
                item |= {"type": "message", "role": "assistant", "content": block["text"]}
                if "phase" in block:
                    item["phase"] = block["phase"]
                if "id" in item:
                    part = {"type": "output_text", "text": block["text"], "annotations": []}
                    item |= {"status": "completed", "content": [part]}
            self._items.add(item)

    def add_result(self, result: ToolResultBlock) -> None:
        output: object = result["text"]
        if images := result.get("images"):
            output = _parts([{"type": "text", "text": result["text"]}, *images])
        self._items.add({"type": "function_call_output", "call_id": result["id"], "output": output})

    def body(self, options: Options, output_tokens: int | None, extra: Json) -> list[bytes]:
        fields: Json = {"model": self.model, "stream": True, "store": False}
        fields["max_output_tokens"] = output_tokens
        fields["prompt_cache_key"] = options.cache_key[-_MAX_CACHE_KEY_CHARS:]
        if families.gpt_efforts(self.model) != ():
            fields["include"] = ["reasoning.encrypted_content"]
        return [opening(fields, extra), self._fixed, b'"input":[', bytes(self._items.data), b"]}"]


def _parts(content: list[UserBlock]) -> list[Json]:
    return [
        {"type": "input_text", "text": block["text"]}
        if block["type"] == "text"
        else {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
        for block in content
    ]


def _reasoning(provider: Provider, model: str, options: Options, output: int | None) -> Reasoning:
    if (efforts := families.gpt_efforts(model)) is None:
        if not options.reasoning_is_chosen:
            return Reasoning({}, {})
        efforts = ("none", *families.USUAL_EFFORTS)
    effort, unmet = families.nearest_effort(options, efforts)
    if not effort:
        return Reasoning({}, unmet)
    summary = {"summary": "auto"} if options.thinking else {}
    return Reasoning({"reasoning": {"effort": effort, **summary}}, unmet)


FORMAT = Format("/responses", ResponsesTranscript, ResponsesParser, _reasoning)
