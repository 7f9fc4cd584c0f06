"""Describes a tool call for the editor: its kind, title, locations and content."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus.acp.editor import Json
from lurus.shared.console import safe_text
from lurus_protocol.display import fenced

if TYPE_CHECKING:
    from lurus_protocol.common import FileChange, LineRun
    from lurus_protocol.events import JobEntry, ToolInput

_KINDS = {"command": "execute", "agent": "think"}  # ACP has our names for the others


def describe(call: ToolInput) -> Json:
    kind = "switch_mode" if call.get("role") == "plan" else _KINDS.get(call["kind"], call["kind"])
    title = call["title"]
    name = title.partition(" ")[0]
    if kind == "execute":  # editors draw this title as the command line
        title = call.get("body", "").strip()[:1000]
    fields: Json = {"title": safe_text(title, one_line=True), "name": name, "kind": kind}
    if call["paths"]:
        line = call["input"].get("offset") if kind == "read" else None
        fields["locations"] = [location(path, line) for path in call["paths"]]
    return fields | {"rawInput": call["input"]}


def location(path: str, line: object) -> Json:
    is_line = type(line) is int and 0 < line < 2**32
    return {"path": path, "line": line} if is_line else {"path": path}


def prose(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}


def escaped(text: str) -> str:
    """Escape whatever would make Markdown of a sentence: it could hide text, or load an image."""
    return re.sub(r"[\\`*\[\]<&~]|(?<![^\W_])_|^[#>+=|-]", r"\\\g<0>", safe_text(text), flags=re.M)


def plain(text: str) -> Json:
    return prose(escaped(text))


def job_title(job: JobEntry) -> str:
    state = f"exit code {job['exitCode']}" if job["state"] == "exited" else job["state"]
    return safe_text(f"Job {job['job']} ({state}): {job['command']}", one_line=True)


def verbatim(text: str, language: str = "") -> Json:
    """Wrap text in a code fence, since in the editor's Markdown it could hide or load an image."""
    return prose(fenced(safe_text(text).rstrip(), language))


def diff(path: str, before: str | None, after: str) -> Json:
    return {"type": "diff", "path": path, "oldText": before, "newText": after}


def first_changed_line(change: FileChange) -> int | None:
    runs = (run for hunk in change["hunks"] for run in hunk)
    return next((run["newLine"] for run in runs if run["kind"] != "context"), None)


def hunks(change: FileChange) -> list[Json]:
    """Return a diff for each hunk, for an edit whose whole texts we were not given."""

    def without(kind: str, runs: list[LineRun]) -> str:
        return "".join(run["text"] for run in runs if run["kind"] != kind)

    path = change["path"]
    if change["created"]:
        return [diff(path, None, "".join(run["text"] for hunk in change["hunks"] for run in hunk))]
    return [
        diff(path, without("added", runs), without("removed", runs)) for runs in change["hunks"]
    ]
