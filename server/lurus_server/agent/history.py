"""What the model is sent, derived from a journal's records.

Live work and a resume go through the same `_apply`, so both arrive at the same messages.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.conversation import Epoch, calls_of, text_of, user_text

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from lurus_server.core.conversation import (
        AssistantBlock,
        Message,
        ShownEdit,
        ToolMessage,
        ToolSpec,
    )
    from lurus_server.storage.records import EpochRecord, MessageRecord, Origin, Record

SAVE_SAID_SECONDS = 0.5
_CHARS_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
UNKNOWN_OUTCOME = (
    "The run was interrupted, so the outcome of this call is unknown. "
    "Check what happened before you repeat it."
)


class History:
    def __init__(
        self,
        save: Callable[[Record], None],
        records: Sequence[Record] = (),
        call_ids: set[str] | None = None,
    ) -> None:
        """`call_ids` are the ids in use, which a session shares with its subagents."""
        self._save = save
        self.call_ids = set() if call_ids is None else call_ids
        self.prompt = 0  # the number of the prompt that new records belong to
        self.unsaved = trio.Event()  # set while streamed text is not in the journal
        self.load(records)

    def load(self, records: Sequence[Record]) -> None:
        self.epoch = Epoch("", [], [])
        self.frozen: EpochRecord | None = None
        self.request = ""  # the latest prompt's text, which a summary must not lose
        self.estimated = 0  # tokens, from the text's length
        self._correction = 0  # how many more the provider counted
        self._open_calls: list[str] = []
        self._call_order: dict[str, int] = {}
        self._said: list[str] = []
        self._said_saved = 0
        # An epoch's start costs as much as the history is long, and only the last leaves a trace.
        last_epoch = next((each for each in reversed(records) if each["kind"] == "epoch"), None)
        for record in records:
            if record["kind"] != "epoch" or record is last_epoch:
                self._apply(record)

    @property
    def tokens(self) -> int:
        """The size of the next request."""
        return self.estimated + self._correction

    @property
    def said(self) -> str:
        """The text of an answer that is still streaming, or that broke off."""
        return "".join(self._said)

    def record(self, record: Record) -> None:
        self._save(record)
        self._apply(record)

    def is_frozen(self, model: str, system: str, tools: list[ToolSpec]) -> bool:
        old = self.frozen
        return bool(old and (old["model"], old["system"], old["tools"]) == (model, system, tools))

    def freeze(self, model: str, date: str, system: str, tools: list[ToolSpec]) -> None:
        """Start a new epoch, unless this is the current one."""
        if not self.is_frozen(model, system, tools):
            self.record(
                {
                    "kind": "epoch",
                    "prompt": self.prompt,
                    "model": model,
                    "date": date,
                    "system": system,
                    "tools": tools,
                }
            )

    def add(
        self,
        message: Message,
        origin: Origin | None = None,
        edit: ShownEdit | None = None,
        tokens: int = 0,
    ) -> None:
        record: MessageRecord = {"kind": "message", "prompt": self.prompt, "message": message}
        if origin:
            record["origin"] = origin
        if edit:
            record["edit"] = edit
        if tokens:
            record["tokens"] = tokens
        self.record(record)

    def add_answer(
        self, content: list[AssistantBlock], origin: Origin | None = None, tokens: int = 0
    ) -> None:
        """`tokens` is the provider's count of the conversation, this answer included."""
        # Some servers number the calls of every answer from zero; clients and providers need more.
        for call in calls_of(content):
            if call["id"] in self.call_ids:
                call["id"] = f"call_{os.urandom(12).hex()}"
            self.call_ids.add(call["id"])
        if calls_of(content) or text_of(content):
            self.add({"role": "assistant", "content": content}, origin, tokens=tokens)

    def hear(self, fragment: str) -> None:
        self._said.append(fragment)
        self.unsaved.set()

    def flush_said(self) -> None:
        if text := "".join(self._said[self._said_saved :]):
            # The whole message follows; if the disk is still full, that reports it.
            with contextlib.suppress(LurusError):
                self._save({"kind": "partial", "prompt": self.prompt, "text": text})
                self._said_saved = len(self._said)

    async def keep_saving(self) -> None:
        """Bounds what a kill can cost of an answer, with no write for every fragment."""
        while True:
            await self.unsaved.wait()
            await trio.sleep(SAVE_SAID_SECONDS)
            self.unsaved = trio.Event()
            self.flush_said()

    def settle(self, origin: Origin | None = None) -> None:
        """Make an interrupted turn valid: keep what was said, and answer every open call."""
        if self._said:
            self.add(
                {"role": "assistant", "content": [{"type": "text", "text": self.said}]}, origin
            )
        for id_ in list(self._open_calls):
            self.add(_unknown_outcome(id_))

    def _apply(self, record: Record) -> None:
        if record["kind"] in ("message", "done"):
            self.prompt = record["prompt"]
        if record["kind"] == "message":
            self._append(record["message"])
            if "tokens" in record:  # a provider that truncates counts too few
                self._correction = max(0, record["tokens"] - self.estimated)
            if record.get("origin") == "prompt" and record["message"]["role"] == "user":
                self.request = text_of(record["message"]["content"][-1:])
        elif record["kind"] == "partial":
            self._said.append(record["text"])
            self._said_saved = len(self._said)
        elif record["kind"] == "epoch":
            self._close_calls()
            self.frozen = record
            self._restart(record["system"], record["tools"], self.epoch.messages)
        elif record["kind"] == "compaction":
            self._close_calls()
            messages = self.epoch.messages
            kept = messages[max(0, len(messages) - record["keep"]) :]
            while kept and kept[0]["role"] == "tool":
                del kept[0]
            self._restart(
                self.epoch.system, self.epoch.tools, [user_text(record["summary"]), *kept]
            )

    def _append(self, message: Message) -> None:
        messages = self.epoch.messages
        if message["role"] == "tool":
            if message["result"]["id"] not in self._open_calls:
                return
            self._open_calls.remove(message["result"]["id"])
        else:
            self._close_calls()
        messages.append(message)
        self.estimated += estimate(message)
        if message["role"] == "assistant":
            self._said, self._said_saved = [], 0
            self._open_calls = [call["id"] for call in calls_of(message["content"])]
            self.call_ids.update(self._open_calls)
            self._call_order = {id_: place for place, id_ in enumerate(self._open_calls)}
        elif message["role"] == "tool" and not self._open_calls and len(self._call_order) > 1:
            # Results are saved as they finish, but some servers match them to calls by place.
            count = len(self._call_order)
            messages[-count:] = sorted(messages[-count:], key=self._place)

    def _place(self, message: Message) -> int:
        return self._call_order[message["result"]["id"]] if message["role"] == "tool" else -1

    def _close_calls(self) -> None:
        """Keeps the history valid even where lines were removed from the journal."""
        for id_ in list(self._open_calls):
            self._append(_unknown_outcome(id_))

    def _restart(self, system: str, tools: list[ToolSpec], messages: list[Message]) -> None:
        portable = [each for message in messages if (each := _portable(message))]
        self.epoch = Epoch(system, tools, portable)
        self.estimated = (
            tokens_in(system) + tokens_in(codec.dumps(tools)) + sum(map(estimate, portable))
        )
        self._correction = 0


