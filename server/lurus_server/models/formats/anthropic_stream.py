"""Reads a stream in Anthropic's Messages format."""

from __future__ import annotations

import json
from typing import Any

from lurus_server.models.failures import broken, stream_failure
from lurus_server.models.parsing import Draft, Parser, count, string, usage_of

_COUNTERS = (
    "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens",
)  # fmt: skip
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


class Decoder(Parser):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Draft | None] = {}  # None for a kind that we do not know
        self._counts = dict.fromkeys(_COUNTERS, 0)

    def handle(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            draft, delta = self._blocks[event["index"]], event["delta"]
            if draft and (field := _DELTA_FIELDS.get(delta["type"])):
                draft.add(delta[field])
            elif draft and delta["type"] == "signature_delta" and delta["signature"]:
                draft.opaque["signature"] = string(delta["signature"])
        elif kind == "content_block_start":
            self._blocks[event["index"]] = self._start(event["content_block"])
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self._stop(event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self.finished = True
        elif kind == "error" or event.get("error"):
            raise stream_failure(event.get("error") or event)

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
            case _:
                return None
        return draft

    def _stop(self, reason: object) -> None:
        # After a pause, as after the output limit, the model is asked to go on.
        if reason in ("max_tokens", "model_context_window_exceeded", "pause_turn"):
            self.stop = "length"
        elif reason == "refusal":
            self.stop = "refusal"
        elif reason == "schema_enforcement_failed":
            raise broken("the provider discarded it for not matching a schema")
        elif reason not in (None, "end_turn", "tool_use", "stop_sequence"):
            raise broken(f"the provider ended it with the reason {str(reason)[:80]!r}")

    def _count(self, usage: Any) -> None:
        """Updates the usage. Counts are cumulative, and null where they have not changed."""
        for name in _COUNTERS:
            if usage and usage.get(name) is not None:
                self._counts[name] = count(usage[name])
        self.usage = usage_of(*self._counts.values())
