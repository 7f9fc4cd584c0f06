"""Splits a patch into one Edit or Write for each file, which is how rules and hooks know them."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.tools.base import tool_spec
from lurus_server.tools.changes import load
from lurus_server.tools.editing import EditingTool, Revision
from lurus_server.tools.files import STRING, is_binary
from lurus_server.tools.hunks import apply_hunks
from lurus_server.tools.patch_format import BEGIN, END, parse_patch
from lurus_server.tools.revising import revise_text, whole_text
from lurus_server.tools.write import Write

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.policy.access import Access
    from lurus_server.tools.base import Tool
    from lurus_server.tools.editing import Original
    from lurus_server.tools.files import Files
    from lurus_server.tools.patch_format import Section


def split_by_file(patch: str) -> list[tuple[Tool, Json]]:
    by_file: dict[str, list[Section]] = {}
    for section in parse_patch(patch):
        by_file.setdefault(os.path.normpath(section.path), []).append(section)
    parts: list[tuple[Tool, Json]] = []
    for sections in by_file.values():
        path, move_to = sections[0].path, _destination(sections)
        if [section.action for section in sections] == ["Add"]:
            parts.append((_WRITE, {"file_path": path, "content": _content(sections[0])}))
            continue
        text = "\n".join([BEGIN, *(section.text for section in sections), END])
        fields = {"patch": text, **_sides(sections)}
        # The source comes first: it is read only once that is allowed.
        parts.append((_PATCH, {"file_path": path, **fields}))
        if move_to:
            parts.append((_ARRIVAL, {"file_path": move_to, **fields}))
    return parts


class _FilePatch(EditingTool):
    """Changes, deletes or moves away one file. The two strings are there for hooks to read."""

    spec = tool_spec(
        "Edit", "", dict.fromkeys(("file_path", "patch"), STRING),
        dict.fromkeys(("old_string", "new_string"), STRING),
    )  # fmt: skip

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        sides = _sides(parse_patch(parsed["patch"]))
        if any(parsed.get(key, text) != text for key, text in sides.items()):
            raise ToolError(
                "A hook or the user changed old_string or new_string, but in this call only "
                "`patch` takes effect. Nothing was written. Tell the user."
            )
        return parsed

    def access(self, input_: Json) -> Access:
        sections = parse_patch(input_["patch"])
        verb = (
            "Delete" if sections[-1].action == "Delete" else "Move" * bool(_destination(sections))
        )
        return super().access(input_)._replace(verb=verb if self is _PATCH else "")

    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        name, sections = files.name(path), parse_patch(input_["patch"])
        text, notes = _patched(files, path, original, sections)
        if text is None or _destination(sections):
            written = files.workspace.cwd / files.workspace.expand(input_["file_path"])
            if written.is_symlink():  # `path` is its target
                raise ToolError(f"{files.name(written)} is a link. Move or delete it by a command.")
            return Revision(None, f"Deleted {name}." * (text is None), known=False)
        if original and text == original.text:
            return Revision(text, "", original.known)
        stale = original and path in files.seen and not original.known
        notes += ["The file has changed in other ways since you read it."] * bool(stale)
        known = not original or original.known or any(s.action == "Add" for s in sections)
        return Revision(text, " ".join([f"Edited {name}.", *notes]), known)


class _Arrival(_FilePatch):
    """Creates the file that a patch moves another to."""

    spec = _FilePatch.spec | {"name": "Write"}

    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        sections = parse_patch(input_["patch"])
        source = files.workspace.resolve(sections[0].path)
        if original:
            raise ToolError(f"{files.name(path)} exists. Delete it first, or move to another name.")
        if not files.policy.may_show(source):  # it would be readable under its new name
            raise ToolError(f"{files.name(source)} may not be read. Move it with a command.")
        moved = load(files, source)
        text, notes = _patched(files, source, moved, sections)
        report = " ".join([f"Moved {files.name(source)} to {files.name(path)}.", *notes])
        return Revision(text, report, bool(moved and moved.known), moved)


def _patched(
    files: Files, path: Path, original: Original | None, sections: list[Section]
) -> tuple[str | None, list[str]]:
    """Return a file's text after its sections, or None if it is deleted, and notes on it."""
    text, notes = original.text if original else None, []
    for section in sections:
        if section.action == "Add":
            if text is not None:
                raise ToolError(f"{files.name(path)} exists. Update it, or delete it first.")
            text = whole_text(path, original, _content(section))
        elif text is None:
            raise files.missing(path)
        elif section.action == "Delete":
            text = None
        elif original and is_binary(original.data):
            raise ToolError(f"{files.name(path)} is binary or UTF-16. Change it with a command.")
        elif section.hunks:
            change = partial(apply_hunks, hunks=section.hunks)
            text, doubts = revise_text(files, path, text, change)
            notes += doubts
    return text, notes


def _destination(sections: list[Section]) -> str | None:
    """Return where the file is moved, unless that is where it is."""
    here = os.path.normpath(sections[0].path)
    moves = [s for s in sections if s.move_to and os.path.normpath(s.move_to) != here]
    if moves and moves[0] is not sections[-1]:
        raise ToolError(f"The patch names {here} again after moving it. Send two patches.")
    return moves[0].move_to if moves else None


def _content(section: Section) -> str:
    return "".join(f"{line}\n" for line in section.hunks[0].side("+"))


def _sides(sections: list[Section]) -> dict[str, str]:
    hunks = [hunk for section in sections for hunk in section.hunks]
    return {
        key: "\n".join(line for hunk in hunks for line in hunk.side(sign))
        for key, sign in (("old_string", "-"), ("new_string", "+"))
    }


_WRITE, _PATCH, _ARRIVAL = Write(), _FilePatch(), _Arrival()
