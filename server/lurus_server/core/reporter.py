"""Builds the events of one prompt, request or session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.core.file_changes import file_change
from lurus_server.core.text import one_line

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, McpState
    from lurus_protocol.events import Address, CallDescription, Outcome, Todo, Voice
    from lurus_server.core.client import Sink
    from lurus_server.core.messages import ShownEdit, ToolCallBlock, ToolResultBlock

# Fits in a line even if every character needs a six-byte escape.
FRAGMENT_CHARS = 8000


class Reporter:
    """The sender of events that all carry one address."""

    def __init__(self, sink: Sink, address: Address) -> None:
        self._sink = sink
        self.address = address
        self.emit = sink.emit
        self.drained = sink.drained

    def of_subagent(self, tool_use_id: str) -> Reporter:
        return Reporter(self._sink, {**self.address, "parentToolUseId": tool_use_id})

    def send(self, type_: str, /, **fields: Any) -> None:
        """Send an event, with the fields that `lurus_protocol.events` gives its type."""
        event: Any = {"type": type_, **self.address, **fields}
        self.emit(event)

    def system(self, subtype: str, /, **fields: Any) -> None:
        event: Any = {"type": "system", "subtype": subtype, **self.address, **fields}
        self.emit(event)

    def assistant(self, channel: Voice, text: str) -> None:
        for fragment in _fragments(text):
            self.emit({"type": "assistant", "subtype": channel, **self.address, "text": fragment})

    def notice(self, code: str, message: str) -> None:
        self.system("notice", code=code, message=message)

    def progress(self, label: str, completed: int, total: int | None) -> None:
        self.system("progress", label=label, completed=completed, total=total)

    def mcp_status(self, server: str, state: McpState, message: str, needs_login: bool) -> None:
        name = one_line(server)
        self.system("mcp_status", server=name, state=state, message=message, needsLogin=needs_login)

    def compacted(self, before: int, after: int) -> None:
        self.system("compacted", tokensBefore=before, tokensAfter=after)

    def todos(self, todos: list[Todo]) -> None:
        self.system("todos", todos=todos)

    def accepted(self, number: int, **more: object) -> None:
        self.send("accepted", promptNumber=number, **more)

    def user_message(self, number: int, text: str, *, steer: bool, **more: object) -> None:
        self.send("user_message", promptNumber=number, text=text, steer=steer, **more)

    def tool_begin(self, call: ToolCallBlock, description: CallDescription) -> None:
        self.send("tool_use_begin", toolUseId=call["id"], name=one_line(call["name"]))
        self.send("tool_input", toolUseId=call["id"], input=call["input"], **description)

    async def tool_output(self, id_: str, text: str) -> None:
        for fragment in _fragments(text):
            self.send("tool_output", toolUseId=id_, text=fragment)
        await self.drained()

    def tool_end(self, result: ToolResultBlock, edit: ShownEdit | None = None) -> None:
        fields = {key: value for key, value in result.items() if key in ("durationMs", "exitCode")}
        if edit:
            changes = [
                file_change(each["path"], each["diff"]) for each in edit.get("edits", [edit])
            ]
            fields |= {**edit, "changes": changes}
        id_, status = result["id"], result["status"]
        self.send("tool_use_end", toolUseId=id_, status=status, output=result["text"], **fields)

    def steer_dropped(self, text: str, why: str = "") -> None:
        message = why or f"The prompt ended before the model saw: {text}"
        self.system("notice", code="steer_dropped", message=message, text=text)

    def refused(self, cause: LurusError | Canceller, session_cost: float | None = None) -> None:
        """End a prompt that never ran, since it failed or was cancelled."""
        self.done(empty_outcome(cause, session_cost))

    def done(self, outcome: Outcome) -> None:
        if outcome["error"]:
            self.send("error", **outcome["error"])
        self.send("done", **outcome)


def _fragments(text: str) -> list[str]:
    return [text[start : start + FRAGMENT_CHARS] for start in range(0, len(text), FRAGMENT_CHARS)]
