"""A command's output: masked as it arrives, and held in bounded memory however long it is."""

from __future__ import annotations

import codecs
import contextlib
from typing import TYPE_CHECKING

from lurus_server.core.text import MAX_OUTPUT_CHARS, join_ends
from lurus_server.shell.escapes import EscapeFilter, OverwriteFilter

if TYPE_CHECKING:
    from io import FileIO

    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.secrets.masking import Secrets

MAX_LIVE_CHARS = 200_000
MAX_SPILL_BYTES = 16 << 20
# Leaves room for our own notes, so that the gate need not clip a second time.
_END_CHARS = MAX_OUTPUT_CHARS // 2 - 1_000


class Excerpt:
    """Holds the head and tail of a text, and saves the whole to a file once it outgrows them."""

    def __init__(self, spills: SpillFolder) -> None:
        self._spills = spills
        self._head = self._tail = ""
        self._length = 0
        self._file: FileIO | None = None
        self._where = ""
        self._room = MAX_SPILL_BYTES

    def add(self, text: str) -> None:
        self._length += len(text)
        if not self._tail:
            text = self._head + text
            self._head = text if self._length <= 2 * _END_CHARS else text[:_END_CHARS]
            if self._length <= 2 * _END_CHARS:
                return
            with contextlib.suppress(OSError):
                self._file = self._spills.create()
                self._where = f"The whole output is in {self._file.name}"
        self._tail = (self._tail + text[-_END_CHARS:])[-_END_CHARS:]
        if self._file:
            self._spill(self._file, text.encode())

    def text(self) -> str:
        if not self._tail:
            return self._head
        return join_ends(self._head, self._length - 2 * _END_CHARS, self._tail, self._where)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _spill(self, file: FileIO, data: bytes) -> None:
        written = 0
        with contextlib.suppress(OSError):  # a full disk
            written = file.write(data[: self._room].decode(errors="ignore").encode())
        self._room -= written
        if written < len(data):
            self._where = f"The first {MAX_SPILL_BYTES - self._room:,} bytes are in {file.name}"
            self.close()


class Output:
    def __init__(self, secrets: Secrets, spills: SpillFolder, workspace: Workspace) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._escapes = EscapeFilter()  # first, since `grep --color` puts codes inside a secret
        self._masker = secrets.stream(workspace)
        self._overwrites = OverwriteFilter()  # last, so that live output still shows progress
        self._spills = spills
        self._unread = Excerpt(spills)
        self._live: list[str] = []
        self._live_room = MAX_LIVE_CHARS

    def feed(self, data: bytes | bytearray) -> None:
        if data:
            self._add(self._masker.feed(self._escapes.feed(self._decoder.decode(data))))

    def end(self) -> None:
        rest = self._escapes.feed(self._decoder.decode(b"", final=True)) + self._escapes.flush()
        self._add(self._masker.feed(rest) + self._masker.flush())
        self._unread.add(self._overwrites.flush())
        self._unread.close()

    def take_live(self) -> str:
        text, self._live = "".join(self._live), []
        return text

    def peek(self) -> str:
        return self._unread.text()

    def take(self) -> str:
        """Return what came since the last call, for the model."""
        unread, self._unread = self._unread, Excerpt(self._spills)
        unread.add(self._overwrites.flush())
        unread.close()
        # A file with old Mac line endings looks like progress, so the model is told.
        dropped, self._overwrites.dropped = self._overwrites.dropped, False
        return "[Text overwritten after a \\r is left out.]\n" * dropped + unread.text()

    def _add(self, text: str) -> None:
        self._unread.add(self._overwrites.feed(text))
        if self._live_room >= 0:
            self._live.append(text[: self._live_room])
            self._live_room -= len(text)
            if self._live_room < 0:
                self._live.append("\n[Live output stops here. The result will hold its end.]\n")
