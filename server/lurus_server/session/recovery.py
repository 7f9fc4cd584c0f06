"""Closes what a killed process left open in a journal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError, empty_outcome
from lurus_server.core.conversation import user_text

if TYPE_CHECKING:
    from lurus_server.agent.history import History
    from lurus_server.storage.records import Record


def recover(history: History, records: list[Record], *, screened: bool = False) -> None:
    """Nothing is run again, but every accepted prompt gets an outcome.

    One that never started joins the conversation, unless prompts are `screened` by hooks, which
    have not seen it.
    """
    history.settle()
    unfinished: dict[int, str | None] = {}  # with its text, where the history lacks that
    for record in records:
        if record["kind"] == "prompt":
            unfinished[record["prompt"]] = record["text"]
        elif record["kind"] == "message" and record.get("origin") == "prompt":
            unfinished[record["prompt"]] = None
        elif record["kind"] == "done":
            unfinished.pop(record["prompt"], None)
    for number, text in unfinished.items():
        history.prompt = number
        if text is not None and not screened:
            history.add(user_text(text), "prompt")
        died = LurusError("daemon_died", "lurus ended before this prompt did. Ask it to go on.")
        history.record({"kind": "done", "prompt": number, "outcome": empty_outcome(died)})
