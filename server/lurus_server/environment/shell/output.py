"""A command's output: masked as it arrives, and held in bounded memory however long it is."""

from __future__ import annotations

import codecs
import contextlib
from collections.abc import Callable, Iterator
from io import FileIO

from lurus_server.core.spills import SpillFolder
from lurus_server.core.text import MAX_OUTPUT_CHARS, join_ends
from lurus_server.core.workspace import Workspace
from lurus_server.environment.shell.escapes import EscapeFilter, OverwriteFilter
from lurus_server.secrets.masking import Secrets

MAX_LIVE_CHARS = 200_000
MAX_SPILL_BYTES = 16 << 20
_MATCH_CHARS = 4000  # how far back from new output a match may begin
# Leaves room for our own notes, so that the gate need not clip a second time.
_END_CHARS = MAX_OUTPUT_CHARS // 2 - 1_000


class Excerpt:
    """The head and tail of a text, whose whole is saved to a file once it outgrows them."""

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
    """What a command has printed: live for the user, and in excerpts for the model."""

    def __init__(self, secrets: Secrets, spills: SpillFolder, workspace: Workspace) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._escapes = EscapeFilter()  # first, since `grep --color` puts codes inside a secret
        self._masker = secrets.stream(workspace)
        self._overwrites = OverwriteFilter()  # last, so that live output still shows progress
        self._spills = spills
        self._unread = Excerpt(spills)
        self._live: list[str] = []
        self._live_room = MAX_LIVE_CHARS
        self._watchers: list[Callable[[str], None]] = []

    def feed(self, data: bytes | bytearray) -> None:
        if data:
            self._take_in(self._escapes.feed(self._decoder.decode(data)))

    def catch_up(self) -> None:
        """Count as printed what a screen shows now. Plain output is always up to date."""

    def end(self) -> None:
        rest = self._escapes.feed(self._decoder.decode(b"", final=True)) + self._escapes.flush()
        self._take_in(rest)
        self.catch_up()
        self._add(self._masker.flush())
        self._unread.add(self._overwrites.flush())
        self._unread.close()

    @contextlib.contextmanager
    def watching(self, matches: Callable[[str], bool]) -> Iterator[Callable[[], bool]]:
        """Yield a function that tells whether unread output has matched so far."""
        recent = self.peek() + self._overwrites.line
        has_matched = matches(recent)

        def watch(text: str) -> None:
            nonlocal recent, has_matched
            recent = recent[-_MATCH_CHARS:] + text
            has_matched = has_matched or matches(recent)

        self._watchers.append(watch)
        try:
            yield lambda: has_matched or matches(recent[-_MATCH_CHARS:] + self._unfinished())
        finally:
            self._watchers.remove(watch)

    def take_live(self) -> str:
        text, self._live = "".join(self._live), []
        return text

    def peek(self) -> str:
        return self._unread.text()

    def take(self) -> str:
        """Return what came since the last call, for the model."""
        self.catch_up()
        unread, self._unread = self._unread, Excerpt(self._spills)
        unread.add(self._overwrites.flush())
        unread.close()
        # A file with old Mac line endings looks like progress, so the model is told.
        if not self._overwrites.dropped:
            return unread.text()
        self._overwrites.dropped = False
        return f"[Text overwritten after a \\r is left out.]\n{unread.text()}"

    def _take_in(self, text: str) -> None:
        self._add(self._masker.feed(text))

    def _unfinished(self) -> str:
        """Return what can be seen, but may still be redrawn."""
        return ""

    def _add(self, text: str) -> None:
        for watch in self._watchers:
            watch(text)
        self._unread.add(self._overwrites.feed(text))
        if self._live_room >= 0:
            self._live.append(text[: self._live_room])
            self._live_room -= len(text)
            if self._live_room < 0:
                self._live.append("\n[Live output stops here. The result will hold its end.]\n")
