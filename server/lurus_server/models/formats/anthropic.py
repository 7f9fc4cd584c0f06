"""Requests in Anthropic's Messages format."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.conversation import Epoch, Json
from lurus_server.models import families
from lurus_server.models.base import Options
from lurus_server.models.families import Reasoning
from lurus_server.models.formats import Format
from lurus_server.models.formats.anthropic_stream import AnthropicParser
from lurus_server.models.formats.transcript import (
    CACHED,
    Transcript,
    member,
    opening,
    with_cache_marks,
)
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock, ToolResultBlock, UserBlock

# After ten searches the API would pause the answer.
_WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
_MIN_BUDGET = 1024
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_000, "max": 64_000}


class AnthropicTranscript(Transcript):
    """A conversation for the Messages API.

    Neighbours of one role share a message, since results must all open the same one.
    """

    def __init__(self, epoch: Epoch, provider: Provider, model: str) -> None:
        super().__init__(epoch, provider, model)
        # Otherwise Anthropic holds back each argument until it is whole: a long one is a stall.
        own = provider.name == "anthropic" and families.claude(model)
        tools: list[Json] = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]}
            | ({"eager_input_streaming": True} if own else {})
            for t in epoch.tools
        ]
        self._has_tools = bool(tools)  # or else some servers refuse past calls; those become text
        if "web_search" in provider.quirks:
            tools.append(_WEB_SEARCH)
        system = [{"type": "text", "text": epoch.system, **CACHED}] if epoch.system else []
        self._fixed = member("tools", tools) + member("system", system)
        self._data = bytearray()  # the messages, with the last one left open
        self._role = ""
        self._marks: list[int] = []  # inside the last block of each of the last two user messages

    def _add(self, role: str, block: Json) -> None:
        if role == self._role:
            self._data += b","
        else:
            self._data += b']},{"role":"' if self._role else b'{"role":"'
            self._data += role.encode() + b'","content":['
            self._role = role
            if role == "user":
                self._marks = [*self._marks[-1:], 0]
        self._data += codec.dumps(block)
        if role == "user":
            self._marks[-1] = len(self._data) - 1

    def add_user(self, content: list[UserBlock]) -> None:
        for block in _parts(content) or [{"type": "text", "text": "(empty)"}]:
            self._add("user", block)

    def add_assistant(self, content: list[AssistantBlock]) -> None:
        blocks = [encoded for block in content if (encoded := self._block(block))]
        # A message may not end in thinking, as one that ran into the output limit does.
        while blocks and "thinking" in blocks[-1]["type"]:
            blocks.pop()
        if blocks and not self._role:
            self._add("user", {"type": "text", "text": "(The conversation so far.)"})
        for block in blocks:
            self._add("assistant", block)

    def _block(self, block: AssistantBlock) -> Json | None:
        if block["type"] == "text":
            text: Json = {"type": "text", "text": block["text"], **block.get("opaque", {})}
            return text if block["text"].strip() else None
        if block["type"] == "thinking":
            return self._thinking(block["text"], block["opaque"])
        if self._has_tools:
            call = {"type": "tool_use", "id": block["id"], "name": block["name"]}
            return {**call, "input": block["input"]}
        arguments = codec.dumps(block["input"]).decode()
        return {"type": "text", "text": f"[Call {block['id']}: {block['name']} {arguments}]"}

    def _thinking(self, text: str, opaque: Json) -> Json | None:
        if "block" in opaque:  # of a search, which the API takes only while it has the tool
            return opaque["block"] if "web_search" in self.provider.quirks else None
        if "data" in opaque:
            return {"type": "redacted_thinking", "data": opaque["data"]}
        if signature := opaque.get("signature"):
            return {"type": "thinking", "thinking": text, "signature": signature}
        return None

    def add_result(self, result: ToolResultBlock) -> None:
        text, images = result["text"], result.get("images", [])
        if not self._has_tools:
            text = f"[Result of {result['id']}]\n{text}"
            self.add_user([{"type": "text", "text": text}, *images])
            return
        block: Json = {"type": "tool_result", "tool_use_id": result["id"]}
        failed = result["status"] != "success"
        if images:
            if failed:  # and a result that is marked as an error may hold only text
                text = f"[The call ended with the status {result['status']}.]\n{text}"
                failed = False
            block["content"] = _parts([{"type": "text", "text": text}, *images])
        elif text.strip() or failed:
            block["content"] = text if text.strip() else result["status"]
        self._add("user", block | ({"is_error": True} if failed else {}))

    def body(self, options: Options, output_tokens: int | None, extra: Json) -> list[bytes]:
        fields = {"model": self.model, "stream": True, "max_tokens": output_tokens}
        pieces = [opening(fields, extra), self._fixed, b'"messages":[']
        return [*pieces, *with_cache_marks(self._data, self._marks), b"]}]}"]


def _parts(content: list[UserBlock]) -> list[Json]:
    parts: list[Json] = []
    for block in content:
        if block["type"] == "image":
            source = {"type": "base64", "media_type": block["mediaType"], "data": block["data"]}
            parts.append({"type": "image", "source": source})
        elif block["text"].strip():
            parts.append({"type": "text", "text": block["text"]})
    return parts


def _reasoning(provider: Provider, model: str, options: Options, output: int | None) -> Reasoning:
    family = families.claude(model)
    if family and family.version >= (4, 6):
        return _adaptive(family, options)
    if family and family.version < (3, 7):
        return Reasoning({}, families.nearest_effort(options, ())[1])
    if not family and not options.reasoning_is_chosen:
        return Reasoning({}, {})
    if not options.thinking:
        unmet = {"effort": "it has no levels of effort while thinking is off"}
        return Reasoning({"thinking": {"type": "disabled"}}, unmet)
    budget = min(_BUDGETS[options.effort], (output or 0) * 3 // 4)
    if budget < _MIN_BUDGET:
        cause = "its output limit leaves no room to think"
        return Reasoning({}, {"thinkingMode": cause, "effort": cause})
    return Reasoning({"thinking": {"type": "enabled", "budget_tokens": budget}}, {})


def _adaptive(family: families.Claude, options: Options) -> Reasoning:
    thinking: Json = {"type": "adaptive", "display": "summarized"}
    effort, unmet = options.effort, {}
    if not options.thinking:
        always_from = {"fable": (0, 0), "mythos": (0, 0), "opus": (5, 5)}.get(family.line, (5, 6))
        if family.version >= always_from:
            unmet["thinkingMode"] = "thinking cannot be turned off; a lower effort shortens it"
        else:
            between = family == ("sonnet", (5, 5))
            thinking = {"type": "between_tools" if between else "disabled"}
            if effort == "max" and family.version >= (5, 0):
                effort, unmet["effort"] = "high", "without thinking it runs at high effort at most"
    return Reasoning({"thinking": thinking, "output_config": {"effort": effort}}, unmet)


FORMAT = Format("/messages", AnthropicTranscript, AnthropicParser, _reasoning)
