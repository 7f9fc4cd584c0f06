"""The project's scripts that a hook or an MCP server runs.

They run unasked, and may guard the model or run outside the sandbox, but lie where the model can
write. So only the content that was there when the session opened may run.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from typing import TYPE_CHECKING

from lurus_server.policy.shell import tables
from lurus_server.sandbox import snapshot

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from pathlib import Path

_ROOT = (
    r"\$\{(?:CLAUDE|LURUS)_PROJECT_DIR[^}]*\}|\$(?:(?:CLAUDE|LURUS)_PROJECT_DIR|PWD)\b"
    r"|\$\(git rev-parse --show-toplevel\)"
)
_RUNNERS = {*tables.SHELLS, *tables.INTERPRETERS, "source", "run"}
_STARTS = {*tables.WRAPPERS, *tables.names("; & && | || ( { ! if then else do while until")}
_COMPARED_BYTES = 1 << 20  # a larger file is compared by its size and times


class Scripts:
    def __init__(self, command: str, cwd: Path, projects: Sequence[Path]) -> None:
        """The first of `projects` is the root."""
        paths = {folder / name for name in run_by(command) for folder in (cwd, projects[0])}
        self._known = {
            path: _content(path)
            for path in paths
            if "\0" not in str(path)
            and any(
                os.path.realpath(path).startswith(f"{top}/")
                or os.path.normpath(path).startswith(f"{top}/")
                for top in projects
            )
        }

    def changed(self) -> Path | None:
        for path, before in self._known.items():
            now = _content(path, before)
            if now and not (before and before.matches(now)):
                return path
        return None


def _content(path: Path, earlier: snapshot.Entry | None = None) -> snapshot.Entry | None:
    if not os.path.isfile(path):
        return None
    return snapshot.read(os.path.realpath(path), earlier, _COMPARED_BYTES)


def run_by(command: str) -> Iterator[str]:
    """Not every file that it names: a formatter's operand is meant to change."""
    text = re.sub(_ROOT, ".", command).replace("\n", " ; ")
    words = shlex.shlex(text, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    previous = ";"
    with contextlib.suppress(ValueError):  # quotes that only bash can pair
        for word in words:
            if re.match(r"-|\w+=|\d+s?$", word):
                continue
            is_operand = previous == "." or previous.rstrip("0123456789.") in _RUNNERS
            if is_operand or (previous in _STARTS and "/" in word):
                yield word
            previous = os.path.basename(word)
