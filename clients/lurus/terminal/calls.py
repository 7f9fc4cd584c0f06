"""Draws a tool call, with a few rows while it runs and fewer once it is over, and its diffs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from rich.text import Text

from lurus.shared.progress import describe_ending
from lurus.terminal import paint
from lurus_protocol.display import counted

if TYPE_CHECKING:
    from lurus_protocol.common import FileChange
    from lurus_protocol.events import Todo, ToolInput, ToolUseEnd

OUTPUT_ROWS = 5
USERS_OUTPUT_ROWS = 200
DIFF_LINES = 40
_LIVE_CHARS = 4000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_MARK_STYLES = {"success": "green", "error": "red", "denied": "yellow", "cancelled": "yellow"}
_SIGNS = {"context": (" ", ""), "added": ("+", "green"), "removed": ("-", "red")}
_TODO_MARKS = {"pending": ("☐", ""), "in_progress": ("▸", "bold"), "completed": ("☒", "dim")}


class CallView:
    """A call that is under way. `is_users` marks the user's own `!command`."""

    def __init__(self, event: ToolInput, *, is_users: bool) -> None:
        self.kind, self.role = event["kind"], event.get("role")
        self._name, _, subject = event["title"].partition(" ")
        if is_users:
            self._name = "!"
        self.title = f"{self._name} {subject}".rstrip()
        self.diff_shown = False
        self._is_users = is_users
        self._recent = ""

    def add_output(self, text: str) -> None:
        self._recent = (self._recent + text)[-_LIVE_CHARS:]

    def running(self) -> list[Text]:
        lines = output_lines(self._recent)[-OUTPUT_ROWS:]
        return [self._head("○", "dim"), *_under(lines, "dim")]

    def finished(self, end: ToolUseEnd, cwd: str) -> list[Text]:
        status, note = end["status"], "".join(f" · {each}" for each in describe_ending(end))
        if "changes" in end:
            return [row for change in end["changes"] for row in self._change(change, cwd, note)]
        head = self._head("●" if status == "success" else "✗", _MARK_STYLES.get(status, ""), note)
        lines = output_lines(end["output"])
        if self._is_users:
            return [head, *_whole(lines)]
        if status in ("denied", "cancelled"):
            return [head, *_under([status.capitalize()], "yellow")]
        if status == "success" and self.kind in ("read", "search"):
            alone = len(lines) == 1 and self.kind == "search"  # such as "No matches."
            found = lines[0][:1000] if alone else counted(len(lines), "line")
            return [self._head("●", "green", f" · {found}{note}")]
        if status == "success" and self.role == "plan":
            lines = ["Approved"]
        if len(lines) > OUTPUT_ROWS + 1:
            more = f"… {len(lines) - OUTPUT_ROWS} more lines (/output shows them)"
            # A command's verdict comes last; of anything else the start says most.
            last = self.kind == "command" or self.role == "job"
            lines = [more, *lines[-OUTPUT_ROWS:]] if last else [*lines[:OUTPUT_ROWS], more]
        return [head, *_under(lines, "dim")]

    def _head(self, mark: str, style: str, note: str = "", title: str = "") -> Text:
        text = paint.label(title or self.title)
        text.stylize("bold", 0, len(self._name))
        text.truncate(max(paint.width() - 2 - len(note), paint.width() // 2), overflow="ellipsis")
        return paint.cropped(paint.label(f"{mark} ", style), text, paint.label(note, "dim"))

    def _change(self, change: FileChange, cwd: str, note: str) -> list[Text]:
        title = f"{self._name} {change['path'].removeprefix(f'{cwd}/')}"
        counts = (f"+{change['added']} ", "green"), (f"-{change['removed']}", "red")
        rows = [self._head("●", "green", note, title), Text.assemble(("  └ ", "dim"), *counts)]
        if self.diff_shown:
            return rows
        lines = _diff_lines(change)
        for margin, text, style in islice(lines, DIFF_LINES):
            rows += _diff_line(margin, text[:_LIVE_CHARS], style)
        if hidden := sum(1 for _ in lines):
            more = f"    … {counted(hidden, 'more line')} (/output shows them)"
            rows.append(paint.cropped(paint.label(more, "dim")))
        return rows


def diff_rows(change: FileChange) -> list[Text]:
    return [row for line in _diff_lines(change) for row in _diff_line(*line)]


def _diff_lines(change: FileChange) -> Iterator[tuple[str, str, str]]:
    """Yield the margin, text and style of each line to show."""
    for position, hunk in enumerate(change["hunks"]):
        if position:
            yield "     ⋮", "", ""
        for run in hunk:
            sign, style = _SIGNS[run["kind"]]
            first = run["oldLine"] if run["kind"] == "removed" else run["newLine"]
            for number, line in enumerate(run["text"].removesuffix("\n").split("\n"), first):
                yield f"{number:>6} {sign} ", line.removesuffix("\r"), style
            if not run["text"].endswith("\n"):
                yield "       ", "\\ No newline at end of file", "dim"


def _diff_line(margin: str, text: str, style: str) -> list[Text]:
    number, sign = paint.label(margin[:-2], "dim"), paint.label(margin[-2:], style)
    return paint.wrapped(paint.prose(text, style), number + sign)


def todo_rows(todos: list[Todo]) -> list[Text]:
    done = sum(todo["status"] == "completed" for todo in todos)
    count = f" · {done} of {len(todos)} done" if todos else " · none"
    head = paint.label("● ", "green"), paint.label("Todos", "bold"), paint.label(count, "dim")
    rows = [paint.cropped(*head)]
    for todo in todos:
        mark, style = _TODO_MARKS[todo["status"]]
        rows += paint.wrapped(paint.prose(todo["text"], style), paint.label(f"  {mark} ", style))
    return rows


def output_lines(output: str) -> list[str]:
    """Split output into lines, dropping colours and all but the last state of a progress bar."""
    text = _COLOUR_CODE.sub("", output).rstrip()
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")] if text else []


def _whole(lines: list[str]) -> list[Text]:
    """Draw output that the user asked for, and so wants to read."""
    if (hidden := len(lines) - USERS_OUTPUT_ROWS) > 1:
        lines = [f"… {hidden:,} more lines (/output shows them)", *lines[hidden:]]
    return [row for line in lines for row in paint.quoted(line)]


def _under(lines: list[str], style: str) -> list[Text]:
    return [
        paint.cropped(
            paint.label("    " if number else "  └ ", "dim"), paint.prose(line[:1000], style)
        )
        for number, line in enumerate(lines)
    ]
