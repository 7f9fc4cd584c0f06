"""Tells a person on stderr what the agent is doing."""

from __future__ import annotations

import os
import re
import time

from lurus.shared import console

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.common import Denial
    from lurus_protocol.events import Progress
    from lurus_protocol.results import Output

_PLAIN_LINE_SECONDS = 10
_BAR_CELLS = 20
_ERASE_LINE = "\r\x1b[K"
_SUBJECT_KEYS = ("command", "pattern", "file_path", "path", "subagent_type", "url")


def describe_call(name: str, input_: Mapping[str, object]) -> str:
    """Describe a tool call in a few words, such as `Bash pytest -q`. The text is not escaped."""
    subject = next((input_[key] for key in _SUBJECT_KEYS if key in input_), "")
    if name == "apply_patch":
        subject = " ".join(re.findall(r"(?m)^\*\*\* \w+ File: (.*)", str(input_.get("input"))))
    folder = input_.get("workdir") if name == "Bash" else None
    place = f"(in {folder})" if folder else ""
    return " ".join(f"{name} {place} {subject}"[:1000].split())


def describe_denial(denial: Denial) -> str:
    return f"Denied ({denial['category']}): {denial['summary']}. {denial['reason']}".strip()


def warning_of(event: Output) -> str | None:
    """Return the warning that every client should show for an event, if there is one."""
    if event["type"] != "system":
        return None
    if event["subtype"] == "notice":
        return event["message"]
    if event["subtype"] == "retry":
        attempt = f"attempt {event['attempt']} of {event['maxAttempts']}"
        return f"Retrying in {event['delaySeconds']:.1f} s ({attempt}): {event['error']['message']}"
    if event["subtype"] == "mcp_status" and event["state"] == "failed":
        return f"MCP server {event['server']} failed: {event['message']}"
    return None


class ProgressDisplay:
    """Shows warnings and downloads, and at a terminal a bar and, with `activity`, tool calls.

    Call `clear` before anything else is printed.
    """

    def __init__(self, *, activity: bool = True) -> None:
        self._terminal = os.isatty(console.STDERR) and os.environ.get("TERM") != "dumb"
        self._activity = activity and self._terminal
        self._status_shown = False
        self._tool_names: dict[str, str] = {}
        self._plain_line_due: dict[str, float] = {}

    def show(self, event: Output) -> None:
        if warning := warning_of(event):
            self.line(f"lurus: {warning}")
        elif event["type"] == "system" and event["subtype"] == "progress":
            self._show_progress(event)
        elif self._activity:
            self._show_activity(event)

    def line(self, text: str) -> None:
        """Print a line that stays."""
        self.clear()
        console.note(text)

    def status(self, text: str) -> None:
        """At a terminal, replace the one passing line at the bottom."""
        if self._terminal:
            # With wrapping off, wide characters cannot spill onto a line that we would not erase.
            console.write_stderr(f"{_ERASE_LINE}\x1b[?7l{self._fitted(text)}\x1b[?7h")
            self._status_shown = True

    def bar(self, label: str, completed: int, total: int) -> None:
        """Show a progress bar as the status line."""
        filled = min(_BAR_CELLS, _BAR_CELLS * completed // max(total, 1))
        self.status(f"{'█' * filled}{'░' * (_BAR_CELLS - filled)} {label}")

    def clear(self) -> None:
        if self._status_shown:
            console.write_stderr(_ERASE_LINE)
            self._status_shown = False

    def _fitted(self, text: str) -> str:
        try:
            width = os.get_terminal_size(console.STDERR).columns or 80
        except OSError:  # the terminal has hung up
            width = 80
        text = console.safe_text(text, one_line=True)
        return text if len(text) < width else f"{text[: width - 2]}…"

    def _show_progress(self, event: Progress) -> None:
        label, completed, total = event["label"], event["completed"], event["total"]
        text = f"{label}: {100 * completed // total}%" if total else f"{label}…"
        if not self._terminal:
            if completed == total or time.monotonic() >= self._plain_line_due.get(label, 0):
                self._plain_line_due[label] = time.monotonic() + _PLAIN_LINE_SECONDS
                self.line(text)
        elif completed == total:
            self.clear()
        elif total:
            self.bar(text, completed, total)
        else:
            self.status(text)

    def _show_activity(self, event: Output) -> None:
        if event["type"] == "tool_use_begin":
            self._tool_names[event["toolUseId"]] = event["name"]
        elif event["type"] == "tool_input":
            call = describe_call(self._tool_names.get(event["toolUseId"], ""), event["input"])
            self.line(self._fitted(f"{'  ' if 'parentToolUseId' in event else ''}• {call}"))
        elif event["type"] == "tool_use_end":
            name = self._tool_names.pop(event["toolUseId"], "")
            if event["status"] != "success":
                self.line(self._fitted(f"  {name}: {event['status']}"))
        elif event["type"] == "system" and event["subtype"] == "verified":
            self.line(f"• Verification {'passed' if event['passed'] else 'failed'}")
        if not self._status_shown and event["type"] != "done":
            self.status("Working…")
