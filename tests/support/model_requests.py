"""A request that the model server received, with a view that is the same in all three formats."""

import hashlib
import json
from functools import cached_property
from typing import Any, NamedTuple

APIS = {
    "/chat/completions": "openai-chat",
    "/responses": "openai",
    "/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    "/invoke-with-response-stream": "anthropic",
}


class Part(NamedTuple):
    """One piece of a history. `position` is the index of the message or item that holds it."""

    position: int
    kind: str  # system, user, image, text, thinking, call or result
    text: str = ""
    id: Any = None  # of a call, or a signature


class Request:
    def __init__(self, path, headers, raw, connection):
        self.path = path
        self.api = next(api for end, api in APIS.items() if path.partition("?")[0].endswith(end))
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.raw = raw
        self.connection = connection  # a number, the same for requests on one connection

    def __repr__(self):
        return f"<{self.api} request {self.raw[-300:]!r}>"

    @cached_property
    def body(self):
        return json.loads(self.raw.decode())

    @property
    def history(self):
        return self.body["input" if self.api == "openai" else "messages"]

    @cached_property
    def parts(self):
        read = {"openai-chat": _chat, "openai": _responses, "anthropic": _anthropic}[self.api]
        return [Part(n, *part) for n, item in enumerate(self.history) for part in read(item)]

    def _texts(self, kind):
        return [part.text for part in self.parts if part.kind == kind]

    @property
    def system(self):
        given = self.body.get("system") or self.body.get("instructions") or ""
        return _text(given) + "".join(self._texts("system"))

    @property
    def tools(self):
        tools = self.body.get("tools", [])
        return [tool.get("function", tool).get("name") or tool["type"] for tool in tools]

    @property
    def user_texts(self):
        return self._texts("user")

    @property
    def assistant_texts(self):
        return self._texts("text")

    @property
    def tool_results(self):
        return self._texts("result")

    @property
    def images(self):
        """As base64, from user messages and tool results alike."""
        return self._texts("image")

    def digest(self, position=None):
        """Stands for all that the model reads before `position`. Cache marks do not count."""
        prefix = [self.body["model"], self.system, self.body.get("tools"), self.history[:position]]
        return hashlib.sha256(json.dumps(_unmarked(prefix)).encode()).hexdigest()[:24]

    def signature(self, thinking, position=None):
        """Thinking with a budget is bound only to its model, and other thinking to its prefix."""
        has_budget = "budget_tokens" in self.body.get("thinking", {})
        bound_to = self.body["model"] if has_budget else self.digest(position)
        return "signed-" + hashlib.sha256((bound_to + thinking).encode()).hexdigest()


def _unmarked(value):
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def _images(content):
    for block in _blocks(content):
        if block["type"] == "image":
            yield "image", block["source"]["data"]
        elif url := block.get("image_url"):
            yield "image", (url if isinstance(url, str) else url["url"]).partition(",")[2]


def _spoken(role, content):
    kind = {"assistant": "text", "developer": "system"}.get(role, role)
    yield from ((kind, block["text"]) for block in _blocks(content) if block.get("text"))
    yield from _images(content)


def _chat(message):
    if message["role"] == "tool":
        yield "result", _text(message["content"]), message["tool_call_id"]
        return
    if "reasoning_content" in message:
        yield "thinking", message["reasoning_content"]
    yield from _spoken(message["role"], message.get("content"))
    for call in message.get("tool_calls", []):
        yield "call", call["function"]["arguments"], call["id"]


def _responses(item):
    match item.get("type", "message"):
        case "message":
            yield from _spoken(item["role"], item["content"])
        case "reasoning":
            yield "thinking", _text(item["summary"]), item.get("encrypted_content")
        case "function_call":
            yield "call", item["arguments"], item["call_id"]
        case "function_call_output":
            yield "result", _text(item["output"]), item["call_id"]
            yield from _images(item["output"])


def _anthropic(message):
    for block in _blocks(message["content"]):
        match block["type"]:
            case "thinking":
                yield "thinking", block["thinking"], block["signature"]
            case "tool_use":
                yield "call", json.dumps(block["input"]), block["id"]
            case "tool_result":
                yield "result", _text(block.get("content")), block["tool_use_id"]
                yield from _images(block.get("content"))
            case _:
                yield from _spoken(message["role"], [block])
