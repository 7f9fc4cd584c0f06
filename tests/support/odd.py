"""Starts the MCP server that misbehaves on request."""

import sys
from pathlib import Path

ODD_SERVER = Path(__file__).with_name("odd_server.py")


class OddServer:
    """Entries for `odd_server.py`, and what those servers heard."""

    def __init__(self, folder):
        self._journal = folder / "odd-server.log"
        self._journal.touch()

    def __call__(self, manner="plain", **env):
        return {
            "command": sys.executable,
            "args": ["-S", str(ODD_SERVER), manner],
            "env": {"JOURNAL": str(self._journal), **env},
        }

    def heard(self, word):
        """The rest of each line that starts with `word`."""
        lines = self._journal.read_text().splitlines()
        return [line.removeprefix(word).strip() for line in lines if line.startswith(word)]
