"""Stores the user's earlier prompts, by project.

They are kept beside the user's settings, in a folder that the agent's tools and commands cannot
read, and in a file that only the user can.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit.history import History

from lurus_protocol import codec

VERSION = 1
KEPT_ENTRIES = 1000
MAX_ENTRY_CHARS = 10_000


class PromptHistory(History):
    """One project's prompt history. Chat goes on without it where the file cannot be used."""

    def __init__(self, settings_path: str, project: str, *, stores: bool = True) -> None:
        super().__init__()
        self._stores = stores
        self._path = Path(settings_path).with_name("history.jsonl")
        self._project = project

    def load_history_strings(self) -> Iterator[str]:
        """Yield the stored prompts, newest first."""
        lines: list[bytes] = []
        with contextlib.suppress(OSError):
            lines = self._path.read_bytes().splitlines(keepends=True)
            if len(lines) > 2 * KEPT_ENTRIES:
                lines = lines[-KEPT_ENTRIES:]
                with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as file:
                    file.writelines(lines)
                os.replace(file.name, self._path)
        for line in reversed(lines):
            with contextlib.suppress(ValueError):
                match codec.loads(line):
                    case {"version": version, "project": self._project, "text": str(text)}:
                        if version == VERSION:
                            yield text

    def store_string(self, string: str) -> None:
        if not self._stores or string.startswith(" ") or len(string) > MAX_ENTRY_CHARS:
            return
        line = codec.encode({"version": VERSION, "project": self._project, "text": string})
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, how: os.open(path, how, 0o600)) as file:
                file.write(line)
