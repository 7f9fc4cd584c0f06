"""Reads a Chat Completions stream, leniently: compatible servers each bend the format."""

from __future__ import annotations

import enum
import json
from typing import Any

from lurus_server.models.failures import broken, stream_failure
from lurus_server.models.formats.parsing import (
    Draft,
    StreamParser,
    count,
    stated_cost,
    string,
    usage_of,
)

THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Together says `eos`, TGI `eos_token` and `stop_sequence`; proxies pass on Anthropic's words.
_NORMAL_ENDS = (
    "stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn",
    "tool_use",
)  # fmt: skip
# As DeepSeek, Kimi and Mistral call them.
_CACHED = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
_OLLAMA = (
    "This server is Ollama, which at this address cuts a long prompt without an error. Let lurus "
    'reach its /api paths, and leave "api" out of the provider\'s settings, so that lurus sets the '
    "context window itself."
)
_OPEN, _CLOSE = "<think>", "</think>"


class _TagPlace(enum.Enum):
    """Where the text has got to. Some servers begin it with their thinking, in a <think> element.

    The text goes from START to PLAIN, either directly or through IN_TAG and AFTER_TAG.
    """

    START = enum.auto()  # held back while it could still become the opening tag
    IN_TAG = enum.auto()  # thinking, of which a possible start of the closing tag is held back
    AFTER_TAG = enum.auto()  # line breaks are dropped
    PLAIN = enum.auto()


