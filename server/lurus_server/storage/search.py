"""Finds the sessions in whose title and conversation some words stand."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import text_of
from lurus_server.core.text import one_line
from lurus_server.storage.reader import JournalReader

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionEntry
    from lurus_server.storage.records import Record

# Most of a journal is tool results, which this passes over without parsing them.
_WANTED_LINE = re.compile(
    rb'\{"kind":"(?:prompt"|removed"|rewind"'
    rb'|message","prompt":\d+,"message":\{"role":"(?:assistant|user)")'
)
_BUFFER_BYTES = 1 << 16
_CHARS_BEFORE, _MATCH_CHARS = 30, 120


def search(path: str, entry: SessionEntry, words: list[str]) -> SessionEntry | None:
    """Return the entry if each of the case-folded `words` is in its title or in what was said."""
    title = entry["title"].casefold()
    if not (missing := [word for word in words if word not in title]):
        return entry
    try:
        said = "\n".join(_said(_records(path, missing)))
    except (OSError, ValueError, LookupError, TypeError, LurusError):  # opening it tells why
        return None
    folded = said.casefold()
    if not all(word in folded for word in missing):
        return None
    return {**entry, "match": _around(said, folded.find(missing[0]))}


def _records(path: str, words: list[str]) -> Iterable[Record]:
    """Return the records that hold the conversation, or none if the words cannot be in them."""
    with open(path, "rb", _BUFFER_BYTES) as file:
        lines = list(filter(_WANTED_LINE.match, file))
        if lines and not lines[-1].endswith(b"\n"):  # it is still being written
            del lines[-1]
        raw = b"".join(lines).decode(errors="replace").casefold()
        if not all(orjson.dumps(word)[1:-1].decode() in raw for word in words):
            return ()
        if any(line.startswith(b'{"kind":"rewind"') for line in lines):
            return list(JournalReader(file, Path(path)))
    return map(orjson.loads, lines)


def _said(records: Iterable[Record]) -> list[str]:
    texts: dict[int, list[str]] = {}  # by prompt
    for record in records:
        if record["kind"] == "prompt":
            texts[record["prompt"]] = [record["text"]]
        elif record["kind"] == "removed":
            texts.pop(record["prompt"], None)
        elif record["kind"] == "message":
            message, of_prompt = record["message"], texts.setdefault(record["prompt"], [])
            if message["role"] == "assistant":
                of_prompt.append(text_of(message["content"]))
            elif message["role"] == "user" and record.get("origin") == "steer":
                of_prompt.append(text_of(message["content"][-1:]))
    return [text for of_prompt in texts.values() for text in of_prompt]


def _around(text: str, folded_place: int) -> str:
    place = folded_place
    # Folding makes a few letters longer, such as ß, and none more than three times.
    while (excess := len(text[:place].casefold()) - folded_place) > 0:
        place -= max(1, excess // 3)
    line_start = text.rfind("\n", 0, place) + 1
    start = max(line_start, place - _CHARS_BEFORE)
    shown = one_line(text[start:].partition("\n")[0], _MATCH_CHARS)
    return f"…{shown}" if start > line_start else shown
