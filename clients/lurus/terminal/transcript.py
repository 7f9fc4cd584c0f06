"""Turns events, live or replayed, into the conversation that a person reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.text import Text

from lurus.shared.changes import describe_uncertain
from lurus.shared.progress import describe_part, job_ending, warning_of
from lurus.terminal import paint
from lurus.terminal.calls import CallView, diff_rows, output_lines, todo_rows
from lurus.terminal.markdown import MarkdownStream
from lurus_protocol.display import attachment_name, why_cancelled

if TYPE_CHECKING:
    from lurus_protocol.common import FileChange
    from lurus_protocol.events import Assistant, Done, ToolUseEnd
    from lurus_protocol.results import Output

MESSAGE_LINES = 30
_THINKING_CHARS = 2000
_THINKING_ROWS = 3


class ChatTranscript:
    """What has been said and done: lines that are final, and a tail that still changes."""

    def __init__(self) -> None:
        self.scrollback = paint.Scrollback()
        self.cwd = ""
        self.calls: dict[str, CallView] = {}
        self._answer: MarkdownStream | None = None
        self._thinking = ""
        self._last_end: ToolUseEnd | None = None
        self._after_call = False
        self._is_users_command = False  # the running prompt is a `!command`

    @property
    def is_thinking(self) -> bool:
        return bool(self._thinking)

    def show(self, event: Output) -> None:
        if event["type"] == "system":
            self._show_system(event)
        elif "parentToolUseId" in event:
            self._show_subagent(event, str(event.get("parentToolUseId")))
        elif event["type"] == "assistant":
            self._show_fragment(event)
        elif event["type"] == "user_message":
            self.message(event["text"], is_command=event.get("shell", False))
            if attached := ", ".join(map(attachment_name, event.get("attachments", ()))):
                self.scrollback.add(paint.hanging(paint.label(attached, "dim")))
        elif event["type"] == "done":
            self._show_done(event)
        else:
            self._show_call(event)

    def block(self, rows: Iterable[Text]) -> None:
        """Print rows, set off from what came before."""
        self._end_answer()
        self.scrollback.gap()
        self.scrollback.add(rows)
        self._after_call = False

    def break_off(self) -> None:
        """Give up what is still changing, since no more of it will come."""
        self._end_answer()
        self.calls.clear()

    def note(self, text: str, style: str = "dim") -> None:
        self.block(paint.wrapped(paint.prose(text, style)))

    def error(self, text: str) -> None:
        self.block(paint.wrapped(paint.prose(text, "red"), paint.label("✗ ", "red")))

    def table(self, rows: list[tuple[str, str]], if_none: str) -> None:
        column = min(max((len(key) for key, _ in rows), default=0) + 2, paint.width() // 2)
        pairs = [(paint.label(v), paint.label(f"{k}  ".ljust(column), "cyan")) for k, v in rows]
        if pairs:
            self.block(row for text, key in pairs for row in paint.wrapped(text, key))
        else:
            self.note(if_none)

    def message(self, text: str, *, is_command: bool = False) -> None:
        """Print a message of the user's. A command is left to the row of its call."""
        self._is_users_command = is_command
        if is_command:
            self.block([])
            return
        lines = text.strip("\n").split("\n")
        if len(lines) > MESSAGE_LINES + 1:
            lines[MESSAGE_LINES:] = [f"… {len(lines) - MESSAGE_LINES:,} more lines"]
        self.block(paint.wrapped(paint.prose("\n".join(lines), "bold"), paint.label("> ", "cyan")))

    def show_changes(self, changes: list[FileChange]) -> None:
        for change in changes:
            self.block([paint.label(change["path"], "bold"), *diff_rows(change)])

    def show_last_output(self) -> None:
        if self._last_end is None:
            self.note("No tool has run yet.")
        elif "changes" in self._last_end:
            self.show_changes(self._last_end["changes"])
        else:
            self.block(map(paint.prose, output_lines(self._last_end["output"]) or ["(no output)"]))

    def take(self) -> str:
        """Take the text that has become final since the last call, ready to print."""
        if self._answer:
            self._answer.advance()
        return self.scrollback.take()

    def tail(self, rows: int) -> list[Text]:
        """Draw what is still changing, to stand below the scrollback."""
        if self._answer:
            return self._answer.tail(rows)
        shown = [row for call in self.calls.values() for row in call.running()]
        if thought := " ".join(self._thinking.split()):
            shown += paint.wrapped(paint.prose(thought, "dim italic"))[-_THINKING_ROWS:]
        gap = [paint.label("")] if shown and not self.scrollback.at_gap else []
        return [*gap, *shown][-rows:]

    def _show_system(self, event: Output) -> None:
        assert event["type"] == "system"
        if event["subtype"] == "mcp_status" and event["needsLogin"]:
            name = event["server"]
            self.note(f"MCP server {name} needs a login: type `/mcp login {name}`.", "yellow")
        elif warning := warning_of(event):
            self.note(warning, "yellow")
        elif event["subtype"] == "job" and event["state"] != "running":
            style = "yellow" if event["exitCode"] else "dim"
            self.note(f"Job {event['job']} {job_ending(event)}: {event['command']}", style)
        elif "parentToolUseId" in event:
            return
        elif event["subtype"] == "mcp_login":
            self.note(f"To log in to {event['server']}, open this in a browser:")
            self.scrollback.add([paint.label(event["url"])])  # not wrapped, so that it copies whole
        elif event["subtype"] == "compacted":
            before, after = event["tokensBefore"], event["tokensAfter"]
            self.note(f"Compacted the conversation from {before:,} to {after:,} tokens.")
        elif event["subtype"] == "todos":
            self.block(todo_rows(event["todos"]))

    def _show_fragment(self, event: Assistant) -> None:
        if event["subtype"] == "thinking":
            thinking = self._thinking + event["text"]
            # Cut seldom, since each cut moves every word on the screen.
            self._thinking = thinking[-400:] if len(thinking) > _THINKING_CHARS else thinking
        elif event["subtype"] == "text":
            if self._answer is None:
                self.block([])
                self._answer = MarkdownStream(self.scrollback)
            self._thinking = ""
            self._answer.feed(event["text"])

    def _show_call(self, event: Output) -> None:
        if event["type"] == "tool_input":
            if self._answer:
                self.block([])
            self._thinking = ""
            self.calls[event["toolUseId"]] = CallView(event, is_users=self._is_users_command)
        elif (call := self.calls.get(str(event.get("toolUseId")))) is None:
            return
        elif event["type"] == "tool_output":
            call.add_output(event["text"])
        elif event["type"] == "tool_use_end":
            del self.calls[event["toolUseId"]]
            self._last_end = event
            if call.role != "todos" or event["status"] != "success":  # `system/todos` shows it
                self._print_call(call.finished(event, self.cwd))

    def _print_call(self, rows: list[Text]) -> None:
        # A run of one-line calls, such as reads, stays together.
        if self._after_call and len(rows) == 1:
            self.scrollback.add(rows)
        else:
            self.block(rows)
        self._after_call = len(rows) == 1

    def _show_subagent(self, event: Output, parent_id: str) -> None:
        """Show a subagent's event. Its calls show while they run; only edits and failures stay."""
        if event["type"] == "tool_use_end" and event["status"] == "success" and "diff" not in event:
            call, parent = self.calls.pop(event["toolUseId"], None), self.calls.get(parent_id)
            if call and parent:
                parent.add_output(f"{call.title}\n")
        else:
            self._show_call(event)

    def _show_done(self, done: Done) -> None:
        self.break_off()
        if uncertain := describe_uncertain(done.get("uncertainChanges", ())):
            self.note("\n".join(uncertain), "yellow")
        if "sideModel" in done:
            self.note(f"The side model {describe_part(done['sideModel'])}.")
        if done["error"]:
            self.error(f"{done['error']['message']} [{done['error']['code']}]")
        elif done["status"] == "cancelled":
            self.note(f"Cancelled{why_cancelled(done)}.", "yellow")

    def _end_answer(self) -> None:
        if self._answer:
            self._answer.finish()
        self._answer, self._thinking = None, ""
