"""Words the changes that are uncertain or left out, grouped by their reason."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from lurus.shared.console import safe_text
from lurus_protocol.display import counted, first_names

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile

_NAMED_PATHS = 10
_NAMED_CHANGES = 100


def describe_skipped(label: str, files: Iterable[SkippedFile], *, whole: bool = False) -> list[str]:
    """Return a line for each reason, with its certainty and its first paths, or all if `whole`."""
    groups: dict[tuple[str | None, str], list[str]] = {}
    for file in files:
        groups.setdefault((file.get("certainty"), file["reason"]), []).append(file["path"])
    lines = []
    for (certainty, reason), paths in groups.items():
        heading = f"{label} ({certainty})" if certainty else label
        shown = ["the whole project" if path == "." else path for path in paths]
        names = first_names(shown, len(shown) if whole else _NAMED_PATHS)
        lines.append(safe_text(f"{heading}: {names}: {reason}", one_line=True))
    return lines


def safe_names(names: list[str], most: int = _NAMED_PATHS) -> str:
    return safe_text(first_names(names, most), one_line=True)


def describe_changed(names: list[str]) -> list[str]:
    """Return the line that lists a prompt's `changedFiles`, if it has any."""
    files = counted(len(names), "file")
    return [f"Changed {files}: {safe_names(sorted(names), _NAMED_CHANGES)}"] if names else []


def describe_uncertain(changes: Iterable[SkippedFile]) -> list[str]:
    """Return what a person is told of a prompt's `uncertainChanges`."""
    return describe_skipped("Changed", changes)
