"""Describes a tool call for the editor: its kind, title, locations and content."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lurus.shared.console import safe_text
from lurus.shared.progress import describe_call
from lurus_protocol.markdown import fenced

if TYPE_CHECKING:
    from lurus.acp.editor import Json
    from lurus_protocol.events import JobEntry

_KINDS = {
    "Read": "read",
    "Write": "edit",
    "Edit": "edit",
    "apply_patch": "edit",
    "WebFetch": "fetch",
    "Grep": "search",
    "Glob": "search",
    "Bash": "execute",
    "Agent": "think",
    "ExitPlanMode": "switch_mode",
}


def describe(name: str, input_: Json, cwd: str) -> Json:
    kind = _KINDS.get(name, "other")
    title = safe_text(describe_call(name, input_), one_line=True)
    if name == "Bash":  # editors draw this title as the command line
        place = f"(in {input_['workdir']}) " if input_.get("workdir") else ""
        title = safe_text(f"{place}{input_.get('command', '')}".strip()[:1000], one_line=True)
    elif name == "Job":
        title = f"{'Stop' if input_.get('stop') else 'Read'} job {input_.get('id')!r:.20}"
    fields: Json = {"title": title, "name": name, "kind": kind, "rawInput": input_}
    path = input_.get("file_path", input_.get("path"))
    if kind in ("read", "edit", "search") and isinstance(path, str):
        path = os.path.expanduser(path) if path.startswith("~/") else path
        line = input_.get("offset")
        fields["locations"] = [location(os.path.normpath(os.path.join(cwd, path)), line)]
    return fields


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


def first_changed_line(patch: str) -> int | None:
    found = re.search(r"^@@ -\S+ \+(\d+).*\n((?: .*\n)*)", patch, re.MULTILINE)
    return int(found[1]) + found[2].count("\n") if found else None


def hunks(path: str, patch: str) -> list[Json]:
    """Return a diff for each hunk of a patch, for an edit whose whole texts we were not given."""
    head, *bodies = re.split(r"^@@ .*\n", patch, flags=re.MULTILINE)
    is_new = head.startswith(("--- /dev/null", "diff --git"))
    diffs = []
    for body in bodies or [""] * is_new:
        lines = re.findall(r"^([ +-])(.*)\n(\\)?", body, re.MULTILINE)
        before, after = (
            "".join(text if last else f"{text}\n" for sign, text, last in lines if sign != other)
            for other in "+-"
        )
        diffs.append(diff(path, None if is_new else before, after))
    return diffs
