"""Holds what a review found, and what it did not cover."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from lurus.review.diff import DiffLine, FileDiff
from lurus.review.earlier import LABELS, EarlierFinding
from lurus.review.findings import SEVERITIES, ReviewFinding
from lurus_protocol.display import counted
from lurus_protocol.errors import LurusError
from lurus_protocol.review import describe_scope

if TYPE_CHECKING:
    from lurus_protocol.requests import ReviewScope


class PlacedFinding(NamedTuple):
    """A finding on its lines of the diff."""

    finding: ReviewFinding
    lines: list[DiffLine]
    is_removed: bool
    fingerprint: str
    """`PLACE-COUNT`. The same in a later review, though lines shift and the model rewords it."""


class ReviewReport:
    """A review's findings and gaps. It grows along the way, so a failure loses nothing."""

    def __init__(self) -> None:
        self.commit: str | None = None
        self.scope: ReviewScope | None = None
        self.scope_notes: list[str] = []
        self.files: dict[str, FileDiff] = {}  # of the whole change, on whose lines findings lie
        self.earlier: list[EarlierFinding] = []
        self.summaries: dict[int, str] = {}  # by part
        self.findings: dict[tuple[object, ...], ReviewFinding] = {}
        self.unplaced: list[ReviewFinding] = []
        self.without_suggestion: list[ReviewFinding] = []
        self.left_out: list[tuple[str, str]] = []  # each path, and why
        self.unreviewed: dict[int, list[str]] = {}  # the paths of each part that has no answer
        self.error: LurusError | None = None

    def add(self, finding: ReviewFinding) -> None:
        self.findings.setdefault(finding.key, finding)

    @property
    def severities(self) -> list[str]:
        """Return the severity of all that counts for `--fail-on`."""
        return [each.severity for each in (*self._new, *(old.finding for old in self.still_open))]

    @property
    def _new(self) -> list[ReviewFinding]:
        return [*self.findings.values(), *self.unplaced]

    @property
    def still_open(self) -> list[EarlierFinding]:
        """Return the earlier findings that are neither mended nor among the new ones."""
        new = {(each.path, each.severity, each.message) for each in self._new}
        return [
            each
            for each in self.earlier
            if each.status != "mended"
            if (each.finding.path, each.finding.severity, each.finding.message) not in new
        ]

    @property
    def taken(self) -> str:
        return describe_scope(self.scope) if self.scope else ""

    @property
    def earlier_notes(self) -> list[str]:
        """Return a line for each earlier finding, with the mended ones last."""
        return [
            f"Earlier, {label}: {old.finding.place}: {old.finding.severity}: {old.finding.message}"
            for status, label in LABELS.items()
            for old in self.earlier
            if old.status == status
        ]

    @property
    def verdicts(self) -> list[str]:
        """Return the distinct summaries of the parts, in their order."""
        if not (self.summaries or self.unreviewed):
            is_narrowed = self.scope and self.scope["since"]
            return [f"There is nothing {'new ' if is_narrowed else ''}to review."]
        texts = (self.summaries[part].strip() for part in sorted(self.summaries))
        return list(dict.fromkeys(filter(None, texts)))

    @property
    def summary(self) -> str:
        return "\n\n".join(self.verdicts)

    @property
    def tally(self) -> str:
        counts = Counter(each.severity for each in self._new)
        found = [counted(counts[name], name) for name in SEVERITIES if counts[name]]
        if not self.earlier:
            return ", ".join(found) or "No findings"
        statuses = Counter(each.status for each in self.earlier)
        old = [f"{statuses[name]:,} {label}" for name, label in LABELS.items() if statuses[name]]
        return f"{', '.join(found) or 'No new findings'}. Earlier findings: {', '.join(old)}"

    @property
    def notes(self) -> list[str]:
        """Return what the reader must know beside the findings, the gravest first."""
        notes = [f"The review is incomplete. {self.error.message}"] if self.error else []
        notes += [
            f"On no line of the diff: {each.place}: {each.severity}: {each.message}"
            for each in sorted(self.unplaced, key=lambda each: each.key)
        ]
        notes += self.scope_notes
        paths = dict.fromkeys(path for part in self.unreviewed.values() for path in part)
        notes += [f"Not reviewed, or only in part: {path}" for path in paths]
        notes += [f"Left out: {path} ({reason})" for path, reason in self.left_out]
        return notes + [
            f"The suggestion for {each.place} did not apply there, and is left out."
            for each in sorted(self.without_suggestion, key=lambda each: each.key)
        ]

    def placed(self) -> Iterator[PlacedFinding]:
        seen = Counter[str]()
        for _, finding in sorted(self.findings.items()):
            file = self.files[finding.path]
            key = json.dumps([finding.path, file.anchors[finding.line], finding.severity])
            seen[key] += 1
            lines = file.span(finding.line, finding.end_line)
            yield PlacedFinding(finding, lines, file.is_removed, f"{digest(key)}-{seen[key]}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
