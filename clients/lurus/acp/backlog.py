"""Shows an editor what happened in a session while it was not attached."""

from __future__ import annotations

from typing import Any

from lurus.acp.link import Link
from lurus.acp.view import View
from lurus.client.core import PromptKey, prompt_key, request_of

_CUT_OFF = ("detached", "daemon_died")  # such a `done` ends a prompt only for us


class Backlog:
    """The past that the editor lacks, and the live events that wait until it has that.

    Attaching sends the events from the start of the running prompt, and the history has those
    before. If we lose a kept session, the editor lacks every prompt that it has not seen end.
    """

    def __init__(self, link: Link, view: View, session_id: str) -> None:
        self._link, self._view, self._id = link, view, session_id
        self.held: list[Any] | None = None
        self._missed_from: int | None = None
        self._live_from: int | None = None
        self._unfinished: dict[PromptKey | None, int] = {}  # each prompt's number
        self._next_prompt = 1

    def begin(self, init: Any) -> None:
        """Start to hold events, if the session that has just opened is kept."""
        self.held = [] if init.get("keepAlive") else None
        self._live_from = init.get("liveFrom")
        self._unfinished, self._next_prompt = {}, self._live_from or 1

    def follow(self, event: Any) -> None:
        """Learn from a live event that the editor gets."""
        key = prompt_key(event)
        if event["type"] == "accepted":
            self._unfinished[key] = event["promptNumber"]
            self._next_prompt = event["promptNumber"] + 1
        elif event["type"] == "done" and (event["error"] or {}).get("code") not in _CUT_OFF:
            self._unfinished.pop(key, None)
        elif event.get("subtype") == "detached":
            going_on = () if event.get("reason") == "died" else self._unfinished.values()
            self._missed_from = min(going_on, default=self._next_prompt)

    async def show(self, first: int | None = None) -> None:
        """Show the history, or its prompts from the number `first` on."""
        request = request_of("session_history", sessionId=self._id, before=self._live_from)
        is_due = first is None
        for event in await self._link.paged(request, "events"):
            if first and event["type"] == "accepted":
                is_due = event["promptNumber"] >= first
            if is_due:
                self._view.show(event)

    async def show_missed(self) -> None:
        if self._missed_from:
            await self.show(self._missed_from)

    def release(self) -> list[Any]:
        """Return the held events, and hold no more."""
        held, self.held, self._live_from, self._missed_from = self.held, None, None, None
        return held or []
