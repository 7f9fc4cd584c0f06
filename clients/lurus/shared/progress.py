"""Tells a person on stderr what the agent is doing."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from lurus.shared import console
from lurus_protocol.display import duration

if TYPE_CHECKING:
    from lurus_protocol.common import Denial, ModelTotals
    from lurus_protocol.events import Done, JobEntry, Progress, ToolUseEnd
    from lurus_protocol.results import Output

_PLAIN_LINE_SECONDS = 10
_BAR_CELLS = 20
_LOG_COLUMNS = 300
_ERASE_LINE = "\r\x1b[K"


def describe_ending(end: ToolUseEnd) -> list[str]:
    """Return what is worth saying of how a call ended: a bad exit code, and a long duration."""
    code, seconds = end.get("exitCode"), end.get("durationMs", 0) / 1000
    notes = [f"exit {code}" if code > 0 else f"signal {-code}"] if code else []
    if seconds >= 60:
        notes.append("{}m {}s".format(*divmod(round(seconds), 60)))
    elif seconds >= 1:
        notes.append(f"{seconds:.1f}s")
    return notes


def job_ending(job: JobEntry) -> str:
    return f"exited with {job['exitCode']}" if job["state"] == "exited" else job["state"]


def describe_usage(done: Done) -> str:
    usage, cost = done["usage"], done["costUsd"]
    cached = f" ({usage['cacheReadTokens']:,} cached)" if usage["cacheReadTokens"] else ""
    sent = f"{usage['totalTokens'] - usage['outputTokens']:,} tokens in{cached}"
    turns = "1 turn" if done["turns"] == 1 else f"{done['turns']} turns"
    about = "about " if done.get("costEstimated") else ""
    price = "cost unknown" if cost is None else f"{about}${cost:.4f}"
    if (total := done.get("sessionCostUsd")) and round(total, 4) > round(cost or 0, 4):
        price += f" (${total:.4f} for the session)"
    totals = f"{turns}, {sent}, {usage['outputTokens']:,} out, {price}"
    return (
        f"{totals}; of this, {describe_part(done['sideModel'])}" if "sideModel" in done else totals
    )


def describe_part(part: ModelTotals) -> str:
    price = "cost unknown" if part["costUsd"] is None else f"${part['costUsd']:.4f}"
    return f"{part['model']} used {part['usage']['totalTokens']:,} tokens, {price}"


def describe_denial(denial: Denial) -> str:
    return f"Denied ({denial['category']}): {denial['summary']}. {denial['reason']}".strip()


def describe_hidden(command: str) -> str:
    return f"/{command} is built in, so the file of that name is not used here. Rename it."


def warning_of(event: Output) -> str | None:
    """Return the warning that every client should show for an event, if there is one."""
    if event["type"] != "system":
        return None
    if event["subtype"] == "notice":
        # One with a certainty comes again in `done`, which a history has too.
        return None if "certainty" in event else event["message"]
    if event["subtype"] == "retry":
        attempt = f"attempt {event['attempt']} of {event['maxAttempts']}"
        wait = duration(event["delaySeconds"])
        return f"Retrying in {wait} ({attempt}): {event['error']['message']}"
    if event["subtype"] == "mcp_status" and event["state"] == "failed":
        return f"MCP server {event['server']} failed: {event['message']}"
    return None


class ProgressDisplay:
    """The lines on stderr for warnings, downloads and, with `activity`, tool calls.

    Call `clear` before anything else is printed.
    """

    def __init__(self, *, activity: bool = True) -> None:
        self._terminal = os.isatty(console.STDERR) and os.environ.get("TERM") != "dumb"
        self._activity = activity
        self._status_shown = False
        self._calls: dict[str, str] = {}  # the title of each open one
        self._latest = ""  # the call that the last line told of
        self._plain_line_due: dict[str, float] = {}

    def show(self, event: Output, label: str = "") -> None:
        """Show an event. `label` begins the lines of activity, where several prompts have some."""
        if warning := warning_of(event):
            self.line(f"lurus: {warning}")
        elif event["type"] == "system" and event["subtype"] == "progress":
            self._show_progress(event)
        elif self._activity:
            self._show_activity(event, label)

    def line(self, text: str) -> None:
        """Print a line that stays."""
        self.clear()
        console.note(text)
        self._latest = ""

    def status(self, text: str) -> None:
        """Replace the one passing line at the bottom of a terminal."""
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

    def _show_activity(self, event: Output, label: str) -> None:
        margin = f"{label}  " if "parentToolUseId" in event else label
        if event["type"] == "tool_input":
            self._calls[label + event["toolUseId"]] = event["title"]
            self.line(self._fitted(f"{margin}• {event['title']}"))
            self._latest = label + event["toolUseId"]
        elif event["type"] == "tool_use_end":
            id_ = label + event["toolUseId"]
            call, notes = self._calls.pop(id_, ""), describe_ending(event)
            if event["status"] != "success" and not event.get("exitCode"):
                notes.insert(0, event["status"])
            if notes:  # calls that run together are told apart by naming them again
                which = call.partition(" ")[0] if id_ == self._latest else call
                self.line(self._fitted(f"{margin}  {which}", f": {', '.join(notes)}"))
        elif event["type"] == "system" and event["subtype"] == "job" and event["state"] == "exited":
            ending = f"Job {event['job']} {job_ending(event)}: {event['command']}"
            self.line(self._fitted(f"{label}• {ending}"))
        elif event["type"] == "system" and event["subtype"] == "verified":
            self.line(f"{label}• Verification {'passed' if event['passed'] else 'failed'}")
        if not self._status_shown and event["type"] != "done":
            self.status("Working…")


class Dashboard(ProgressDisplay):
    """Warnings, each once however many sessions raise it, above a bar for the whole run."""

    def __init__(self, escape: Callable[[str], str] = str, *, activity: bool = False) -> None:
        super().__init__(activity=activity)
        self._escape = escape
        self._warned: set[str] = set()
        self._tally: tuple[str, int, int] | None = None

    def show(self, event: Output, label: str = "") -> None:
        if warning := warning_of(event):
            self.warn(warning)
        else:
            super().show(event, label)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.line(f"lurus: {self._escape(text)}")
            if self._tally:
                self.bar(*self._tally)

    def tally(self, label: str, completed: int, total: int) -> None:
        """Show the run's bar, which comes back after each warning."""
        self._tally = label, completed, total
        self.bar(*self._tally)
