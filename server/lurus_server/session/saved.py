"""What a journal says of its session, and closing what a killed process left open in it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.agent.history import History
from lurus_server.core.conversation import user_text

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_protocol.common import Permissions, Settings
    from lurus_server.storage.records import Record, SavedOptions


class SavedSession:
    """Takes in a journal's records in one pass. A new session starts from none."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.cwd: str | None = None
        self.title: str | None = None
        self.settings: Settings | None = None
        self.options: SavedOptions = {}
        self.rules: Permissions = {}
        self.made: dict[str, list[int]] = {}
        self.last_prompt = 0
        self._unfinished: dict[int, str | None] = {}  # with its text, if the history lacks that
        self.history = History()
        self.history.load(map(self._note, records))

    def recover(self, *, screened: bool = False) -> None:
        """Give every accepted prompt an outcome, and run nothing again.

        One that never started joins the conversation, unless prompts are `screened` by hooks,
        which have not seen it.
        """
        history = self.history
        history.close_turn()
        for number, text in self._unfinished.items():
            history.prompt = number
            if text is not None and not screened:
                history.add(user_text(text), "prompt")
            died = LurusError("daemon_died", "lurus ended before this prompt did. Ask it to go on.")
            history.record({"kind": "done", "prompt": number, "outcome": empty_outcome(died)})

    def _note(self, record: Record) -> Record:
        if record["kind"] == "session":
            self.cwd = self.cwd or record["cwd"]
        elif record["kind"] == "title":
            self.title = record["text"]
        elif record["kind"] == "settings":
            self.settings = record["settings"]
        elif record["kind"] == "options":
            self.options = record["options"]
        elif record["kind"] == "rules":
            self.rules = record["permissions"]
        elif record["kind"] == "made":
            self.made |= record["paths"]
        elif record["kind"] == "rewind":  # the numbers that it hides stay used
            self.last_prompt = max(self.last_prompt, record["last"])
        elif record["kind"] == "prompt":
            self.last_prompt = max(self.last_prompt, record["prompt"])
            self._unfinished[record["prompt"]] = None if record.get("shell") else record["text"]
        elif record["kind"] == "message" and record.get("origin") == "prompt":
            self._unfinished[record["prompt"]] = None
        elif record["kind"] == "done" or record["kind"] == "removed":
            self._unfinished.pop(record["prompt"], None)
        return record
