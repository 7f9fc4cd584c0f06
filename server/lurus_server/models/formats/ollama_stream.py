"""Reads a stream in Ollama's own format, which is one JSON object a line."""

from __future__ import annotations

import json
from typing import Any

from lurus_server.models.failures import broken, stream_failure
from lurus_server.models.formats.parsing import StreamParser, count, string, usage_of


class OllamaParser(StreamParser):
    """A reader of Ollama's lines, in which each call comes whole."""

    bare_json = True

    def __init__(self) -> None:
        super().__init__()
        self._thinking, self._text = self.begin("thinking"), self.begin("text")

    def read(self, data: bytes) -> None:
        for line in self.frames((data or b"\n").replace(b"\n", b"\n\n")):
            if line.strip() and not self.finished:
                self.handle(json.loads(line))

    def handle(self, event: Any) -> None:
        if event.get("error"):
            raise stream_failure(event["error"])
        message = event.get("message") or {}
        if message.get("thinking"):
            self._thinking.add(message["thinking"])
            self._thinking.opaque["field"] = "thinking"
        self._text.add(message.get("content"))
        for call in message.get("tool_calls") or ():
            draft, function = self.begin("tool_call"), call["function"]
            draft.id, draft.name = string(call.get("id") or ""), string(function["name"])
            draft.add(json.dumps(function.get("arguments") or {}))
        if event.get("done"):
            if (reason := event.get("done_reason")) not in ("stop", "length"):
                raise broken(f"Ollama ended it with the reason {str(reason)[:80]!r}")
            self.stop = "length" if reason == "length" else "end"
            given, output = count(event.get("prompt_eval_count")), count(event.get("eval_count"))
            self.usage, self.finished = usage_of(given, output, 0, 0), True
