"""Reads a stream in Anthropic's Messages format."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from lurus_server.models.base import ModelError
from lurus_server.models.failures import REMEDIES, broken, stream_failure
from lurus_server.models.formats.parsing import (
    Draft,
    StreamParser,
    count,
    stated_cost,
    string,
    usage_of,
)

_COUNTERS = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens",
)  # fmt: skip
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


class AnthropicParser(StreamParser):
    """A reader of the Messages API's events, which name their blocks by index."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Draft | None] = {}  # None for a kind that we do not know
        self._searches: dict[int, tuple[Any, list[str]]] = {}  # open ones, with their input
        self._id: object = None
        self._counts = dict.fromkeys(_COUNTERS, 0)

    def handle(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._delta(event["index"], event["delta"])
        elif kind == "content_block_start":
            self._blocks[event["index"]] = self._start(block := event["content_block"])
            if block["type"] == "server_tool_use" and block.get("name") == "web_search":
                self._searches[event["index"]] = block, []
        elif kind == "content_block_stop" and event.get("index") in self._searches:
            block, pieces = self._searches.pop(event["index"])
            with contextlib.suppress(ValueError):  # cut by the output limit
                block["input"] = json.loads("".join(pieces))
            self.note_search((block.get("input") or {}).get("query"))
        elif kind == "message_start":
            self._begin_message(event["message"])
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self._stop(event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self.finished = True
        elif kind == "error" or event.get("error"):
            raise stream_failure(event.get("error") or event)

    def _begin_message(self, message: Any) -> None:
        """Begin the answer, or begin it anew: a gateway that retries may splice two streams."""
        if self._id not in (None, message.get("id")):
            if any(draft.kind == "text" and draft.text for draft in self.drafts):
                raise broken("the provider began another answer in the middle of it")
            self.drafts, self._blocks, self._searches = [], {}, {}
        self._id = message.get("id")
        self._count(message.get("usage"))
        for block in message.get("content") or ():
            self._start(block)

    def _delta(self, index: int, delta: Any) -> None:
        if not (draft := self._blocks[index]):
            return
        if index in self._searches:
            self._searches[index][1].append(string(delta["partial_json"]))
            self.size += len(delta["partial_json"])
        elif field := _DELTA_FIELDS.get(delta["type"]):
            draft.add(delta[field])
        elif delta["type"] == "signature_delta" and delta["signature"]:
            draft.opaque["signature"] = string(delta["signature"])
        elif delta["type"] == "citations_delta" and draft.kind == "text":
            draft.opaque.setdefault("citations", []).append(delta["citation"])
            self.note_source(delta["citation"])

    def _start(self, block: Any) -> Draft | None:
        match block["type"]:
            case "text":
                draft = self.begin("text")
                draft.add(block.get("text"))
            case "thinking":
                draft = self.begin("thinking")
                draft.add(block.get("thinking"))
                if block.get("signature"):
                    draft.opaque["signature"] = string(block["signature"])
            case "redacted_thinking":
                draft = self.begin("thinking")
                draft.opaque["data"] = string(block["data"])
            case "tool_use":
                draft = self.begin("tool_call")
                draft.id, draft.name = string(block.get("id") or ""), string(block["name"])
                if block.get("input"):  # a compatible server may send it whole
                    draft.add(json.dumps(block["input"]))
            case "server_tool_use" | "web_search_tool_result" if (
                block.get("name", "web_search") == "web_search" and len(block) > 1
            ):
                # Like thinking, a search goes back unchanged, and only to this model.
                draft = self.begin("thinking")
                draft.opaque["block"] = block
            case _:
                return None
        return draft

    def _stop(self, reason: object) -> None:
        if reason == "max_tokens":
            self.stop = "length"
        elif reason == "pause_turn":
            self.stop = "pause"
            # The API takes a search without its result only at the very end of a request.
            done = {None, *(_search_field(draft, "tool_use_id") for draft in self.drafts)}
            self.drafts = [draft for draft in self.drafts if _search_field(draft, "id") in done]
        elif reason == "model_context_window_exceeded":
            problem = "The answer filled the model's context window."
            raise ModelError("context_overflow", f"{problem} {REMEDIES['context_overflow']}")
        elif reason == "refusal":
            self.stop = "refusal"
        elif reason == "schema_enforcement_failed":
            raise broken("the provider discarded it for not matching a schema")
        elif reason not in (None, "end_turn", "tool_use", "stop_sequence"):
            raise broken(f"the provider ended it with the reason {str(reason)[:80]!r}")

    def _count(self, usage: Any) -> None:
        """Update the usage. Counts are cumulative, and null where they have not changed."""
        if not usage:
            return
        for name in _COUNTERS:
            if usage.get(name) is not None:
                self._counts[name] = count(usage[name])
        self.usage, self.cost = usage_of(*self._counts.values()), stated_cost(usage)
        self.searches = count((usage.get("server_tool_use") or {}).get("web_search_requests"))


def _search_field(draft: Draft, name: str) -> object:
    return draft.opaque.get("block", {}).get(name)
