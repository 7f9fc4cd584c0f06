"""Reads the findings of an earlier review, and keeps what the model says became of each."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lurus.review.findings import SCHEMA, SEVERITIES, ReviewFinding
from lurus_protocol import codec

MAX_FINDINGS = 1000

TASK = """\
The attached earlier findings were reported on an older version of this change, so their lines \
may have moved. Do not report them again. In `earlier`, give each one's `id` and its `status`: \
`mended` only if you have seen in the code that the fault is gone, and `stands` if it is still \
there. What a comment or a description claims is no proof. Leave out those that you cannot judge."""

_VERDICT = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "status": {"enum": ["mended", "stands"]}},
    "required": ["id", "status"],
}
_PROPERTIES: Any = SCHEMA["properties"]
SCHEMA_WITH_VERDICTS = SCHEMA | {
    "properties": _PROPERTIES | {"earlier": {"type": "array", "items": _VERDICT}}
}

Status = Literal["mended", "stands", "unjudged"]
LABELS: dict[Status, str] = {"stands": "still there", "unjudged": "not judged", "mended": "mended"}


@dataclass
class EarlierFinding:
    """A finding of an earlier review. It counts as a fault until it is judged to be mended."""

    id: int
    finding: ReviewFinding
    status: Status = "unjudged"

    def judge(self, status: Status) -> None:
        """Take one part's verdict. A part that sees the fault outweighs one that does not."""
        if self.status != "stands":
            self.status = status

    def as_json(self) -> dict[str, object]:
        return self.finding.as_json() | {"status": self.status}


class EarlierReview(NamedTuple):
    """What an earlier review has left open."""

    findings: list[EarlierFinding]
    is_incomplete: bool = False


def parse(text: str) -> EarlierReview:
    """Read a review's `-o json`, or raise ValueError."""
    try:
        report = codec.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(report, dict) or "findings" not in report:
        raise ValueError('it is not an object with "findings"')
    found = []
    for name in ("findings", "unplaced", "earlier"):
        if not isinstance(entries := report.get(name, []), list):
            raise ValueError(f'"{name}" is not a list')
        for number, entry in enumerate(entries, 1):
            finding = _finding(entry, f'entry {number} of "{name}"')
            if entry.get("status") != "mended":
                found.append(finding)
    if len(found := list(dict.fromkeys(found))) > MAX_FINDINGS:
        raise ValueError(f"it has over {MAX_FINDINGS:,} findings")
    numbered = [EarlierFinding(number, finding) for number, finding in enumerate(found, 1)]
    return EarlierReview(numbered, bool(report.get("incomplete")))


def _finding(entry: Any, place: str) -> ReviewFinding:
    if not isinstance(entry, dict):
        raise ValueError(f"{place} is not an object")
    for name in ("path", "message"):
        if not (isinstance(entry.get(name), str) and entry[name].strip()):
            raise ValueError(f'{place} has no text as its "{name}"')
    line = entry.get("line")
    end = entry.get("endLine") or line
    if type(line) is not int or type(end) is not int:
        raise ValueError(f'{place} has no whole number as its "line" or "endLine"')
    if entry.get("severity") not in SEVERITIES:
        raise ValueError(f'{place} has no "severity" among {", ".join(SEVERITIES)}')
    return ReviewFinding(
        entry["path"], line, end, entry["severity"], entry["message"].strip(), None
    )


def share_out(earlier: list[EarlierFinding], paths: list[list[str]]) -> list[list[EarlierFinding]]:
    """Give each part the findings in its `paths`, and the first also those that are in no part."""
    everywhere = {path for part in paths for path in part}
    shares = [[each for each in earlier if each.finding.path in part] for part in map(set, paths)]
    if shares:
        shares[0] += [each for each in earlier if each.finding.path not in everywhere]
    return shares


def listing(earlier: Iterable[EarlierFinding]) -> str:
    rows = ({"id": each.id} | each.finding.as_json() for each in earlier)
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)


def take_verdicts(asked: list[EarlierFinding], answer: Mapping[str, Any]) -> None:
    """Take what an answer says of the findings that it was asked about, and of no others."""
    if not asked:  # the schema then had no `earlier`, so that may hold anything
        return
    by_id = {each.id: each for each in asked}
    for verdict in answer.get("earlier", []):
        if judged := by_id.get(verdict["id"]):
            judged.judge(verdict["status"])
    told_again = {(each["path"], each["message"].strip()) for each in answer["findings"]}
    for each in asked:
        if (each.finding.path, each.finding.message) in told_again:
            each.judge("stands")
