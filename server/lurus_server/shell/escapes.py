"""Removes what only a terminal can use from output: escape codes, and overwritten lines."""

from __future__ import annotations

import re

# ECMA-48's control sequences, its strings (titles, links) and its short escapes.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|[\]P_][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"
    r"|[()][0-~]|[78=>DEMc])"
)
_UNFINISHED = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]P_][^\x07\x1b\n]{0,4096}\x1b?|[()])?\Z"
)
_LONGEST_ESCAPE = 4100
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")  # Node's spinners write this for a carriage return
_OVERWRITES = re.compile(r"\r[^\r\n]")
_MAX_HELD_CHARS = 64 * 1024


class EscapeFilter:
    """Removes escape codes from text that comes in pieces."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if "\x1b" not in text:
            return text
        if found := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_ESCAPE)):
            text, self._held = text[: found.start()], found[0]
        if not _TO_LINE_START.search(text):
            return _ESCAPE.sub("", text)
        return _ESCAPE.sub(lambda code: "\r" if _TO_LINE_START.match(code[0]) else "", text)

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class OverwriteFilter:
    """Keeps the last state of each line that carriage returns rewrite. CRLF endings stay."""

    def __init__(self) -> None:
        self.dropped = False
        self._line = ""  # the one that has not ended

    def feed(self, text: str) -> str:
        text = self._line + text
        if "\r" in text and _OVERWRITES.search(text):
            text = "\n".join(map(self._last_state, text.split("\n")))
        end = text.rfind("\n") + 1
        if len(text) - end > _MAX_HELD_CHARS:
            end = len(text)
        self._line = text[end:]
        return text[:end]

    def flush(self) -> str:
        line, self._line = self._line, ""
        return line

    def _last_state(self, line: str) -> str:
        start = line.rstrip("\r").rfind("\r") + 1
        self.dropped = self.dropped or bool(line[:start].strip())
        return line[start:]


def plain_text(text: str) -> str:
    """Return a whole text as both filters leave it."""
    escapes, overwrites = EscapeFilter(), OverwriteFilter()
    return overwrites.feed(escapes.feed(text) + escapes.flush()) + overwrites.flush()
