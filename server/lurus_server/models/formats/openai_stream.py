"""Reads a stream in OpenAI's Responses format."""

from __future__ import annotations

from typing import Any

from lurus_server.models.failures import broken, stream_failure
from lurus_server.models.formats.parsing import (
    Draft,
    Kind,
    StreamParser,
    count,
    stated_cost,
    string,
    usage_of,
)

_ITEMS: dict[str, Kind] = {"message": "text", "reasoning": "thinking", "function_call": "tool_call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.function_call_arguments.delta": "tool_call",
}


class ResponsesParser(StreamParser):
    """A reader of the Responses API's events, which name their items by index or id."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[object, Draft] = {}  # by `output_index`, and by the item's id
        self._latest: dict[Kind, Draft] = {}  # for servers that give neither

    def handle(self, event: Any) -> None:
        name = event.get("type")
        if kind := _DELTAS.get(name):
            self._draft(kind, event.get("output_index"), event.get("item_id")).add(event["delta"])
        elif name in ("response.output_item.added", "response.output_item.done"):
            self._item(event["item"], event.get("output_index"), name.endswith("done"))
        elif name == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self._draft("thinking", event.get("output_index"), event.get("item_id")).add("\n\n")
        elif name == "response.output_text.annotation.added":
            self.note_source(event.get("annotation") or {})
        elif name in ("response.completed", "response.incomplete"):
            self._finish(event["response"], name.endswith("incomplete"))
        elif name == "response.failed":
            raise stream_failure(event["response"].get("error") or "the response failed")
        elif name == "error" or event.get("error"):
            raise stream_failure(event.get("error") or event)

    def _draft(self, kind: Kind, index: object, item_id: object) -> Draft:
        draft = self._open.get(index) or self._open.get(item_id) or self._latest.get(kind)
        if draft is None or draft.kind != kind:
            draft = self._latest[kind] = self.begin(kind)
        return draft

    def _item(self, item: Any, index: object, done: bool) -> None:
        if item["type"] == "web_search_call" and done:
            # Like reasoning, a search goes back unchanged, and only to this model.
            self.begin("thinking").opaque["item"] = item
            self._note_searches(item.get("action") or {})
        if not (kind := _ITEMS.get(item["type"])):
            return
        if not done:
            self._latest[kind] = draft = self.begin(kind)
            self._open |= {key: draft for key in (index, item.get("id")) if key is not None}
        else:
            draft = self._draft(kind, index, item.get("id"))
            self._latest.pop(kind, None)
        if kind == "tool_call":
            draft.id, draft.name = string(item.get("call_id") or ""), string(item.get("name") or "")
        if done:
            self._complete(draft, item)

    def _note_searches(self, action: Any) -> None:
        """Count a search, which is charged once however many queries it has, or none is told."""
        queries = action.get("queries") or [action.get("query")]
        queries = queries if isinstance(queries, list) else [queries]
        if action.get("type") == "search" or any(queries):
            self.searches += 1
        for query in filter(None, queries):
            self.note_search(query)

    def _complete(self, draft: Draft, item: Any) -> None:
        if draft.kind == "thinking":
            if item.get("encrypted_content"):
                kept = ("type", "id", "summary", "content", "encrypted_content")
                draft.opaque["item"] = {"summary": []} | {k: item[k] for k in kept if item.get(k)}
            return
        draft.opaque = {"id": string(item["id"])} if item.get("id") else {}
        if draft.kind == "text":
            draft.phase = string(item.get("phase") or "")
        parts = item.get("content") or ()
        if any(part["type"] == "refusal" for part in parts):
            self.stop = "refusal"
        if draft.empty:  # a server may send an item whole, with no deltas
            draft.add(item.get("arguments"))
            for part in parts:
                draft.add(part.get("text") or part.get("refusal"))

    def _finish(self, response: Any, incomplete: bool) -> None:
        if incomplete or response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.stop = "refusal" if reason == "content_filter" else "length"
        elif (status := response.get("status")) not in (None, "completed"):
            raise broken(f"the provider ended it with the status {str(status)[:80]!r}")
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        read = count(details.get("cached_tokens"))
        written = count(details.get("cache_write_tokens"))
        uncached = count(usage.get("input_tokens")) - read - written
        self.usage = usage_of(uncached, count(usage.get("output_tokens")), read, written)
        self.cost, self.finished = stated_cost(usage), True
