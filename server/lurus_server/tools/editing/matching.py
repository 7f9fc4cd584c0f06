"""Locating text forgivingly, and replacing it exactly.

File text is decoded with `surrogateescape`, so every byte survives. The model never sees a BOM,
a carriage return before a newline, or an undecodable byte, and often misses trailing spaces and
typographic punctuation. So we search a simplified view of the text, but write only the original:
whatever the model's old and new text have in common is copied from the file.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import accumulate

from lurus_server.core.errors import ToolError
from lurus_server.tools.editing.diffs import gaps, split_lines
from lurus_server.tools.editing.encodings import refuse_unsafe_matches
from lurus_server.tools.files.view import BOM, decode, readable

Span = tuple[int, int]

_MAX_PLACES_NAMED = 10
_LOOKALIKES = {
    "\u2018\u2019\u201a\u201b": "'",
    "\u201c\u201d\u201e\u201f": '"',
    "\u2010\u2011\u2012\u2013\u2014\u2212": "-",
    "\u00a0\u2007\u2009\u202f": " ",
}


class NotFound(ToolError):
    """The text to change is not in the file."""

    def __init__(self, message: str, wanted: str) -> None:
        super().__init__(message)
        self.wanted = wanted


def replace(text: str, old: str, new: str, *, everywhere: bool = False) -> tuple[str, list[int]]:
    """Return the edited text, and the line on which each replaced place began."""
    bom = BOM if text.startswith(BOM) else ""
    text, ending = text.removeprefix(BOM), line_ending(text)
    if bom:
        old, new = old.removeprefix(BOM), new.removeprefix(BOM)
    old, new = _unix(old), _unix(new)
    spans = _locate(text, old, everywhere)
    # Read's numbered lines do not show that the last one has no ending.
    unended = not spans and old.strip() and old.endswith("\n") and not text.endswith("\n")
    if unended:
        text += ending
        spans = _locate(text, old, everywhere)
    if not spans:
        raise NotFound(f"old_string was not found. {_hint(text, old)}", old)
    lines = _line_numbers(text, spans)
    if len(spans) > 1 and not everywhere:
        raise ToolError(
            f"old_string matches {len(spans):,} places, at {name_lines(lines)}. "
            "Add surrounding lines until it is unique, or set replace_all."
        )
    refuse_unsafe_matches(text, spans)
    edited = _spliced(text, spans, old, new, ending)
    return bom + (edited.removesuffix(ending) if unended else edited), lines


def rewrite(text: str, content: str) -> str:
    """Return `content` as a replacement for all of `text`, with its BOM and line endings."""
    if text.startswith(BOM):
        return BOM + rewrite(text[1:], content.removeprefix(BOM))
    if "\n" not in text:  # it has no ending of its own to keep
        return merge(text, _shown(text), content, "\n")
    return merge(text, _shown(text), _unix(content), line_ending(text))


def as_saved(saved: bytes, unsaved: str) -> bytes:
    """Return the bytes that a file would have once an editor's text for it is saved."""
    return rewrite(decode(saved), unsaved).encode(errors="surrogateescape")


def name_lines(lines: list[int]) -> str:
    distinct = list(dict.fromkeys(lines))
    named = ", ".join(map(str, distinct[:_MAX_PLACES_NAMED]))
    more = " and later" if len(distinct) > _MAX_PLACES_NAMED else ""
    return f"lines {named}{more}" if len(distinct) > 1 else f"line {named}"


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n") if "\r" in text else text


def _shown(text: str) -> str:
    """Return what Read shows, near enough: its columns are those of `text`."""
    return _unix(readable(text))


def plain(text: str) -> str:
    """Return the text with ASCII for its typographic quotes, dashes and spaces."""
    if text.isascii():
        return text
    for fancy, simple in _LOOKALIKES.items():
        for character in fancy:
            text = text.replace(character, simple)
    return text


def _trimmed(text: str) -> str:
    """Remove the spaces before each newline."""
    *ended, last = text.split("\n")
    return "\n".join([*(line.rstrip(" \t\r") for line in ended), last])


def line_ending(text: str) -> str:
    return "\r\n" if "\r" in text and 2 * text.count("\r\n") > text.count("\n") else "\n"


