"""Applies a patch's hunks to a text. As in `matching.py`, every other byte survives."""

from __future__ import annotations

from itertools import groupby

from lurus_server.tools.editing.diffs import split_lines
from lurus_server.tools.editing.matching import line_ending, merge
from lurus_server.tools.editing.patch_format import Hunk
from lurus_server.tools.editing.placing import place_hunks
from lurus_server.tools.files.view import BOM


def apply_hunks(text: str, hunks: list[Hunk]) -> tuple[str, list[str]]:
    """Return the new text, and a sentence on each hunk that may have gone to the wrong place."""
    bom = BOM if text.startswith(BOM) else ""
    text = text.removeprefix(BOM)
    ending, unended = line_ending(text), bool(text) and not text.endswith("\n")
    lines = split_lines(text + ending if unended else text)
    places, doubts = place_hunks(lines, hunks)
    parts: list[str] = []
    at = 0
    for place in places:
        found, alike = lines[place.start : place.end], place.has_same_columns
        parts += [*lines[at : place.start], *_changed(found, place.hunk, ending, alike=alike)]
        at = place.end
    new = "".join(parts + lines[at:])
    if unended and new.endswith("\n"):
        new = new.removesuffix(ending if new.endswith(ending) else "\n")
    return bom + new, doubts


def _changed(found: list[str], hunk: Hunk, ending: str, *, alike: bool) -> list[str]:
    """Return what takes the place of `found`. Its columns are the hunk's if they are `alike`."""
    parts: list[str] = []
    at = 0
    for is_context, group in groupby(hunk.lines, lambda line: line[0] == " "):
        run = list(group)
        old, new = ("".join(f"{text}\n" for sign, text in run if sign != other) for other in "+-")
        start, at = at, at + old.count("\n")
        kept = "".join(found[start:at])
        if is_context:
            parts.append(kept)
        elif alike and old and new:
            parts.append(merge(kept, old, new, ending))
        else:
            parts.append(new.replace("\n", ending))
    return parts
