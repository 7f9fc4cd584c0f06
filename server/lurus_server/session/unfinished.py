"""Closes what a killed process left open in a journal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.agent.context.recorder import Recorder
from lurus_server.changes.edits import KILLED, from_record, sum_up
from lurus_server.core.conversation import user_text
from lurus_server.core.workspace import Workspace

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile
    from lurus_server.storage.records import CheckpointRecord, EditRecord, Record


class UnfinishedPrompts:
    """The prompts of a journal that were accepted, and have no outcome."""

    def __init__(self) -> None:
        self._texts: dict[int, str | None] = {}  # each with its text, if the history lacks that
        self._changes: dict[int, list[EditRecord | CheckpointRecord]] = {}

    def apply(self, record: Record) -> None:
        if record["kind"] == "prompt":
            self._texts[record["prompt"]] = None if record.get("shell") else record["text"]
        elif record["kind"] == "message" and record.get("origin") == "prompt":
            self._texts[record["prompt"]] = None
        elif record["kind"] == "edit" or record["kind"] == "checkpoint":
            self._changes.setdefault(record["prompt"], []).append(record)
        elif record["kind"] == "done" or record["kind"] == "removed":
            self._texts.pop(record["prompt"], None)
            self._changes.pop(record["prompt"], None)

    def close(
        self,
        recorder: Recorder,
        workspace: Workspace,
        session_cost: float | None,
        *,
        screened: bool,
        goes_on: bool,
    ) -> None:
        """Give each an outcome, and run nothing again.

        One that never started joins the conversation, unless prompts are `screened` by hooks,
        which have not seen it. In a fork of an open session, the original `goes_on` with them.
        """
        recorder.close_turn()
        cause = "lurus ended before this prompt did."
        if goes_on:
            cause = "This copy was made before the prompt had ended."
        died = LurusError("daemon_died", f"{cause} Ask it to go on.")
        for number, text in self._texts.items():
            outcome = empty_outcome(died, session_cost)
            outcome["changedFiles"], uncertain = self._sum_up(number, workspace)
            if uncertain:
                outcome["uncertainChanges"] = uncertain
            recorder.history.prompt = number
            if text is not None and not screened:
                recorder.add(user_text(text), "prompt")
            recorder.record({"kind": "done", "prompt": number, "outcome": outcome})

    def _sum_up(self, number: int, workspace: Workspace) -> tuple[list[str], list[SkippedFile]]:
        records = self._changes.get(number, [])
        edits = (from_record(each, workspace.root) for each in records if each["kind"] == "edit")
        changed, uncertain = sum_up(filter(None, edits), workspace)
        if any(each.get("commands") for each in records):
            uncertain.insert(0, {"path": ".", "reason": KILLED, "certainty": "unknown"})
        return changed, uncertain
