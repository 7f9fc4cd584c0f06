"""Tells the sessions that are watching a command of the files that lurus itself writes.

They would otherwise take such a change for the command's.
"""

from collections.abc import Callable
from pathlib import Path

listeners: list[Callable[[Path], None]] = []


def accept_change(path: Path) -> None:
    """Note that lurus wrote a file itself."""
    for listener in listeners:
        listener(path)
