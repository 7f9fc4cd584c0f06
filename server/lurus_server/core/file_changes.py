"""Reads one file's unified diff into the form that clients draw, so that none of them parses it."""

from __future__ import annotations

import re
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_protocol.common import FileChange, LineRun, RunKind

_HUNK_HEADER = re.compile(r"(?m)^@@ -(\d+)\S* \+(\d+).*\n")
_CREATED = re.compile(r"(?m)^(--- /dev/null|new file mode)")
_KINDS: dict[str, RunKind] = {"+": "added", "-": "removed"}


def file_change(path: str, diff: str) -> FileChange:
    head, *parts = _HUNK_HEADER.split(diff)
    change: FileChange = {
        "path": path,
        "created": bool(_CREATED.search(head)),
        "added": 0,
        "removed": 0,
        "hunks": [],
    }
    for old, new, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        _add_hunk(change, body, int(old), int(new))
    return change


def _add_hunk(change: FileChange, body: str, old: int, new: int) -> None:
    """Group a hunk's lines. `old` and `new` are its first line's number before and after."""
    runs: list[LineRun] = []
    lines = re.findall(r"(.)(.*)\n(\\.*\n)?", body)  # a backslash says that no line end follows
    for sign, group in groupby(lines, key=lambda line: line[0]):
        texts = [text if unended else f"{text}\n" for _, text, unended in group]
        kind = _KINDS.get(sign, "context")
        runs.append({"kind": kind, "oldLine": old, "newLine": new, "text": "".join(texts)})
        if kind != "context":
            change[kind] += len(texts)
        if kind != "added":
            old += len(texts)
        if kind != "removed":
            new += len(texts)
    change["hunks"].append(runs)