def _locate(text: str, old: str, everywhere: bool) -> list[Span]:
    """Return the places that the strictest successful comparison finds."""
    view, needle = _shown(text), old
    spans = _find(view, needle, everywhere)
    if not spans and old.strip():
        view, needle = _trimmed(plain(view)), _trimmed(plain(needle))
        spans = _find(view, needle, everywhere)
        bare = needle.rstrip(" \t\r")
        if not spans and bare != needle and bare.strip():
            # Its last spaces may go only at the end of a line: "x = 1 " is not in "x = 12".
            spans = [(a, b - 1) for a, b in _find(f"{view}\n", f"{bare}\n", everywhere)]
    if not spans or len(view) == len(text):
        return spans
    view_starts, text_starts = _line_starts(view), _line_starts(text)

    def origin(offset: int) -> int:
        line = bisect_right(view_starts, offset) - 1
        return text_starts[line] + offset - view_starts[line]

    return [(origin(start), origin(end)) for start, end in spans]


def _find(view: str, needle: str, everywhere: bool) -> list[Span]:
    starts = []
    at = view.find(needle) if needle else -1
    while at >= 0:
        starts.append(at)
        at = view.find(needle, at + len(needle))
    if len(starts) == 1 and not everywhere:
        overlapping = view.find(needle, starts[0] + 1, starts[0] + 2 * len(needle))
        if overlapping >= 0:
            starts.append(overlapping)
    return [(start, start + len(needle)) for start in starts]


def _line_starts(text: str) -> list[int]:
    return list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))


def _line_numbers(text: str, spans: list[Span]) -> list[int]:
    numbers, line, at = [], 1, 0
    for start, _ in spans:
        line, at = line + text.count("\n", at, start), start
        numbers.append(line)
    return numbers


def _hint(text: str, old: str) -> str:
    wanted = [line.strip() for line in old.strip().split("\n")]
    if all(re.match(r"\d+(\t|$)", line) for line in wanted):
        return "Leave out the line numbers that Read puts before each line."
    view = "\n".join(line.strip() for line in text.split("\n"))
    for needle, finding in (
        ("\n".join(wanted), "It differs in indentation from the text at"),
        (wanted[0], "Its first line, but not all the rest, is at"),
    ):
        if spans := _find(view, needle, everywhere=True):
            return f"{finding} {name_lines(_line_numbers(view, spans))}. Copy it exactly."
    return "Read the file and copy the text exactly."


def _spliced(text: str, spans: list[Span], old: str, new: str, ending: str) -> str:
    parts, at = [], 0
    merged: dict[str, str] = {}
    for start, end in spans:
        found = text[start:end]
        if found not in merged:
            merged[found] = merge(found, old, new, ending)
        parts += [text[at:start], merged[found]]
        at = end
    return "".join([*parts, text[at:]])


def merge(found: str, old: str, new: str, ending: str) -> str:
    """Return `new`, with the file's own characters wherever it keeps a part of `old`."""
    if found == old.replace("\n", ending):
        return new.replace("\n", ending)
    old_lines, new_lines = split_lines(old), split_lines(new)
    found_lines = [*split_lines(found), ""]  # a last line of mere spaces may have matched nothing
    parts, at = [], 0
    for i, old_end, j, new_end in gaps(old_lines, new_lines):
        parts += found_lines[at:i]
        pairs = min(old_end - i, new_end - j)
        parts += (
            _merge_line(found_lines[i + n], old_lines[i + n], new_lines[j + n], ending)
            for n in range(pairs)
        )
        parts += (line.replace("\n", ending) for line in new_lines[j + pairs : new_end])
        at = old_end
    return "".join(parts + found_lines[at:])


def _merge_line(found: str, old: str, new: str, ending: str) -> str:
    if not new.endswith("\n"):
        ending = ""
    elif found.endswith("\n"):
        ending = "\r\n" if found.endswith("\r\n") else "\n"
    found, old, new = (_unix(line).removesuffix("\n") for line in (found, old, new))
    # Only trailing spaces can make the lengths differ, so columns agree.
    unseen = found[len(old) :] if old.strip() and new.strip() else ""
    found = found[: len(old)] + old[len(found) :]
    if found == old:
        return new + unseen + ending
    old_words, new_words = (re.findall(r"\w+|.", line) for line in (old, new))
    columns = list(accumulate(map(len, old_words), initial=0))
    parts, at = [], 0
    for i, old_end, j, new_end in gaps(old_words, new_words):
        parts += [found[at : columns[i]], *new_words[j:new_end]]
        at = columns[old_end]
    return "".join([*parts, found[at:], unseen, ending])
