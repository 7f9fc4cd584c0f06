"""Answers the questions of trust and consent that a session's start waits for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp.editor import Answer
from lurus.acp.link import Link
from lurus.acp.view import View

if TYPE_CHECKING:
    from lurus_protocol.common import Decision
    from lurus_protocol.events import ApprovalRequest


class Consent:
    """One session's answers. Trust that was given for it holds whenever it opens again."""

    def __init__(self, link: Link, view: View) -> None:
        self._link, self._view = link, view
        self._is_trusted = False
        self.unanswered: str | None = None
        """The first such question of the latest opening."""

    async def decide(self, request: ApprovalRequest, answer: Answer) -> None:
        """Ask the user unless `answer` is withdrawn, and answer the daemon either way."""
        is_trust = request["category"] == "trust"
        decision: Decision | None = "allow_once" if is_trust and self._is_trusted else None
        if not (decision or answer.done()):
            decision = await self._view.ask(request, answer)
        if decision is None:
            self.unanswered = self.unanswered or request["summary"]
        self._is_trusted |= is_trust and decision == "allow_once"
        self._link.connection.answer(request, {"decision": decision or "deny"})
