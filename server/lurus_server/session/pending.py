"""A prompt from the moment that it is read to its one `done`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.reporter import Reporter
from lurus_server.core.text import one_line

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, Json
    from lurus_protocol.events import AttachmentEntry, Outcome
    from lurus_protocol.requests import Attachment, Prompt, Steer
    from lurus_server.storage.records import PromptRecord, SteerRecord


class PendingPrompt:
    """A prompt that has not ended, and the steering that its model has yet to see."""

    def __init__(self, request: Prompt, reporter: Reporter) -> None:
        self.request = request
        self.reporter = reporter
        self.number = 0  # until it is accepted
        self.steers: list[Steer] = []
        self.scope = trio.CancelScope()
        self.cancelled_by: Canceller | None = None
        self.finished = False

    @property
    def is_open(self) -> bool:
        return not (self.finished or self.scope.cancel_called)

    def title(self) -> str:
        """Return the title that the prompt gives a session which has none."""
        text = self.request["text"]
        return one_line(f"!{text}" if self.request.get("shell") else text, 80)

    def record(self, number: int, cwd: Path) -> PromptRecord:
        """Return the journal's line for the prompt."""
        record = {"kind": "prompt", "prompt": number, "id": self.request["id"], "cwd": str(cwd)}
        return cast("PromptRecord", record | as_shown(self.request))

    def announce(self, steer: Steer) -> None:
        self.reporter.system("steer_queued", text=steer["text"])

    def cancel(self, by: Canceller) -> None:
        self.cancelled_by = self.cancelled_by or by
        self.scope.cancel()

    def refuse(self, cause: LurusError | Canceller, session_cost: float | None = None) -> None:
        """End the prompt without running it, as failed or cancelled."""
        if self._close():
            self.reporter.refused(cause, session_cost)

    def finish(self, outcome: Outcome) -> None:
        if self._close():
            self.reporter.done(outcome)

    def _close(self) -> bool:
        if self.finished:
            return False
        self.finished = True
        for steer in self.steers:
            self.reporter.steer_dropped(steer["text"])
        return True


def steer_record(number: int, steer: Steer) -> SteerRecord:
    return cast("SteerRecord", {"kind": "steer", "prompt": number} | as_shown(steer))


def as_shown(request: Mapping[str, Any]) -> Json:
    """Return a prompt's or a steer's fields in a `user_message`, with attachments described."""
    fields: Json = {"text": request["text"]}
    if attachments := request.get("attachments"):
        fields["attachments"] = list(map(_described, attachments))
    if request.get("shell"):
        fields["shell"] = True
    return fields


def _described(attachment: Attachment) -> AttachmentEntry:
    if attachment["type"] == "text":
        size = len(attachment["text"].encode())
        return {"type": "text", "name": attachment["name"], "size": size}
    if attachment["type"] == "image":
        size = len(attachment["data"].rstrip("=")) * 3 // 4
        return {"type": "image", "mediaType": attachment["mediaType"], "size": size}
    return cast("AttachmentEntry", attachment)
