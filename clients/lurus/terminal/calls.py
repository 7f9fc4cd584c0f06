"""Draws a tool call: a few rows while it runs, and fewer once it is over."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from rich.text import Text

from lurus.shared.progress import describe_call, describe_ending
from lurus.terminal import paint
from lurus.terminal.code import diff_lines, diff_rows

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.events import ToolUseEnd

OUTPUT_ROWS = 5
USERS_OUTPUT_ROWS = 200
USERS_COMMAND = "!"  # stands in the place of a tool's name
DIFF_LINES = 40
_LIVE_CHARS = 4000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_MARK_STYLES = {"success": "green", "error": "red", "denied": "yellow", "cancelled": "yellow"}
_ONLY_COUNTED = ("Read", "Grep", "Glob")


class Call:
    def __init__(self, name: str, cwd: str) -> None:
        self.name = name
        self.input: Json = {}
        self.diff_shown = False
        self._cwd = cwd
        self._recent = ""

    def add_output(self, text: str) -> None:
        self._recent = (self._recent + text)[-_LIVE_CHARS:]

    def describe(self, file: str = "") -> str:
        if isinstance(path := file or self.input.get("file_path"), str):
            return f"{self.name} {path.removeprefix(f'{self._cwd}/')}"[:1000]
        words = describe_call(self.name, self.input)
        if self.name == "Agent":
            return describe_call(words, {"command": self.input.get("prompt", "")})
        if words == self.name and self.name != "ExitPlanMode":
            first = next((value for value in self.input.values() if isinstance(value, str)), "")
            return describe_call(self.name, {"command": first})
        return words

    def running(self) -> list[Text]:
        lines = output_lines(self._recent)[-OUTPUT_ROWS:]
        return [self._head("○", "dim"), *_under(lines, "dim")]

    def finished(self, end: ToolUseEnd) -> list[Text]:
        status, note = end["status"], "".join(f" · {each}" for each in describe_ending(end))
        head = self._head("●" if status == "success" else "✗", _MARK_STYLES.get(status, ""), note)
        if "edits" in end:
            heads = [(self._head("●", "green", path=e["path"]), e["diff"]) for e in end["edits"]]
            return [row for top, diff in heads for row in self._changes(top, diff_lines(diff))]
        if "diff" in end:
            return self._changes(head, diff_lines(end["diff"]))
        if self.name == USERS_COMMAND:
            return [head, *_whole(output_lines(end["output"]))]
        if status in ("denied", "cancelled"):
            return [head, *_under([status.capitalize()], "yellow")]
        lines = output_lines(end["output"])
        if status == "success" and self.name in _ONLY_COUNTED:
            alone = len(lines) == 1 and self.name != "Read"  # such as "No matches."
            found = lines[0][:1000] if alone else paint.counted(len(lines), "line")
            return [self._head("●", "green", f" · {found}{note}")]
        if status == "success" and self.name == "ExitPlanMode":
            lines = ["Approved"]
        if len(lines) > OUTPUT_ROWS + 1:
            more = f"… {len(lines) - OUTPUT_ROWS} more lines (/output shows them)"
            # A command's verdict comes last; of anything else the start says most.
            last = self.name in ("Bash", "Job")
            lines = [more, *lines[-OUTPUT_ROWS:]] if last else [*lines[:OUTPUT_ROWS], more]
        return [head, *_under(lines, "dim")]

    def _head(self, mark: str, style: str, note: str = "", path: str = "") -> Text:
        text = paint.label(self.describe(path))
        text.stylize("bold", 0, len(self.name))
        text.truncate(max(paint.width() - 2 - len(note), paint.width() // 2), overflow="ellipsis")
        return paint.cropped(paint.label(f"{mark} ", style), text, paint.label(note, "dim"))

    def _changes(self, head: Text, lines: list[str]) -> list[Text]:
        added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
        rows = [
            head,
            Text.assemble(("  └ ", "dim"), (f"+{added} ", "green"), (f"-{removed}", "red")),
        ]
        if not self.diff_shown:
            rows += diff_rows([line[:_LIVE_CHARS] for line in lines[:DIFF_LINES]])
            if len(lines) > DIFF_LINES:
                more = f"    … {paint.counted(len(lines) - DIFF_LINES, 'more line')}"
                rows.append(paint.cropped(paint.label(f"{more} (/output shows them)", "dim")))
        return rows


def output_lines(output: str) -> list[str]:
    """Split output into lines, dropping colours and all but the last state of a progress bar."""
    text = _COLOUR_CODE.sub("", output).rstrip()
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")] if text else []


def _whole(lines: list[str]) -> list[Text]:
    """Draw output that the user asked for, and so wants to read."""
    if (hidden := len(lines) - USERS_OUTPUT_ROWS) > 1:
        lines = [f"… {hidden:,} more lines (/output shows them)", *lines[hidden:]]
    margin = paint.label("  │ ", "dim")  # which keeps this text from passing for ours
    return [row for line in lines for row in paint.wrapped(paint.prose(line), margin, margin)]


def _under(lines: list[str], style: str) -> list[Text]:
    return [
        paint.cropped(
            paint.label("    " if number else "  └ ", "dim"), paint.prose(line[:1000], style)
        )
        for number, line in enumerate(lines)
    ]
