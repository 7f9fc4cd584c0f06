"""Lets the file tools respect text that the user has typed in an editor and not saved.

Reads and previews use that text. Before an edit the client saves it, so that the edit itself is
made on disk like any other, and a rewind returns to what the user typed.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError

if TYPE_CHECKING:
    from lurus_protocol.events import Address
    from lurus_server.core.client import Client

UNSAVED_NOTE = "[This is the user's unsaved text. Searches and commands see the saved file.]"


class Buffers:
    """What the client has said of its buffers during one tool call."""

    def __init__(self, client: Client | None, address: Address, call_id: str | None) -> None:
        """Ask `client`, or nobody if the session has no `buffers`."""
        self._client, self._address, self._call_id = client, address, call_id
        self.unsaved: dict[Path, str] = {}

    async def fetch(self, path: Path, *, save: bool = False) -> None:
        """Ask whether the file has unsaved text, and note that in `unsaved`."""
        self.unsaved.pop(path, None)
        if self._client and path.is_file():
            text = await self._client.unsaved_text(self._address, self._call_id, path, save=save)
            if text is not None:
                self.unsaved[path] = text

    async def save(self, path: Path, name: str) -> None:
        """Have the client save the file if it has unsaved text. Raise if some remains."""
        await self.fetch(path, save=True)
        if path in self.unsaved:
            raise ToolError(
                f"{name} differs in the user's editor from what is saved, so nothing was written. "
                "Do not change it another way. Ask the user to save or reload it."
            )
