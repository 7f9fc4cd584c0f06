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
    from lurus_protocol.events import Done, JobEntry, Progress, ToolUseEnd
    from lurus_protocol.results import Output

_PLAIN_LINE_SECONDS = 10
_BAR_CELLS = 20
_LOG_COLUMNS = 300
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


def describe_ending(end: ToolUseEnd) -> list[str]:
    """Return what is worth saying of how a call ended: a bad exit code, and a long duration."""
    code, seconds = end.get("exitCode"), end.get("durationMs", 0) / 1000
    notes = [f"exit {code}" if code > 0 else f"signal {-code}"] if code else []
    if seconds >= 60:
        return [*notes, "{}m {}s".format(*divmod(round(seconds), 60))]
    return [*notes, f"{seconds:.1f}s"] if seconds >= 1 else notes


def job_ending(job: JobEntry) -> str:
    return f"exited with {job['exitCode']}" if job["state"] == "exited" else job["state"]


def describe_usage(done: Done) -> str:
    usage, cost = done["usage"], done["costUsd"]
    cached = f" ({usage['cacheReadTokens']:,} cached)" if usage["cacheReadTokens"] else ""
    sent = f"{usage['totalTokens'] - usage['outputTokens']:,} tokens in{cached}"
    turns = f"{done['turns']} turn{'s' * (done['turns'] != 1)}"
    about = "about " if done.get("costEstimated") else ""
    price = "cost unknown" if cost is None else f"{about}${cost:.4f}"
    return f"{turns}, {sent}, {usage['outputTokens']:,} out, {price}"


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
    """Shows warnings, downloads and, with `activity`, tool calls and what they all cost.

    Call `clear` before anything else is printed.
    """

    def __init__(self, *, activity: bool = True) -> None:
        self._terminal = os.isatty(console.STDERR) and os.environ.get("TERM") != "dumb"
        self._activity = activity
        self._status_shown = False
        self._calls: dict[str, str] = {}  # the open ones, described
        self._latest = ""  # the call that the last line told of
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
        self._latest = ""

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

    def _fitted(self, text: str, tail: str = "") -> str:
        try:
            width = os.get_terminal_size(console.STDERR).columns or 80
        except OSError:  # a log, or a terminal that has hung up
            width = _LOG_COLUMNS
        # GitHub's and Azure's runners, and TeamCity, obey these marks anywhere in a line.
        text = re.sub(r"##(\w*)\[", r"##\1 [", console.safe_text(text, one_line=True))
        room = max(width - len(tail), 10)
        return (text if len(text) < room else f"{text[: room - 2]}…") + tail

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
        margin = "  " * ("parentToolUseId" in event)
        if event["type"] == "tool_use_begin":
            self._calls[event["toolUseId"]] = event["name"]
        elif event["type"] == "tool_input":
            id_ = event["toolUseId"]
            self._calls[id_] = describe_call(self._calls.get(id_, ""), event["input"])
            self.line(self._fitted(f"{margin}• {self._calls[id_]}"))
            self._latest = id_
        elif event["type"] == "tool_use_end":
            call, notes = self._calls.pop(event["toolUseId"], ""), describe_ending(event)
            if event["status"] != "success" and not event.get("exitCode"):
                notes.insert(0, event["status"])
            if notes:  # calls that run together are told apart by naming them again
                which = call.partition(" ")[0] if event["toolUseId"] == self._latest else call
                self.line(self._fitted(f"{margin}  {which}", f": {', '.join(notes)}"))
        elif event["type"] == "system" and event["subtype"] == "job" and event["state"] == "exited":
            self.line(self._fitted(f"• Job {event['job']} {job_ending(event)}: {event['command']}"))
        elif event["type"] == "system" and event["subtype"] == "verified":
            self.line(f"• Verification {'passed' if event['passed'] else 'failed'}")
        if not self._status_shown and event["type"] != "done":
            self.status("Working…")