def tokens_in(text: str | bytes) -> int:
    # By bytes, since scripts that take more of them also take more tokens.
    size = len(text) if isinstance(text, bytes) or text.isascii() else len(codec.dumps(text))
    return size // _CHARS_PER_TOKEN


def estimate(message: Message) -> int:
    if message["role"] == "tool":
        result = message["result"]
        return 8 + tokens_in(result["text"]) + _IMAGE_TOKENS * len(result.get("images", ()))
    tokens = 4
    for block in message["content"]:
        if block["type"] == "image":
            tokens += _IMAGE_TOKENS
        elif block["type"] == "tool_call":
            tokens += 16 + tokens_in(codec.dumps(block["input"]))
        else:
            tokens += tokens_in(block["text"])
    return tokens


def _unknown_outcome(id_: str) -> ToolMessage:
    return {
        "role": "tool",
        "result": {
            "type": "tool_result",
            "id": id_,
            "status": "cancelled",
            "text": UNKNOWN_OUTCOME,
        },
    }


def _portable(message: Message) -> Message | None:
    """Without thinking and provider data, which are valid only after the prefix that they saw."""
    if message["role"] != "assistant":
        return message
    content = [block.copy() for block in message["content"] if block["type"] != "thinking"]
    for block in content:
        block.pop("opaque", None)
    return {"role": "assistant", "content": list(content)} if content else None
