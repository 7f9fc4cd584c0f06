"""Holds what a review found, and what it did not cover."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from lurus.review.arguments import SEVERITIES

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus.review.diff import FileDiff, Line
    from lurus.review.findings import Finding
    from lurus_protocol.errors import LurusError


class Placed(NamedTuple):
    """A finding on its lines of the diff."""

    finding: Finding
    lines: list[Line]
    is_removed: bool
    fingerprint: str
    """`PLACE-COUNT`. The same in a later review, though lines shift and the model rewords it."""


class Report:
    def __init__(self) -> None:
        self.commit: str | None = None
        self.files: dict[str, FileDiff] = {}
        self.summaries: dict[int, str] = {}  # by part
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.unplaced: list[Finding] = []
        self.without_suggestion: list[Finding] = []
        self.left_out: list[tuple[str, str]] = []  # each path, and why
        self.unreviewed: dict[int, list[str]] = {}  # the paths of each part that has no answer
        self.error: LurusError | None = None

    def add(self, finding: Finding) -> None:
        self.findings.setdefault(finding[:5], finding)

    def has(self, finding: Finding) -> bool:
        return finding[:5] in self.findings

    @property
    def has_answer(self) -> bool:
        return bool(self.summaries)

    @property
    def severities(self) -> list[str]:
        return [finding.severity for finding in (*self.findings.values(), *self.unplaced)]

    @property
    def summary(self) -> str:
        if not self.files:
            return "There is nothing to review."
        texts = (self.summaries[part].strip() for part in sorted(self.summaries))
        return "\n\n".join(dict.fromkeys(filter(None, texts)))

    @property
    def tally(self) -> str:
        counts = Counter(self.severities)
        found = [f"{n} {name}{'s' * (n > 1)}" for name in SEVERITIES if (n := counts[name])]
        return ", ".join(found) or "No findings"

    @property
    def notes(self) -> list[str]:
        """Return what the reader must know beside the findings, the gravest first."""
        notes = [f"The review is incomplete. {self.error.message}"] if self.error else []
        notes += [
            f"On no line of the diff: {each.place}: {each.severity}: {each.message}"
            for each in sorted(self.unplaced, key=_order)
        ]
        paths = dict.fromkeys(path for part in self.unreviewed.values() for path in part)
        notes += [f"Not reviewed, or only in part: {path}" for path in paths]
        notes += [f"Left out: {path} ({reason})" for path, reason in self.left_out]
        return notes + [
            f"The suggestion for {each.place} did not apply there, and is left out."
            for each in sorted(self.without_suggestion, key=_order)
        ]

    def placed(self) -> Iterator[Placed]:
        seen = Counter[str]()
        for finding in sorted(self.findings.values(), key=_order):
            file = self.files[finding.path]
            key = json.dumps([finding.path, file.anchors[finding.line], finding.severity])
            seen[key] += 1
            lines = file.span(finding.line, finding.end_line)
            yield Placed(finding, lines, file.is_removed, f"{digest(key)}-{seen[key]}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _order(finding: Finding) -> tuple[object, ...]:
    return finding[:5]
