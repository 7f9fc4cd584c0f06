"""Builds the events of one prompt, request or session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.core.conversation import unwrapped
from lurus_server.core.text import one_line

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.common import McpState
    from lurus_protocol.events import (
        Address,
        Outcome,
        Todo,
        ToolUseEnd,
        Voice,
    )
    from lurus_protocol.results import Acknowledged, Receipt
    from lurus_server.core.client import Sink
    from lurus_server.core.conversation import ShownEdit, ToolCallBlock, ToolResultBlock

# Fits in a line even if every character needs a six-byte escape.
FRAGMENT_CHARS = 8000


class Reporter:
    """Sends events that all carry one address."""

    def __init__(self, sink: Sink, address: Address) -> None:
        self._sink = sink
        self.address = address
        self.emit = sink.emit
        self.drained = sink.drained

    def of_subagent(self, tool_use_id: str) -> Reporter:
        return Reporter(self._sink, {**self.address, "parentToolUseId": tool_use_id})

    def assistant(self, channel: Voice, text: str) -> None:
        for fragment in _fragments(text):
            self.emit({"type": "assistant", "subtype": channel, **self.address, "text": fragment})

    def notice(self, code: str, message: str) -> None:
        self.emit(
            {
                "type": "system",
                "subtype": "notice",
                **self.address,
                "code": code,
                "message": message,
            }
        )

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self.emit(
            {
                "type": "system",
                "subtype": "progress",
                **self.address,
                "label": label,
                "completed": completed,
                "total": total,
            }
        )

    def mcp_status(self, server: str, state: McpState, message: str, needs_login: bool) -> None:
        self.emit(
            {
                "type": "system",
                "subtype": "mcp_status",
                **self.address,
                "server": one_line(server),
                "state": state,
                "message": message,
                "needsLogin": needs_login,
            }
        )

    def compacted(self, before: int, after: int) -> None:
        self.emit(
            {
                "type": "system",
                "subtype": "compacted",
                **self.address,
                "tokensBefore": before,
                "tokensAfter": after,
            }
        )

    def todos(self, todos: list[Todo]) -> None:
        self.emit({"type": "system", "subtype": "todos", **self.address, "todos": todos})

    def accepted(self, number: int, title: str | None = None) -> None:
        event: Any = {"type": "accepted", **self.address, "promptNumber": number}
        if title:
            event["title"] = title
        self.emit(event)

    def user_message(
        self,
        number: int,
        text: str,
        *,
        steer: bool,
        **more: object,
    ) -> None:
        event: Any = {
            "type": "user_message",
            **self.address,
            "promptNumber": number,
            "text": text,
            "steer": steer,
        }
        self.emit(event | more)

    def tool_begin(self, call: ToolCallBlock) -> None:
        call = unwrapped(call)
        id_, name = call["id"], one_line(call["name"])
        self.emit({"type": "tool_use_begin", **self.address, "toolUseId": id_, "name": name})
        self.emit({"type": "tool_input", **self.address, "toolUseId": id_, "input": call["input"]})

    async def tool_output(self, id_: str, text: str) -> None:
        for fragment in _fragments(text):
            self.emit({"type": "tool_output", **self.address, "toolUseId": id_, "text": fragment})
        await self.drained()

    def tool_end(self, result: ToolResultBlock, edit: ShownEdit | None = None) -> None:
        event: ToolUseEnd = {
            "type": "tool_use_end",
            **self.address,  # type: ignore[typeddict-item]
            "toolUseId": result["id"],
            "status": result["status"],
            "output": result["text"],
        }
        for key in ("durationMs", "exitCode"):
            if key in result:
                event[key] = result[key]
        if edit:
            event["path"], event["diff"] = edit["path"], edit["diff"]
            if "edits" in edit:
                event["edits"] = edit["edits"]
        self.emit(event)

    def refused(self, error: LurusError | None) -> None:
        """End a prompt that never ran. Without an error, it counts as cancelled."""
        self.done(empty_outcome(error))

    def done(self, outcome: Outcome) -> None:
        if outcome["error"]:
            self.emit({"type": "error", **self.address, **outcome["error"]})
        self.emit({"type": "done", **self.address, **outcome})


def _fragments(text: str) -> list[str]:
    return [text[start : start + FRAGMENT_CHARS] for start in range(0, len(text), FRAGMENT_CHARS)]


def acknowledged(request: Mapping[str, Any]) -> Acknowledged:
    """Return the result of a request that has nothing to report but its success."""
    return {**receipt(request), "request": request["type"]}


def receipt(request: Mapping[str, Any]) -> Receipt:
    """Return the fields with which every result begins."""
    return {"type": "result", "id": request["id"]}
