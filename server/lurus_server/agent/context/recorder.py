"""Adds to an agent's history, by way of the session's journal."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.context.history import History, unknown_outcome
from lurus_server.core.conversation import calls_of, mend_call_ids, text_of, user_text
from lurus_server.storage.journal import Journal

if TYPE_CHECKING:
    from lurus_server.core.messages import AssistantBlock, Message, ShownEdit, ToolSpec
    from lurus_server.storage.records import (
        EpochRecord,
        MessageRecord,
        Origin,
        Record,
        SubagentRecord,
    )

SAVE_PARTIAL_SECONDS = 0.5


class Recorder:
    """The one way to change a history: each record is saved first, and then applied to it."""

    def __init__(
        self, history: History, journal: Journal | None = None, agent_call: str | None = None
    ) -> None:
        """Without a `journal` nothing is saved. `agent_call` started the subagent, if it is one."""
        self.history, self._journal, self._agent_call = history, journal, agent_call
        self._unsaved = trio.Event()  # set while streamed text is not in the journal

    @classmethod
    def aside(cls, model: str, system: str, tools: list[ToolSpec], request: str) -> Recorder:
        """Begin a conversation of lurus's own, which is no part of the session."""
        recorder = cls(History())
        recorder.begin_epoch(model, "", system, tools)
        recorder.add(user_text(request))
        return recorder

    def of_subagent(self, call_id: str) -> Recorder:
        """Begin an empty history whose messages are saved in the same journal."""
        history = History(self.history.call_ids)
        history.prompt, history.orientation = self.history.prompt, self.history.orientation
        return Recorder(history, self._journal, call_id)

    def record(self, record: Record) -> None:
        self._save(record)
        self.history.apply(record)

    def begin_epoch(
        self,
        model: str,
        date: str,
        system: str,
        tools: list[ToolSpec],
        *,
        keeps_thinking: bool = False,
    ) -> None:
        """Start a new epoch, unless this is the current one."""
        if self.history.is_current(model, system, tools):
            return
        record: EpochRecord = {
            "kind": "epoch",
            "prompt": self.history.prompt,
            "model": model,
            "date": date,
            "orientation": self.history.orientation or "",
            "system": system,
            "tools": tools,
        }
        if keeps_thinking:
            record["keepsThinking"] = True
        self.record(record)

    def add(
        self,
        message: Message,
        origin: Origin | None = None,
        edit: ShownEdit | None = None,
        tokens: int = 0,
    ) -> None:
        prompt = self.history.prompt
        record: MessageRecord = {"kind": "message", "prompt": prompt, "message": message}
        if origin:
            record["origin"] = origin
        if edit:
            record["edit"] = edit
        if tokens:
            record["tokens"] = tokens
        self.record(record)

    def add_answer(self, content: list[AssistantBlock], origin: Origin | None, tokens: int) -> None:
        """Add an answer. `tokens` is the provider's count of the conversation, with it."""
        mend_call_ids(calls_of(content), self.history.call_ids)
        if calls_of(content) or text_of(content):
            self.add({"role": "assistant", "content": content}, origin, tokens=tokens)

    def add_fragment(self, fragment: str) -> None:
        self.history.fragments.append(fragment)
        self._unsaved.set()

    def save_fragments(self) -> None:
        history = self.history
        if text := "".join(history.fragments[history.saved_fragments :]):
            # The whole message follows; if the disk is still full, that reports it.
            with contextlib.suppress(LurusError):
                self._save({"kind": "partial", "prompt": history.prompt, "text": text})
                history.saved_fragments = len(history.fragments)

    async def keep_saving(self) -> None:
        """Save streamed text twice a second, which bounds what a kill can cost of an answer."""
        while True:
            await self._unsaved.wait()
            await trio.sleep(SAVE_PARTIAL_SECONDS)
            self._unsaved = trio.Event()
            self.save_fragments()

    def close_turn(self, origin: Origin | None = None) -> None:
        """Make an interrupted turn valid: keep what was said, and answer every open call."""
        if text := self.history.partial:
            self.add({"role": "assistant", "content": [{"type": "text", "text": text}]}, origin)
        for id_ in list(self.history.open_calls):
            self.add(unknown_outcome(id_))

    def _save(self, record: Record) -> None:
        if self._journal is None:
            return
        if self._agent_call is None:
            self._journal.append(record)
        elif record["kind"] == "message":  # for clients; no model is sent it again
            kept: SubagentRecord = {
                "kind": "subagent",
                "prompt": record["prompt"],
                "toolUseId": self._agent_call,
                "message": record["message"],
            }
            if "edit" in record:
                kept["edit"] = record["edit"]
            self._journal.append(kept)
