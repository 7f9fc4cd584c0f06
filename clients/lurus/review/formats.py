"""Writes a report in each of the output formats."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from lurus.review import words
from lurus.review.report import PlacedFinding, ReviewReport, digest
from lurus.shared.console import safe_text
from lurus_protocol import VERSION
from lurus_protocol.display import fenced

Json = dict[str, Any]

MAX_BODY_CHARS = 60_000  # GitHub refuses a body of over 65,536
_SHOWN_LINES = 12
_SARIF_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def render(report: ReviewReport, name: str) -> str:
    output = FORMATS[name](report)
    return output if isinstance(output, str) else json.dumps(output, indent=2)


def _text(report: ReviewReport) -> str:
    blocks = [*map(_text_finding, report.placed()), report.summary]
    for lines in (report.earlier_notes, report.notes):
        blocks.append("\n".join(map(words.log_line, lines)))
    blocks.append(f"{words.log_line(report.taken)}\n{report.tally}.".lstrip())
    return words.for_log("\n\n".join(filter(None, blocks)))


def _text_finding(placed: PlacedFinding) -> str:
    finding, lines = placed.finding, placed.lines
    rows = [f"{safe_text(finding.place, one_line=True)}: {finding.severity}: {finding.message}"]
    for number, line in enumerate(lines[:_SHOWN_LINES], finding.line):
        rows.append(f"{number:>6} {line.mark}| {line.text[:200]}")
    if len(lines) > _SHOWN_LINES:
        rows.append(f"{'':>8}| … and {len(lines) - _SHOWN_LINES} more lines")
    if finding.suggestion is not None:
        rows += ["  Suggestion:", *(f"{'':>8}| {row}" for row in finding.suggestion.split("\n"))]
    return "\n".join(rows)


def _json(report: ReviewReport) -> Json:
    summary = "\n\n".join(filter(None, [report.summary, "\n".join(report.notes)]))
    more = {
        "unplaced": [each._replace(suggestion=None).as_json() for each in report.unplaced],
        "earlier": [each.as_json() for each in report.earlier],
        "scope": report.scope,
        "incomplete": bool(report.error),
    }
    findings = list(map(_json_finding, report.placed()))
    return {"summary": summary, "findings": findings} | {k: v for k, v in more.items() if v}


def _json_finding(placed: PlacedFinding) -> Json:
    if placed.finding.suggestion is None:
        return placed.finding.as_json()
    return placed.finding.as_json() | {"replaces": "\n".join(line.text for line in placed.lines)}


def _sarif(report: ReviewReport) -> Json:
    rule = {"id": "review", "shortDescription": {"text": "A finding of lurus review"}}
    invocation = {
        "executionSuccessful": not report.error,
        "toolExecutionNotifications": [
            {"level": "warning", "message": _sarif_message(note)}
            for note in (*report.notes, *report.earlier_notes)
        ],
    }
    run = {
        "tool": {"driver": {"name": "lurus", "version": VERSION, "rules": [rule]}},
        "invocations": [invocation],
        "results": list(map(_sarif_result, report.placed())),
        "properties": {"summary": words.plain(report.summary), "scope": report.scope},
    }
    return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}


def _sarif_result(placed: PlacedFinding) -> Json:
    finding = placed.finding
    artifact = {"uri": quote(finding.path), "uriBaseId": "%SRCROOT%"}
    # Without columns, a region is whole lines less the last one's end.
    region = {"startLine": finding.line, "endLine": finding.end_line}
    result: Json = {
        "ruleId": "review",
        "level": finding.severity,
        "message": _sarif_message(finding.message),
        "locations": [{"physicalLocation": {"artifactLocation": artifact, "region": region}}],
        "partialFingerprints": {"lurus/v1": placed.fingerprint},
    }
    if finding.suggestion is not None:
        code = finding.suggestion.replace("\n", placed.lines[0].ending)
        replacement = {"deletedRegion": region, "insertedContent": {"text": code}}
        change = {"artifactLocation": artifact, "replacements": [replacement]}
        result["fixes"] = [{"artifactChanges": [change]}]
    return result


def _sarif_message(text: str) -> Json:
    """Escape what SARIF reads in a plain message: `{0}` is a placeholder, and `[a](b)` a link."""
    escaped = re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\[\]]", r"\\\g<0>", words.plain(text)))
    return {"text": escaped}


def _annotations(report: ReviewReport) -> str:
    commands = []
    for finding, _, is_removed, _ in report.placed():
        place = {"file": finding.path, "line": finding.line, "endLine": finding.end_line}
        message = words.plain(finding.message)
        if finding.suggestion is not None:
            message += f"\n\nSuggestion:\n{safe_text(finding.suggestion)}"
        title = f"lurus, on removed line {finding.line}" if is_removed else "lurus"
        level = "notice" if finding.severity == "note" else finding.severity
        commands.append(_workflow_command(level, message, **place, title=title))
    lines = [report.summary, report.taken, *report.notes, *report.earlier_notes]
    summary = words.plain("\n".join(filter(None, lines)))
    commands.append(_workflow_command("notice", summary, title=f"lurus: {report.tally}"))
    return "\n".join(commands)


def _workflow_command(name: str, message: str, **properties: object) -> str:
    def escaped(value: object, special: str) -> str:
        return re.sub(f"[{special}]", lambda found: f"%{ord(found[0]):02X}", str(value))

    fields = [f"{key}=" + escaped(value, "%\r\n:,") for key, value in properties.items()]
    return safe_text(f"::{name} {','.join(fields)}::" + escaped(message, "%\r\n"))


def _github(report: ReviewReport) -> Json:
    notes = [*report.notes, *report.earlier_notes]
    blocks = [f"**lurus review:** {report.tally}.", words.markdown_line(report.taken)]
    blocks += [f"- {words.markdown_line(note)}" for note in notes]
    blocks += map(words.markdown, report.verdicts)
    note = "The rest does not fit here. What was left out is in the log."
    body = words.fitting(blocks, MAX_BODY_CHARS, note)
    review = {
        "event": "COMMENT",
        "body": f"{body}\n\n{_marker(digest(json.dumps([report.tally, *notes])))}",
        "comments": list(map(_github_comment, report.placed())),
    }
    return ({"commit_id": report.commit} if report.commit else {}) | review


def _github_comment(placed: PlacedFinding) -> Json:
    finding, side = placed.finding, "LEFT" if placed.is_removed else "RIGHT"
    blocks = [f"**{finding.severity.capitalize()}**", words.markdown(finding.message)]
    if finding.suggestion is not None:
        blocks.append(fenced(finding.suggestion, "suggestion"))
    comment: Json = {"path": finding.path, "line": finding.end_line, "side": side}
    if finding.end_line != finding.line:
        comment |= {"start_line": finding.line, "start_side": side}
    # Without the count, which a new finding on the same line may take from an old one.
    place = placed.fingerprint.partition("-")[0]
    return comment | {"body": "\n\n".join([*blocks, _marker(place)])}


def _marker(fingerprint: str) -> str:
    """Return the hidden last line by which a later review knows what was posted."""
    return f"<!-- lurus:{fingerprint} -->"


def _gitlab(report: ReviewReport) -> list[Json]:
    severities = {"error": "critical", "warning": "major", "note": "info"}
    return [
        {
            "description": words.plain(finding.message),
            "check_name": "lurus",
            "fingerprint": fingerprint,
            "severity": severities[finding.severity],
            "location": {
                "path": finding.path,
                "lines": {"begin": finding.line, "end": finding.end_line},
            },
        }
        for finding, _, _, fingerprint in report.placed()
    ]


def _rdjson(report: ReviewReport) -> Json:
    severities = {"error": "ERROR", "warning": "WARNING", "note": "INFO"}
    diagnostics = []
    for finding, *_ in report.placed():
        lines = {"start": {"line": finding.line}, "end": {"line": finding.end_line}}
        diagnostic: Json = {
            "message": words.markdown(finding.message),  # reviewdog posts it as Markdown
            "severity": severities[finding.severity],
            "location": {"path": finding.path, "range": lines},
        }
        if finding.suggestion is not None:
            diagnostic["suggestions"] = [{"range": lines, "text": finding.suggestion}]
        diagnostics.append(diagnostic)
    return {"source": {"name": "lurus"}, "diagnostics": diagnostics}


FORMATS: dict[str, Callable[[ReviewReport], object]] = {
    "text": _text,
    "json": _json,
    "sarif": _sarif,
    "annotations": _annotations,
    "github": _github,
    "gitlab": _gitlab,
    "rdjson": _rdjson,
}
