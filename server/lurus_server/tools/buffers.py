"""Lets the file tools respect text that the user has typed in an editor and not saved.

Reads and previews use that text. Before an edit the client saves it, so that the edit itself is
made on disk like any other, and a rewind returns to what the user typed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol.events import Address
    from lurus_server.core.client import Client

UNSAVED_NOTE = "[This is the user's unsaved text. Searches and commands see the saved file.]"


class Buffers:
    """Holds what the client has said of its buffers during one tool call."""

    def __init__(self, client: Client | None, address: Address, call_id: str | None) -> None:
        """Ask `client`, or nobody if the session has no `buffers`."""
        self._client, self._address, self._call_id = client, address, call_id
        self._texts: dict[Path, str] = {}

    async def fetch(self, path: Path) -> None:
        """Ask whether the file has unsaved text, for `content`."""
        await self._ask(path, save=False)

    async def save(self, path: Path, name: str) -> None:
        """Have the client save the file if it has unsaved text. Raise if some remains."""
        await self._ask(path, save=True)
        if path in self._texts:
            raise ToolError(
                f"{name} differs in the user's editor from what is saved, so nothing was written. "
                "Do not change it another way. Ask the user to save or reload it."
            )

    def __contains__(self, path: Path) -> bool:
        return path in self._texts

    def content(self, path: Path, saved: bytes) -> bytes:
        """Return the bytes that the file would have once saved, with its line endings and BOM."""
        if path not in self._texts:
            return saved
        from lurus_server.tools.matching import rewrite

        text = rewrite(saved.decode(errors="surrogateescape"), self._texts[path])
        return text.encode(errors="surrogateescape")

    async def _ask(self, path: Path, *, save: bool) -> None:
        self._texts.pop(path, None)
        if self._client and path.is_file():
            text = await self._client.unsaved_text(self._address, self._call_id, path, save=save)
            if text is not None:
                self._texts[path] = text
