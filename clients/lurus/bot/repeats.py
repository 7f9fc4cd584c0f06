"""Tells which findings earlier comments have told already.

A comment's marker names its line and severity. One line may have several faults, and a model
rewords each in every review, so a repeat must also share most of its words with the comment.
"""

from __future__ import annotations

import re
from typing import Any

_MARKER = re.compile(r"(?m)^(<!-- lurus:\w+ -->)\r?$")
_SEVERITY = re.compile(r"(?m)^\*\*(?:Error|Warning|Note)\*\*\r?$")
_SUGGESTION = re.compile(r"(?m)^`{3,}suggestion\r?$")
_ALIKE = 0.6  # below it a finding is posted, since a repeat costs less than a fault untold


def marked_in(bodies: list[str]) -> dict[str, list[set[str]]]:
    """Return the words of the findings in some bodies, by marker. A review's body may list many."""
    marked: dict[str, list[set[str]]] = {}
    for body in bodies:
        pieces = _MARKER.split(body)
        for text, marker in zip(pieces[::2], pieces[1::2], strict=False):
            marked.setdefault(marker, []).append(_words(text))
    return marked


def unsaid(
    comments: list[dict[str, Any]], posted: dict[str, list[set[str]]]
) -> list[dict[str, Any]]:
    """Return the comments that repeat none. Each earlier one stands only for the likest."""
    pairs = []
    for new, comment in enumerate(comments):
        text, _, marker = comment["body"].rpartition("\n")
        words = _words(text)
        for old, earlier in enumerate(posted.get(marker, ())):
            pairs.append((_likeness(words, earlier), new, (marker, old)))
    repeats: dict[int, object] = {}
    for likeness, new, place in sorted(pairs, reverse=True):
        if likeness >= _ALIKE and new not in repeats and place not in repeats.values():
            repeats[new] = place
    return [comment for new, comment in enumerate(comments) if new not in repeats]


def _words(text: str) -> set[str]:
    """Return the stems of a message's longer words, or all of it if it has none."""
    message = _SUGGESTION.split(_SEVERITY.split(text)[-1])[0].lower()
    return {word[:5] for word in re.findall(r"[^\W_]{4,}", message)} or {message.strip()}


def _likeness(one: set[str], other: set[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other))
