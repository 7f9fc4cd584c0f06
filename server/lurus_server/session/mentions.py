"""Finds the `@path`s in a prompt, leaving addresses, decorators and code alone."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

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


def mentioned_paths(text: str, exists: Callable[[str], bool]) -> list[str]:
    """List the mentions that exist, or look so much like a path that their absence is news."""
    paths: dict[str, None] = {}
    for match in _CODE_OR_MENTION.finditer(text):
        quoted, word = match.groups()
        if quoted:
            paths[quoted] = None
        elif word and not _DECORATED.match(text, match.end()):
            bare = word.rstrip(_PUNCTUATION)
            if found := next((each for each in (word, bare) if bare and exists(each)), None):
                paths[found] = None
            elif "(" not in bare and ("/" in bare or _EXTENSION.search(bare)):
                paths[bare] = None
    return list(paths)