class ChatParser(StreamParser):
    """A reader of chunks, which make one text, one thinking block and any number of calls."""

    def __init__(self) -> None:
        super().__init__()
        self._thinking, self._text = self.begin("thinking"), self.begin("text")
        self._calls: dict[object, Draft] = {}  # by index
        self._braces: dict[Draft, _Braces] = {}
        self._details: list[dict[str, Any]] = []
        self._detail_texts: dict[str, list[str]] = {}  # the pieces of the last detail, by key
        self._signed: list[dict[str, Any]] = []
        self._unsigned: list[str] = []  # the pieces of the thinking block that is arriving
        self._stopped = False
        self._place = _TagPlace.START
        self._held = ""

    def handle(self, event: Any) -> None:
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                content = delta.get("content")
                if self._place is _TagPlace.PLAIN and type(content) is str and len(delta) == 1:
                    self._text.fresh.append(content)
                else:
                    self._delta(delta)
            if choice.get("finish_reason"):
                self._finish(choice, event)
                if event.get("system_fingerprint") == "fp_ollama":
                    self.notices.append(("may_truncate", _OLLAMA))
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._count(usage)
        # OpenRouter may follow the output limit with an error that only says so again.
        if event.get("error") and self.stop != "length":
            raise stream_failure(event["error"])

    def handle_done(self) -> None:
        self.finished = True

    def handle_end(self) -> None:
        self.finished = self._stopped

    def release(self) -> None:
        (self._thinking if self._place is _TagPlace.IN_TAG else self._text).add(self._held)
        self._held = ""
        self._join_detail()

    def _finish(self, choice: Any, event: Any) -> None:
        reason = string(choice["finish_reason"]).lower()
        if reason in ("error", "insufficient_system_resource"):
            error = event.get("error") or choice.get("error")
            raise stream_failure(error) if error else broken("the provider gave up")
        if reason in ("length", "model_length", "max_tokens"):
            self.stop = "length"
        elif reason == "content_filter":
            self.stop = "refusal"
        elif reason not in _NORMAL_ENDS:
            raise broken(f"the provider ended it with the reason {reason[:80]!r}")
        if choice.get("usage"):
            self._count(choice["usage"])
        self._stopped = True

    def _delta(self, delta: Any) -> None:
        for field in THINKING_FIELDS:
            if delta.get(field):
                self._thinking.add(delta[field])
                self._thinking.opaque.setdefault("field", field)
                break
        self._attached(delta)
        if content := delta.get("content"):
            self._content(content)
        if delta.get("refusal"):
            self._text.add(delta["refusal"])
            self.stop = "refusal"
        for call in delta.get("tool_calls") or ():
            self._call(call)

    def _attached(self, delta: Any) -> None:
        """Collect what gateways add to the format: signatures, and the sources of a search."""
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        for block in delta.get("thinking_blocks") or ():
            self._thinking_block(block)
        if delta.get("reasoning_opaque"):  # GitHub Copilot
            self._thinking.opaque["reasoning_opaque"] = string(delta["reasoning_opaque"])
        for annotation in delta.get("annotations") or ():
            self.note_source(annotation.get("url_citation") or {})

    def _thinking_block(self, block: Any) -> None:
        """Collect LiteLLM's signed thinking. Some versions repeat the text with the signature."""
        text = string(block.get("thinking") or "")
        if block.get("data"):
            self._signed.append({"type": "redacted_thinking", "data": string(block["data"])})
        elif block.get("signature"):
            before, self._unsigned = "".join(self._unsigned), []
            whole = text if text == before else before + text
            signature = string(block["signature"])
            self._signed.append({"type": "thinking", "thinking": whole, "signature": signature})
        else:
            self._unsigned.append(text)
        if self._signed:
            self._thinking.opaque["thinking_blocks"] = self._signed

    def _content(self, content: Any) -> None:
        if isinstance(content, list):  # Mistral's parts
            for part in content:
                self._text.add(part.get("text"))
                for thought in part.get("thinking") or ():
                    self._thinking.add(thought.get("text"))
                    self._thinking.opaque["field"] = "content"
        elif self._place is _TagPlace.PLAIN:
            self._text.add(content)
        elif self._place is _TagPlace.AFTER_TAG:
            self._text.add(content.lstrip("\n"))
            if not self._text.empty:
                self._place = _TagPlace.PLAIN
        else:
            self._held += content
            self._sort_held()

    def _sort_held(self) -> None:
        if self._place is _TagPlace.START:
            start = self._held.removeprefix("\n")
            if not start.startswith(_OPEN):
                if not _OPEN.startswith(start):
                    self._place = _TagPlace.PLAIN
                    self.release()
                return
            self._place, self._held = _TagPlace.IN_TAG, start.removeprefix(_OPEN)
        thought, closed, rest = self._held.partition(_CLOSE)
        if closed:
            self._place, self._held = _TagPlace.AFTER_TAG, ""
            self._content(rest)
        else:
            cut = thought.rfind("<")
            cut = cut if cut >= 0 and _CLOSE.startswith(thought[cut:]) else len(thought)
            thought, self._held = thought[:cut], thought[cut:]
        self._thinking.add(thought)

    def _detail(self, detail: Any) -> None:
        """Collect OpenRouter's signed reasoning, which comes in pieces and goes back whole."""
        self._thinking.opaque["details"] = self._details
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not last or not same or "data" in detail:
            self._join_detail()
            self._details.append(last := dict(detail))
        for key, value in detail.items():
            if value and key in ("text", "summary", "data"):
                self._detail_texts.setdefault(key, []).append(string(value))
                self.size += len(value)
            elif value:
                last[key] = value

    def _join_detail(self) -> None:
        for key, pieces in self._detail_texts.items():
            self._details[-1][key] = "".join(pieces)
        self._detail_texts.clear()

    def _call(self, call: Any) -> None:
        function, index = call.get("function") or {}, call.get("index")
        call_id, name = string(call.get("id") or ""), string(function.get("name") or "")
        draft = self._calls.get(index)
        if index is None and self.drafts[-1].kind == "tool_call":
            draft = self.drafts[-1]
        if draft is None or self._starts_another(draft, call_id, name):
            draft = self._calls[index] = self.begin("tool_call")
            self._braces[draft] = _Braces()
        draft.id, draft.name = draft.id or call_id, draft.name or name
        arguments = function.get("arguments")
        fragment = json.dumps(arguments) if isinstance(arguments, dict | list) else arguments
        draft.add(fragment)
        self._braces[draft].unread.append(fragment or "")
        for field in ("extra_content", "provider_specific_fields"):  # Gemini's own, and LiteLLM's
            if call.get(field):
                draft.opaque[field] = call[field]

    def _starts_another(self, draft: Draft, call_id: str, name: str) -> bool:
        """Tell whether a fragment begins a new call.

        An index can be reused. Without an id, only a name after whole arguments shows that.
        """
        if call_id:
            return bool(draft.id) and call_id != draft.id
        if not name or not draft.name:
            return False
        return name != draft.name or self._braces[draft].closed()

    def _count(self, usage: Any) -> None:
        given, output = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
        details = usage.get("prompt_tokens_details") or {}
        read = count(details.get("cached_tokens")) or max(count(usage.get(n)) for n in _CACHED)
        written = count(details.get("cache_write_tokens") or details.get("cache_creation_tokens"))
        self.cost = stated_cost(usage)
        # Some servers count reasoning in the total alone.
        output = max(output, count(usage.get("total_tokens")) - given)
        self.usage = usage_of(given - read - written, output, read, written)


class _Braces:
    """The nesting of a call's arguments, which would take quadratic time to parse anew."""

    def __init__(self) -> None:
        self.unread: list[str] = []
        self._depth = 0
        self._closed = self._in_string = self._escaped = False

    def closed(self) -> bool:
        """Tell whether the outermost object has ended."""
        for char in "".join(self.unread):
            if self._escaped:
                self._escaped = False
            elif self._in_string:
                self._in_string, self._escaped = char != '"', char == "\\"
            elif char == '"':
                self._in_string = True
            elif char in "{}":
                self._depth += 1 if char == "{" else -1
                self._closed = self._depth == 0
        self.unread.clear()
        return self._closed
