"""Text for a person that the daemon and its clients must write alike."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lurus_protocol.events import AttachmentEntry, Outcome


def attachment_name(entry: AttachmentEntry) -> str:
    """Return an attachment's name, with its lines if it has only some."""
    name = entry.get("path") or entry.get("name") or entry.get("mediaType", "")
    if "startLine" in entry or "endLine" in entry:
        return f"{name}:{entry.get('startLine', 1)}-{entry.get('endLine', '')}"
    return name


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_names(names: list[str], most: int = 10) -> str:
    """Join the first of some names, and count the rest."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if names[most:] else shown


def duration(seconds: float) -> str:
    """Word a wait, as `0.5 s`, `12 min` or `1.5 h`."""
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    return f"{seconds / 60:.0f} min" if seconds < 3570 else f"{round(seconds / 3600, 1):g} h"


def why_cancelled(outcome: Outcome) -> str:
    """Return the words to follow "cancelled", unless it was a client that asked for it."""
    causes = {"shutdown": " because lurus was shut down", "signal": " because lurus got a signal"}
    return causes.get(outcome.get("cancelledBy") or "", "")


def fenced(code: str, label: str = "") -> str:
    """Return a code block that nothing in `code` can close."""
    fence = "`" * max(3, max(map(len, re.findall("`+", code)), default=0) + 1)
    return f"{fence}{label}\n{code}\n{fence}"
