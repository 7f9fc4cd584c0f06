"""Requests in the Chat Completions format, with the quirks of compatible servers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.core.conversation import Epoch, Json, calls_of, short_call_id, text_of
from lurus_server.models import families
from lurus_server.models.base import Options
from lurus_server.models.families import Reasoning
from lurus_server.models.formats import Format
from lurus_server.models.formats.openai_chat_stream import THINKING_FIELDS, ChatParser
from lurus_server.models.formats.transcript import (
    CACHED,
    Items,
    Transcript,
    data_url,
    member,
    opening,
    with_cache_marks,
)
from lurus_server.models.providers import Provider

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock, ToolCallBlock, ToolResultBlock, UserBlock

# Gemini wants a signature on each turn's first call, and takes this for one it did not make.
_FOREIGN_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class CompletionsTranscript(Transcript):
    """A conversation for Chat Completions, in the dialect of its provider."""

    def __init__(self, epoch: Epoch, provider: Provider, model: str) -> None:
        super().__init__(epoch, provider, model)
        tools: list[Json] = [{"type": "function", "function": tool} for tool in epoch.tools]
        if "web_search" in provider.quirks:
            tools.append({"type": "openrouter:web_search"})
        self._tools = member("tools", tools)
        self._messages = Items()
        self._last_role = ""
        self._open_calls = 0
        self._images: list[UserBlock] = []
        # Claude caches only up to a mark, which a gateway passes on from a part of a message.
        self._marked = "cache_marks" in provider.quirks
        self._marks: list[int] = []  # in the last message before each of the last two answers
        if epoch.system and self._marked:
            part = {"type": "text", "text": epoch.system, **CACHED}
            self._messages.add({"role": "system", "content": [part]})
        elif epoch.system:
            self._add({"role": "system", "content": epoch.system})

    def _add(self, message: Json) -> None:
        marked = self._marked and message["role"] != "assistant"
        if marked and isinstance(text := message["content"], str):
            message["content"] = [{"type": "text", "text": text if text.strip() else "(empty)"}]
        self._messages.add(message)
        if marked:
            earlier = self._marks if self._last_role == "assistant" else self._marks[:-1]
            self._marks = [*earlier[-1:], len(self._messages.data) - len("}]}")]
        self._last_role = message["role"]

    def add_user(self, content: list[UserBlock]) -> None:
        if self._last_role == "tool" and self.provider.dialect == "mistral":
            self._add({"role": "assistant", "content": "I have the results."})
        if len(content) == 1 and content[0]["type"] == "text":
            self._add({"role": "user", "content": content[0]["text"]})
        elif any(block["type"] == "image" for block in content):
            self._add({"role": "user", "content": [_part(block) for block in content]})
        else:
            self._add({"role": "user", "content": "\n\n".join(text_of([b]) for b in content)})

    def add_assistant(self, content: list[AssistantBlock]) -> None:
        message: Json = {"role": "assistant", "content": text_of(content)}
        calls = [self._call(call) for call in calls_of(content)]
        if calls:
            message["tool_calls"] = calls
            if self.provider.dialect == "gemini":
                calls[0].setdefault("extra_content", _FOREIGN_CALL)
        elif not message["content"]:
            return
        # LiteLLM turns an empty text into words of its own, and a template may need a string.
        if not message["content"] and self.provider.dialect != "local":
            message["content"] = None
        if "reasoning_content" in self.provider.quirks:
            message["reasoning_content"] = ""
        for block in content:
            if block["type"] == "thinking":
                message |= _thinking(block["text"], block["opaque"], text_of(content))
        self._open_calls = len(calls)
        self._add(message)

    def _call(self, call: ToolCallBlock) -> Json:
        function = {"name": call["name"], "arguments": codec.dumps(call["input"]).decode()}
        encoded = {"id": self._id(call["id"]), "type": "function", "function": function}
        return encoded | call.get("opaque", {})

    def _id(self, call_id: str) -> str:
        return short_call_id(call_id) if self.provider.dialect == "mistral" else call_id

    def add_result(self, result: ToolResultBlock) -> None:
        call_id = self._id(result["id"])
        self._add({"role": "tool", "tool_call_id": call_id, "content": result["text"]})
        # A tool message holds only text, and nothing may come between a turn's results.
        if images := result.get("images"):
            self._images += [{"type": "text", "text": f"From the call {call_id}:"}, *images]
        self._open_calls -= 1
        if self._images and self._open_calls <= 0:
            self.add_user(self._images)
            self._images = []

    def body(self, options: Options, output_tokens: int | None, extra: Json) -> list[bytes]:
        provider = self.provider
        fields: Json = {"model": self.model, "stream": True}
        if provider.settings.get("streamOptions", True):
            fields["stream_options"] = {"include_usage": True}
        own_field = not provider.dialect and families.gpt_version(self.model)
        usual = "max_completion_tokens" if own_field else "max_tokens"
        fields[provider.settings.get("tokenLimitField", usual)] = output_tokens
        if provider.dialect == "openrouter" and families.claude(self.model):
            fields["cache_control"] = {"type": "ephemeral"}
        if options.must_call and self._tools:
            fields |= {"tool_choice": "required", "parallel_tool_calls": False}
        if provider.dialect == "mistral":
            fields["prompt_cache_key"] = options.cache_key
        messages = with_cache_marks(self._messages.data, self._marks)
        return [opening(fields, extra), self._tools, b'"messages":[', *messages, b"]}"]


def _thinking(thought: str, opaque: Json, text: str) -> Json:
    """Return the fields that give thinking back, in the form in which it came."""
    fields: Json = {
        name: opaque[name] for name in ("thinking_blocks", "reasoning_opaque") if name in opaque
    }
    if "details" in opaque:
        fields["reasoning_details"] = opaque["details"]
    elif opaque.get("field") in THINKING_FIELDS:
        fields[opaque["field"]] = thought
    elif opaque.get("field") == "content":  # Mistral
        fields["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        fields["content"] += [{"type": "text", "text": text}] if text else []
    return fields


def _part(block: UserBlock) -> Json:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    return {"type": "image_url", "image_url": {"url": data_url(block)}}


def _reasoning(provider: Provider, model: str, options: Options, output: int | None) -> Reasoning:
    """Return the request's fields for thinking and effort.

    Servers differ too much for a default to be sent: only what the user chose is.
    """
    if not options.reasoning_is_chosen:
        return Reasoning({}, {})
    if provider.dialect == "local":
        fields: Json = {"chat_template_kwargs": {"enable_thinking": options.thinking}}
        return Reasoning(fields, {"effort": "it has no levels of effort"})
    effort, unmet = families.nearest_effort(options, _efforts(provider, model))
    if provider.dialect == "openrouter":
        fields = {"reasoning": {"effort": effort}}
    elif provider.dialect == "deepseek":
        fields = {"thinking": {"type": "enabled" if options.thinking else "disabled"}}
        fields["reasoning_effort"] = effort if options.thinking else None
    else:
        fields = {"reasoning_effort": effort} if effort else {}
    return Reasoning(fields, unmet)


def _efforts(provider: Provider, model: str) -> tuple[str, ...]:
    for start, own in _MODEL_EFFORTS.items():
        if model.startswith(start):
            return own
    if provider.dialect in _DIALECT_EFFORTS:
        return _DIALECT_EFFORTS[provider.dialect]
    if (efforts := families.gpt_efforts(model)) is not None:
        return tuple(effort for effort in efforts if effort != "max")  # which needs Responses
    always_thinks = families.gemini_thinks(model) and "gemini-2.5-flash" not in model
    return families.USUAL_EFFORTS if always_thinks else ("none", *families.USUAL_EFFORTS)


_MODEL_EFFORTS = {
    "deepseek-flash": ("none", "low", "high", "max"),
    "mistral-5": ("low", "high", "max"),
    "mistral-large-4": families.USUAL_EFFORTS,
    "mistral-large-latest": families.USUAL_EFFORTS,
    "codestral": (),
    "ministral": (),
}
_DIALECT_EFFORTS = {
    "openrouter": ("none", *families.USUAL_EFFORTS, "xhigh"),
    "deepseek": ("none", "high", "max"),
    "mistral": ("none", "high"),
}


FORMAT = Format("/chat/completions", CompletionsTranscript, ChatParser, _reasoning)
