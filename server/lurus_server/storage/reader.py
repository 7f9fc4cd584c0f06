"""Reads a journal one record at a time, so that memory does not grow with its length."""

from __future__ import annotations

import functools
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import calls_of
from lurus_server.core.files import storing
from lurus_server.core.validation import ValidationError, explain, validator
from lurus_server.core.waiting import is_locked, step_aside
from lurus_server.storage.journal import JOURNAL_VERSION

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolResultBlock
    from lurus_server.storage.records import Record, RewindRecord

_MAX_DEPTH = codec.MAX_DEPTH + 20  # a record wraps values of the greatest depth
_QUICK_BYTES = 1 << 20
_BUFFER_BYTES = 1 << 18

T = TypeVar("T")


async def read_journal(path: Path, use: Callable[[JournalReader], T]) -> T:
    """Call `use` in a thread, with a reader that stays open for as long as it is referred to."""
    with storing(path):
        file = open(path, "rb", _BUFFER_BYTES)  # noqa: SIM115
        if os.fstat(file.fileno()).st_size > _QUICK_BYTES:
            step_aside()
        has_writer = is_locked(file.fileno())
    return await trio.to_thread.run_sync(lambda: use(JournalReader(file, path, has_writer)))


class JournalReader:
    """The records that no rewind hides, as the journal was when this was made.

    It needs no lock: a line that is still being written is left out.
    """

    def __init__(self, file: BinaryIO, path: Path, has_writer: bool = True) -> None:
        self.path, self.has_writer = path, has_writer
        self._file = file
        self._rewinds: list[tuple[int, range]] = []  # the line of each, and the prompts it hides
        self.size = file.seek(0, os.SEEK_END)
        whole = 0
        for number, line in enumerate(self.lines(), 1):
            if number == 1 and not line.removeprefix(BOM_UTF8).isspace():
                self._parse(number, line, is_first=True)  # a newer format is no damage
            whole += len(line)
            if b'"rewind"' in line and (record := self._parse(number, line))["kind"] == "rewind":
                if record.get("undo"):
                    del self._rewinds[-1:]
                else:
                    self._rewinds.append((number, range(record["first"], record["last"] + 1)))
        self.size = whole

    def __del__(self) -> None:
        self._file.close()

    def hide_from(self, number: int) -> RewindRecord:
        """Read on as if rewound to before that prompt, and return the record that says so."""
        marks = [
            (r["prompt"], r["kind"])
            for r in self
            if r["kind"] == "prompt" or r["kind"] == "removed"
        ]
        if (number, "prompt") not in marks or (number, "removed") in marks:
            problem = f"The session has no prompt number {number}."
            raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
        last = max(marks)[0]
        self._rewinds.append((self.size, range(number, last + 1)))  # after every line
        return {"kind": "rewind", "first": number, "last": last}

    def lines(self) -> Iterator[bytes]:
        """Yield every whole line, rewound or not."""
        with storing(self.path):
            self._file.seek(0)
            left = self.size
            while (line := self._file.readline(left)).endswith(b"\n"):
                left -= len(line)
                yield line

    def everything(self) -> Iterator[Record]:
        """Yield every record, rewound or not."""
        for number, line in enumerate(self.lines(), 1):
            if not line.removeprefix(BOM_UTF8).isspace():
                yield self._parse(number, line)

    def __iter__(self) -> Iterator[Record]:
        return (record for record, stands in self.marked() if stands)

    def marked(self) -> Iterator[tuple[Record, bool]]:
        """Yield every record, and whether it stands or a rewind hides it."""

        @functools.cache
        def hidden_until(prompt: int) -> int:
            return next((line for line, gone in reversed(self._rewinds) if prompt in gone), 0)

        call_ids: set[str] = set()
        is_first = True
        for number, line in enumerate(self.lines(), 1):
            if not line.removeprefix(BOM_UTF8).isspace():
                record = self._parse(number, line, is_first=is_first)
                is_first = False
                stands = "prompt" not in record or hidden_until(record.get("prompt")) < number
                if stands:
                    self._check_call_ids(record, call_ids)
                yield record, stands
        if is_first:
            raise self._corrupt("it is empty")

    def _parse(self, number: int, line: bytes, *, is_first: bool = False) -> Record:
        try:
            parsed = codec.loads(line.removeprefix(BOM_UTF8))
            if is_first:
                self._check_header(parsed)
            if len(line) > 2 * _MAX_DEPTH and codec.too_deep(parsed, _MAX_DEPTH):
                raise ValueError("it nests too deeply")
            record: Record = validator("record").validate_python(parsed, strict=True)
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error)
            raise self._corrupt(f"line {number} is damaged ({cause})") from None
        return record

    def _check_header(self, record: object) -> None:
        if not isinstance(record, dict) or record.get("kind") != "session":
            raise self._corrupt("it does not start with a session header")
        if isinstance(version := record.get("version"), int) and version > JOURNAL_VERSION:
            problem = f"{self.path} was written by a newer lurus (format {version})."
            raise LurusError("storage_too_new", f"{problem} Upgrade lurus.")

    def _check_call_ids(self, record: Record, seen: set[str]) -> None:
        """Refuse an id that repeats, over which providers would refuse every later request."""
        if record["kind"] == "message" and record["message"]["role"] == "assistant":
            for call in calls_of(record["message"]["content"]):
                if call["id"] in seen:
                    raise self._corrupt(f"the tool call {call['id']!r} stands in it twice")
                seen.add(call["id"])

    def _corrupt(self, cause: str) -> LurusError:
        remedy = "Mend or remove that part of the file, or delete the session."
        return LurusError("storage_corrupt", f"Cannot read {self.path}: {cause}. {remedy}")


def find_result(records: Iterable[Record], call_id: str) -> ToolResultBlock | None:
    """Return the result of a call, whichever agent made it."""
    for record in records:
        if record["kind"] == "message" or record["kind"] == "subagent":
            message = record["message"]
            if message["role"] == "tool" and message["result"]["id"] == call_id:
                return message["result"]
    return None
