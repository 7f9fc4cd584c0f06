"""Writes the diff as the model reads it, in parts that each fit one context."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lurus.review.diff import FileDiff

MAX_PART_CHARS = 50_000
MAX_LINE_CHARS = 5000
CUT = "[the rest of this line is left out]"


class DiffPart(NamedTuple):
    """The part of the diff that one session reviews."""

    text: str
    paths: list[str]


def split(files: Iterable[FileDiff], limit: int) -> list[DiffPart]:
    """Keep each file in one part if it fits one, and otherwise cut it between lines."""
    parts: list[DiffPart] = []
    for file in files:
        for piece in _pieces(file, limit):
            if parts and len(parts[-1].text) + len(piece) <= limit:
                parts[-1] = DiffPart(parts[-1].text + piece, [*parts[-1].paths, file.path])
            else:
                parts.append(DiffPart(piece, [file.path]))
    return parts


def _pieces(file: FileDiff, limit: int) -> Iterator[str]:
    title = f"\nFile {json.dumps(file.path, ensure_ascii=False)}\n{file.header}"
    rows, size = [title], len(title)
    for row in _rows(file):
        if size + len(row) > limit and len(rows) > 1:
            yield "".join(rows)
            rows = [f"{title}(continued from another part)\n"]
            size = len(rows[0])
        rows.append(row)
        size += len(row)
    yield "".join(rows)


def _rows(file: FileDiff) -> Iterator[str]:
    hunk = None
    for line in file.lines:
        heading = "" if line.hunk == hunk else f"@@ {file.headings[line.hunk][:200]}\n"
        hunk = line.hunk
        text = line.text[:MAX_LINE_CHARS] + CUT if len(line.text) > MAX_LINE_CHARS else line.text
        yield f"{heading}{file.number(line) or ''} {line.mark}|{text}\n"
