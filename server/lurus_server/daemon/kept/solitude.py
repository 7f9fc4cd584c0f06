"""What a keeper does while its session is alone: it sends notifications, and at last it ends."""

from __future__ import annotations

import math
from typing import Any

import trio

from lurus_protocol.display import why_cancelled
from lurus_server.core.text import one_line
from lurus_server.daemon.kept.audience import Audience
from lurus_server.daemon.kept.questions import AttachedClients
from lurus_server.session.session import Session
from lurus_server.storage.activity import ActivityBoard

IDLE_SECONDS = 10 * 60
WAITING_SECONDS = 24 * 3600
_PROGRAM_SECONDS = 1  # in which a program that is attached has given its answer


class Solitude:
    """The watcher of a kept session. It wakes only when something has changed."""

    def __init__(
        self, session: Session, board: ActivityBoard, audience: Audience, clients: AttachedClients
    ) -> None:
        self._session, self._board = session, board
        self._audience, self._clients = audience, clients
        self._reminder: trio.CancelScope | None = None

    async def until_expired(self) -> None:
        """Return once the session has been left alone for too long."""
        patience = math.inf
        with trio.CancelScope() as timer:
            while True:
                self._notify()
                if (seconds := self._patience()) != patience:
                    patience = timer.relative_deadline = seconds
                await self._board.changed.park()

    def _patience(self) -> float:
        state = self._board.state_of(self._session.id)
        if self._audience.clients or state == "running":
            return math.inf
        if state == "waiting":
            return WAITING_SECONDS
        return math.inf if self._session.environment.jobs.any_running() else IDLE_SECONDS

    def _notify(self) -> None:
        hooks = self._session.environment.hooks
        if done := self._audience.unseen:
            self._audience.unseen = None
            hooks.notify("finished", _describe_ending(done), 0)
        if self._board.state_of(self._session.id) != "waiting" or self._clients.is_watched:
            if self._reminder:
                self._reminder.cancel()
            self._reminder = None
        elif not self._reminder:
            self._reminder = hooks.notify("needs_answer", self._describe_wait(), _PROGRAM_SECONDS)

    def _describe_wait(self) -> str:
        for question in self._clients.open_questions():
            text = question["summary"] if "summary" in question else question["question"]
            return f"lurus needs an answer: {one_line(text)}"
        return "lurus waits for the client that runs one of its tools."


def _describe_ending(done: Any) -> str:
    if done["error"]:
        return f"lurus has failed: {one_line(done['error']['message'])}"
    if done["status"] == "cancelled":
        return f"The prompt was cancelled{why_cancelled(done)}."
    return f"lurus has finished: {one_line(done['text'])}"
