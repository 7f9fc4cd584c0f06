"""Saves text that is too long for the model, in files that the model can read."""

from __future__ import annotations

import os
from collections import deque
from io import FileIO
from pathlib import Path

from lurus_server.core.text import MAX_OUTPUT_CHARS, clip
from lurus_server.core.workspace import real

MAX_SPILL_FILES = 16


class SpillFolder:
    """A session's files of long text, in its temp folder. The writer must have masked the text."""

    def __init__(self, temp: Path) -> None:
        self._temp = temp
        self._outputs: deque[Path] = deque()

    def create(self) -> FileIO:
        """Open a file for a command's output. Only the newest of these are kept."""
        path = self._path(f"output-{os.urandom(4).hex()}.txt")
        if len(self._outputs) == MAX_SPILL_FILES:
            self._outputs.popleft().unlink(missing_ok=True)
        self._outputs.append(path)
        return open(path, "xb", buffering=0)

    def save(self, text: str, name: str = "") -> Path:
        """Write a file that stays for as long as the folder does."""
        path = self._path(name or f"text-{os.urandom(4).hex()}.txt")
        path.unlink(missing_ok=True)  # a resumed session saves it again
        with path.open("x", encoding="utf-8", newline="") as file:
            file.write(text)
        return path

    def shorten(self, text: str, limit: int = MAX_OUTPUT_CHARS) -> str:
        """Save the text, and return its head and tail with a note that names the file."""
        try:
            where = f"The whole text is in {self.save(text)}."
        except OSError as error:
            where = f"The rest could not be saved: {error.strerror or error}."
        return clip(text, limit, where)

    def _path(self, name: str) -> Path:
        if real(self._temp) != self._temp:
            raise OSError("A link has replaced the temp folder")
        return self._temp / name
