"""Numbers a journal's rewinds, applies and undos, and says which of them an undo takes next."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.changes.edits import is_of_file

if TYPE_CHECKING:
    from lurus_protocol.requests import UndoEntry
    from lurus_server.storage.records import Record, RestoreRecord, RewindRecord


class UndoHistory:
    """A fold of a journal's records.

    A rewind or an apply *stands* until an undo has brought back all of its files. A rewind also
    *hides* prompts. Those come back only with the undo of the last rewind that hides any, and only
    until something new is said. Whether it stands or not, each can be undone by its number.
    """

    def __init__(self) -> None:
        self.records: list[RestoreRecord] = []
        self._standing: set[int] = set()
        self._hiding: dict[int, RewindRecord] = {}
        self._fresh: set[int] = set()  # the rewinds after which nothing was said

    @property
    def hiding(self) -> list[RewindRecord]:
        return list(self._hiding.values())

    def apply(self, record: Record) -> None:
        if "prompt" in record:
            self._fresh.clear()
        if record["kind"] != "rewind" and record["kind"] != "apply" and record["kind"] != "undo":
            return
        self.records.append(record)
        number, undone = len(self.records), None
        if record["kind"] == "undo":
            undone = record["of"]
        elif record["kind"] == "rewind" and record.get("undo"):
            undone = self._hiding.popitem()[0] if self._hiding else None
        else:
            self._standing.add(number)
            if record["kind"] == "rewind":
                self._hiding[number] = record
                self._fresh.add(number)
        if undone and not record.get("hasRest"):
            self._standing.discard(undone)

    def entries(self) -> list[UndoEntry]:
        """List those whose undo would bring something back."""
        entries = map(self._entry, range(1, len(self.records) + 1))
        return [each for each in entries if each["fileCount"] or each["withConversation"]]

    def choose(self, number: int | None) -> UndoEntry:
        """Return the entry with that number, or else the last that stands."""
        for entry in reversed(self.entries()):
            if entry["undoNumber"] == number or (entry["stands"] and not number):
                return entry
        which = f"nothing with the number {number}" if number else "no rewind or apply left"
        remedy = "`lurus sessions undo ID --list` shows what can be undone."
        raise LurusError("not_found", f"There is {which} to undo. {remedy}")

    def _entry(self, number: int) -> UndoEntry:
        record = self.records[number - 1]
        is_last = number == next(reversed(self._hiding), None)
        entry: UndoEntry = {
            "undoNumber": number,
            "kind": "undo" if record.get("undo") else record["kind"],
            "fileCount": sum(map(is_of_file, record.get("edits", ()))),
            "stands": number in self._standing,
            # Without `edits`, it is where a fork left prompts out, or comes from version 1.
            "withConversation": is_last and number in self._fresh and "edits" in record,
        }
        if record["kind"] == "rewind" and not record.get("undo"):
            entry["promptNumber"] = record["first"]
        return entry
