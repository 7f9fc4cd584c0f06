"""Finds the `@path`s in a prompt, leaving addresses, decorators and code alone."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

_CODE = r"```(?s:.*?)(?:```|\Z)|`[^`\n]*+`"
_MENTION = r"""(?<![^\s(\["'])@(?:"([^"\n\0]{1,4096}+)"|([^\s"@`\0]{1,4096}))"""
# With any backtracking inside a line, a list of `@path` lines takes exponential time.
_DECORATED = re.compile(
    r"[ \t\r]*+\n\s*+(?:@[\w.].*+\n\s*+){0,20}(?:def|class|async|export|public)\b"
)
_CODE_OR_MENTION = re.compile(f"{_CODE}|{_MENTION}")
# A long last part is more often a name in code, as in `@pytest.fixture`, than an extension.
_LONG_EXTENSIONS = "swift|scala|proto|ipynb|jsonl?|jsonc|graphql|gradle|svelte|properties|markdown"
_EXTENSION = re.compile(rf"^\.\w|\.(?:[A-Za-z]\w{{0,3}}|{_LONG_EXTENSIONS})\Z")
_PUNCTUATION = ".,;:!?)]}'"
_LINES = r"(?::|#L?)([1-9]\d{0,8})(?:-L?([1-9]\d{0,8})|:\d{1,9})?"  # or a line and a column


class Mention(NamedTuple):
    path: str
    start: int | None = None  # the first and the last line
    end: int | None = None


def mentions(text: str, exists: Callable[[str], bool]) -> list[Mention]:
    """List the mentions that exist, or look so much like a path that their absence is news."""
    found: dict[Mention, None] = {}
    for match in _CODE_OR_MENTION.finditer(text):
        quoted, word = match.groups()
        if quoted:
            found[_with_lines(quoted, re.compile(_LINES).match(text, match.end()))] = None
        elif word and not _DECORATED.match(text, match.end()):
            bare = word.rstrip(_PUNCTUATION)
            lines = re.search(rf"{_LINES}\Z", bare)
            path = bare[: lines.start()] if lines else bare
            if whole := next((each for each in (word, bare) if bare and exists(each)), None):
                found[Mention(whole)] = None
            elif (lines and path and exists(path)) or (
                "(" not in path and ("/" in path or _EXTENSION.search(path))
            ):
                found[_with_lines(path, lines)] = None
    return list(found)


def _with_lines(path: str, lines: re.Match[str] | None) -> Mention:
    return Mention(path, int(lines[1]), int(lines[2] or lines[1])) if lines else Mention(path)
