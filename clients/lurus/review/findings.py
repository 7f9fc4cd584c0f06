"""Says what the model is asked for, and checks its findings against the diff."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from lurus.review.diff import DiffLine, FileDiff
from lurus.review.parts import CUT, MAX_LINE_CHARS
from lurus_protocol.review import CRITERIA

SEVERITIES = ("error", "warning", "note")

SYSTEM_PROMPT = f"""\
You are lurus, and review a change to a project. {CRITERIA}

Each line of the diff reads `NUMBER MARK|CODE`. The mark is + for an added line and - for a \
removed one. In a finding:
- `path` is as the diff gives it. `line`, and `endLine` for several, are numbers that it shows, \
within one @@ hunk. For a removed line without a number, take the nearest that has one.
- `severity` is error (must be fixed before merging), warning (should be) or note.
- `message` says briefly what goes wrong, and when.
- `suggestion`, only where you are sure, is the code that replaces exactly the lines from `line` \
to `endLine`: whole lines with their indentation, without numbers, marks or a code fence.
`summary` is your verdict, in one to three sentences."""

_FINDING = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "maxLength": 4096},
        "line": {"type": "integer"},
        "endLine": {"type": ["integer", "null"]},
        "severity": {"enum": list(SEVERITIES)},
        "message": {"type": "string", "pattern": r"\S", "maxLength": 5000},
        "suggestion": {"type": ["string", "null"], "maxLength": 15_000},
    },
    "required": ["path", "line", "severity", "message"],
}
SCHEMA = {
    "type": "object",
    "properties": {
        "summary": {"type": "string", "maxLength": 5000},
        "findings": {"type": "array", "items": _FINDING},
    },
    "required": ["summary", "findings"],
}

_SHOWN_RANGES = 30
# These stand for text that the model has not seen, and would overwrite.
_STAND_INS = ("[masked secret]", "\ufffd", CUT)


class ReviewFinding(NamedTuple):
    """One fault that the model reports, on some lines of a file."""

    path: str
    line: int
    end_line: int
    severity: str
    message: str
    suggestion: str | None  # whole lines, joined by LF

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> ReviewFinding:
        """Take a finding that fits SCHEMA. Models write an empty suggestion to mean none."""
        line, code = int(given["line"]), given.get("suggestion") or ""
        suggestion = code.replace("\r\n", "\n").removesuffix("\n") if code.strip() else None
        end, message = int(given.get("endLine") or line), given["message"].strip()
        return cls(given["path"], line, end, given["severity"], message, suggestion)

    def as_json(self) -> dict[str, object]:
        fields = {
            "path": self.path,
            "line": self.line,
            "endLine": None if self.end_line == self.line else self.end_line,
            "severity": self.severity,
            "message": self.message,
            "suggestion": self.suggestion,
        }
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def place(self) -> str:
        lines = self.line if self.end_line == self.line else f"{self.line}-{self.end_line}"
        return f"{self.path}:{lines}"

    @property
    def key(self) -> tuple[object, ...]:
        """Return all but the suggestion: what orders findings, and what makes two the same."""
        return self.path, self.line, self.end_line, self.severity, self.message


def place_problem(finding: ReviewFinding, files: Mapping[str, FileDiff]) -> str | None:
    """Return why the finding lies on no line of the diff, if it does not."""
    if not (file := files.get(finding.path)):
        return "the change as a whole has no file with this path"
    if file.span(finding.line, finding.end_line):
        return None
    nearest = sorted(file.ranges(), key=lambda ends: abs(ends[0] - finding.line))[:_SHOWN_RANGES]
    ranges = ", ".join(f"{first}-{last}" for first, last in sorted(nearest))
    return f"its lines are not within one hunk of this file, which shows {ranges or 'no lines'}"


def suggestion_problem(finding: ReviewFinding, file: FileDiff) -> str | None:
    """Return why the suggestion of a well-placed finding does not apply, if it does not."""
    if (suggestion := finding.suggestion) is None:
        return None
    if file.is_removed:
        return "the lines are removed, so no suggestion can replace them"
    old = [line.text for line in file.span(finding.line, finding.end_line)]
    new = suggestion.split("\n")
    if new == old:
        return "the suggestion changes nothing in these lines"
    if any(mark in suggestion for mark in _STAND_INS) or max(map(len, old)) > MAX_LINE_CHARS:
        return "the suggestion would overwrite text that is hidden from you"
    decorated = re.compile(r"\s*```|\d* [-+ ]\|")
    if decorated.match(new[0]) and not decorated.match(old[0]):
        return "the suggestion has a code fence or line numbers"
    before, after = file.numbered.get(finding.line - 1), file.numbered.get(finding.end_line + 1)
    if _repeats(before, old[0], new[0]) or _repeats(after, old[-1], new[-1]):
        return "the suggestion repeats a line next to those it replaces, which would stand twice"
    if after and all(map(_is_indented, [*old, after.text])) and new[0][:1].strip():
        return "the suggestion lacks the indentation of the lines it replaces"
    return None


def _repeats(neighbour: DiffLine | None, old: str, new: str) -> bool:
    return bool(neighbour and new.strip() and new == neighbour.text != old)


def _is_indented(text: str) -> bool:
    return text[:1].isspace()
