"""Removes what only a terminal can use from output: escape codes, and overwritten lines."""

from __future__ import annotations

import re
from collections.abc import Callable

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
    """A filter that removes escape codes from text that comes in pieces."""

    def __init__(self, translate: Callable[[str], str] | None = None) -> None:
        """With `translate`, each code is replaced by what that returns for it."""
        self._held, self._translate = "", translate

    def feed(self, text: str) -> str:
        text, self._held = self._held + text, ""
        if "\x1b" not in text:
            return text
        if found := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_ESCAPE)):
            text, self._held = text[: found.start()], found[0]
        if translate := self._translate:
            return _ESCAPE.sub(lambda code: translate(code[0]), text)
        if not _TO_LINE_START.search(text):
            return _ESCAPE.sub("", text)
        return _ESCAPE.sub(lambda code: "\r" if _TO_LINE_START.match(code[0]) else "", text)

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class OverwriteFilter:
    """A filter that keeps the last state of each line that carriage returns rewrite, and CRLFs."""

    def __init__(self) -> None:
        self.dropped = False
        self.line = ""  # the one that has not ended

    def feed(self, text: str) -> str:
        text = self.line + text
        if "\r" in text and _OVERWRITES.search(text):
            text = "\n".join(map(self._last_state, text.split("\n")))
        end = text.rfind("\n") + 1
        if len(text) - end > _MAX_HELD_CHARS:
            end = len(text)
        self.line = text[end:]
        return text[:end]

    def flush(self) -> str:
        line, self.line = self.line, ""
        return line

    def _last_state(self, line: str) -> str:
        start = line.rstrip("\r").rfind("\r") + 1
        self.dropped = self.dropped or bool(line[:start].strip())
        return line[start:]


def plain_text(text: str) -> str:
    """Return a whole text as both filters leave it."""
    escapes, overwrites = EscapeFilter(), OverwriteFilter()
    return overwrites.feed(escapes.feed(text) + escapes.flush()) + overwrites.flush()
