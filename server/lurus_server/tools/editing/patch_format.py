"""Parses the patch format of OpenAI's Codex, on which GPT models are trained.

*** Begin Patch
*** Add File: PATH          then lines that start with `+`
*** Delete File: PATH
*** Update File: PATH       then perhaps `*** Move to: PATH`, then hunks
@@ a line above the change  may be bare, and left out before the first hunk
 context, -removed, +added
*** End of File             pins the hunk to the file's end
*** End Patch
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line

MAX_FILES = 200
MAX_HUNKS = 2000
BEGIN, END = "*** Begin Patch", "*** End Patch"
_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File:(.*)")
_MOVE = "*** Move to:"
_END_OF_FILE = "*** End of File"


class Hunk(NamedTuple):
    anchors: list[str]  # lines to pass on the way to it, the outermost first
    lines: list[tuple[str, str]]  # each with its sign: " ", "-" or "+"
    at_end: bool = False

    def side(self, sign: str) -> list[str]:
        """Return the lines before the change for "-", and after it for "+"."""
        return [text for mark, text in self.lines if mark in (" ", sign)]


class FileSection(NamedTuple):
    """What a patch says under one header."""

    action: str  # Add, Delete or Update
    path: str
    move_to: str | None
    hunks: list[Hunk]  # an added file has one
    text: str  # as it was written, with its header

    @property
    def content(self) -> str:
        """Return the text of an added file."""
        return "".join(f"{line}\n" for line in self.hunks[0].side("+"))


def parse_patch(patch: str) -> list[FileSection]:
    lines = [line.rstrip("\r") for line in patch.strip().split("\n")]
    if re.fullmatch(r"(apply_patch )?<<['\"]?EOF['\"]?", lines[0]) and lines[-1] == "EOF":
        lines = lines[1:-1]  # GPT-4.1 wraps it as it would for a shell
    if len(lines) < 2 or lines[0].strip() != BEGIN or lines[-1].strip() != END:
        raise ToolError(f"A patch starts with the line {BEGIN} and ends with {END}. Send it whole.")
    groups: list[tuple[int, list[str]]] = []
    in_update = False
    for number, line in enumerate(lines[1:-1], 2):
        # Within an update, an indented header is a line of context.
        if header := _HEADER.fullmatch(line.rstrip() if in_update else line.strip()):
            groups.append((number, [header[0]]))
            in_update = header[1] == "Update"
        elif groups:
            groups[-1][1].append(line)
        elif line.strip():
            raise _bad(number, line, "*** Add File:, *** Update File: or *** Delete File:")
    if not 0 < len(groups) <= MAX_FILES:
        raise ToolError(f"A patch takes 1 to {MAX_FILES} files, not {len(groups):,}. Correct it.")
    sections = [_section(number, group) for number, group in groups]
    if sum(len(section.hunks) for section in sections) > MAX_HUNKS:
        raise ToolError(f"A patch takes {MAX_HUNKS:,} hunks. Split it.")
    return sections


def destination(sections: list[FileSection]) -> str | None:
    """Return where one file's sections move it, unless that is where it is."""
    here = os.path.normpath(sections[0].path)
    moves = [s for s in sections if s.move_to and os.path.normpath(s.move_to) != here]
    if moves and moves[0] is not sections[-1]:
        raise ToolError(f"The patch names {here} again after moving it. Send two patches.")
    return moves[0].move_to if moves else None


def _section(start: int, lines: list[str]) -> FileSection:
    header = _HEADER.fullmatch(lines[0])
    assert header
    action, path, move_to = header[1], header[2].strip(), None
    body = list(enumerate(lines[1:], start + 1))
    if action == "Update" and body and body[0][1].startswith(_MOVE):
        move_to = body.pop(0)[1].removeprefix(_MOVE).strip()
    if "" in (path, move_to):
        raise _bad(start, lines[0], "a header with a path")
    hunks = _hunks(body) if action == "Update" else _whole_file(action, body)
    if action == "Update" and not hunks and not move_to:
        raise ToolError(f"The update of {one_line(path)} has no lines. Add a hunk, or drop it.")
    return FileSection(action, path, move_to, hunks, "\n".join(lines))


def _whole_file(action: str, body: list[tuple[int, str]]) -> list[Hunk]:
    while body and not body[-1][1].strip():
        body.pop()
    for number, line in body:
        if action == "Delete" or not line.startswith("+"):
            raise _bad(number, line, "a header" if action == "Delete" else "a line after a +")
    return [Hunk([], [("+", line[1:]) for _, line in body])] if action == "Add" else []


def _hunks(body: list[tuple[int, str]]) -> list[Hunk]:
    hunks = [Hunk([], [])]
    for number, line in body:
        bare = line.rstrip()
        if bare == "@@" or bare.startswith("@@ "):
            if hunks[-1].lines:
                hunks.append(Hunk([], []))
            if bare[3:]:
                hunks[-1].anchors.append(bare[3:])
        elif hunks[-1].at_end:
            if bare:
                raise _bad(number, line, "@@ or a header")
        elif bare == _END_OF_FILE and hunks[-1].lines:
            hunks[-1] = hunks[-1]._replace(at_end=True)
        elif line[:1] in ("", " ", "-", "+"):  # models drop the space of an empty context line
            hunks[-1].lines.append((line[:1] or " ", line[1:]))
        else:
            raise _bad(number, line, "a line after a space, - or +")
    return [hunk for hunk in hunks if hunk.lines]


def _bad(number: int, line: str, expected: str) -> ToolError:
    found = one_line(line, 100)
    return ToolError(f"Line {number} of the patch is {found!r}, but must be {expected}. Mend it.")
