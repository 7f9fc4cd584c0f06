"""Puts a chat's questions to the user, one at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lurus.client.asynchronous import Connection
from lurus.terminal.dialogs import OwnDialog, RequestDialog
from lurus.terminal.transcript import ChatTranscript

if TYPE_CHECKING:
    from lurus_protocol.results import Output


class DialogQueue:
    """The dialogs that await an answer.

    A question is `_waiting` from its event until it is `shown`. Only the core knows whether it is
    still open, and this keeps just the order, since the core may be ahead of the transcript.
    """

    def __init__(self, connection: Connection, transcript: ChatTranscript) -> None:
        self._connection, self._transcript = connection, transcript
        self.shown: RequestDialog | OwnDialog | None = None
        self._waiting: list[RequestDialog | OwnDialog] = []
        self._unanswered: set[str] = set()  # the requests that we have shown and not answered

    def add(self, dialog: RequestDialog | OwnDialog) -> None:
        self._waiting.append(dialog)
        self.advance()

    def follow(self, event: Output) -> None:
        if event["type"] == "approval_request" and event["sessionId"] is None:
            self._put_first(RequestDialog(event))  # the session that we are leaving must not block
        elif event["type"] == "approval_request" or event["type"] == "question_request":
            self._waiting.append(RequestDialog(event))
        elif event["type"] == "approval_resolved" and event["by"] == "timeout":
            self._transcript.note("No answer came in time, so it was denied.", "yellow")
        elif event["type"] == "approval_resolved" and event["by"] == "client":
            verb = "denied" if event["decision"].startswith("deny") else "allowed"
            self._tell_of_answer(event["requestId"], f"Another client {verb} it.")
        elif event["type"] == "question_resolved" and event["answer"] is not None:
            self._tell_of_answer(event["requestId"], "Another client answered it.")
        self.advance()

    def respond(self, response: Mapping[str, str]) -> None:
        """Answer the dialog that is shown."""
        assert self.shown
        if isinstance(self.shown, OwnDialog):
            self.shown.answer.set_result(response.get("key", ""))
        else:
            self._unanswered.discard(self.shown.request["requestId"])
            self._connection.answer(self.shown.request, response)
        self.shown.record(response, self._transcript)
        self.advance()

    def advance(self) -> None:
        """Show the oldest dialog whose question is still open."""
        if self.shown and not self._is_open(self.shown):
            self.shown = None
        self._waiting = list(filter(self._is_open, self._waiting))
        if self._waiting and not self.shown:
            self.shown = self._waiting.pop(0)
            self.shown.print(self._transcript)
            if isinstance(self.shown, RequestDialog):
                self._unanswered.add(self.shown.request["requestId"])

    def _put_first(self, dialog: RequestDialog) -> None:
        if self.shown:
            self.shown.shown_at = math.inf  # so that it must stand again before a key answers it
            self._waiting.insert(0, self.shown)
            self.shown = None
        self._waiting.insert(0, dialog)

    def _tell_of_answer(self, request_id: str, news: str) -> None:
        if request_id in self._unanswered:
            self._unanswered.remove(request_id)
            self._transcript.note(news, "yellow")

    def _is_open(self, dialog: RequestDialog | OwnDialog) -> bool:
        if isinstance(dialog, OwnDialog):
            return not dialog.answer.done()
        return self._connection.core.questions.is_open(dialog.request)
