"""A prompt from the moment that it is read to its one `done`."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import trio

if TYPE_CHECKING:
    from lurus_protocol.errors import LurusError
    from lurus_protocol.events import AttachmentEntry, Outcome
    from lurus_protocol.requests import Attachment, Prompt
    from lurus_server.core.reporter import Reporter
    from lurus_server.storage.records import PromptRecord


class PendingPrompt:
    def __init__(self, request: Prompt, reporter: Reporter) -> None:
        self.request = request
        self.reporter = reporter
        self.number = 0  # until it is accepted
        self.steers: list[str] = []
        self.scope = trio.CancelScope()
        self.finished = False

    @property
    def is_open(self) -> bool:
        return not (self.finished or self.scope.cancel_called)

    def record(self, number: int) -> PromptRecord:
        """Return the journal's line for the prompt, which describes its attachments."""
        id_, text = self.request["id"], self.request["text"]
        record: PromptRecord = {"kind": "prompt", "prompt": number, "id": id_, "text": text}
        if attachments := self.request.get("attachments"):
            record["attachments"] = list(map(_described, attachments))
        if self.request.get("shell"):
            record["shell"] = True
        return record

    def refuse(self, error: LurusError | None) -> None:
        """End the prompt without running it. Without an error, it counts as cancelled."""
        if self._close():
            self.reporter.refused(error)

    def finish(self, outcome: Outcome) -> None:
        if self._close():
            self.reporter.done(outcome)

    def _close(self) -> bool:
        if self.finished:
            return False
        self.finished = True
        for text in self.steers:
            self.reporter.notice("steer_dropped", f"The prompt ended before the model saw: {text}")
        return True


def _described(attachment: Attachment) -> AttachmentEntry:
    if attachment["type"] == "text":
        size = len(attachment["text"].encode())
        return {"type": "text", "name": attachment["name"], "size": size}
    if attachment["type"] == "image":
        size = len(attachment["data"].rstrip("=")) * 3 // 4
        return {"type": "image", "mediaType": attachment["mediaType"], "size": size}
    return cast("AttachmentEntry", attachment)
