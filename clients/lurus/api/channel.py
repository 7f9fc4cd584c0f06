"""Decides what each of a session's events leads to, and who hears of a callback's exception."""

from __future__ import annotations

import contextvars
import functools
import logging
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from lurus.api.callbacks import Listener, Responder
from lurus.api.feed import Arrival, Feed
from lurus.api.options import SessionArguments
from lurus.api.prompts import OpenPrompts
from lurus.api.tasks import Tasks, is_cancellation
from lurus.client.asynchronous import Connection
from lurus.client.core import PromptKey, is_question, prompt_key
from lurus.shared.changes import describe_uncertain
from lurus.shared.console import safe_text
from lurus.shared.progress import warning_of

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.events import Event

_log = logging.getLogger("lurus")
_MAX_BACKGROUND = 100


class Channel:
    """Our stay in one session, from `session_start` until we close, leave or lose it."""

    def __init__(self, connection: Connection, tasks: Tasks, arguments: SessionArguments) -> None:
        self.id: str | None = None
        self.is_kept = False
        self.live_from: int | None = None
        self.prompts = OpenPrompts()
        self.responder = Responder(connection, arguments)
        on_event = arguments.get("on_event")
        self._listener = Listener(tasks, on_event, self._fail) if on_event else None
        self._connection, self._tasks = connection, tasks
        self.context = contextvars.copy_context()
        self._background: deque[Arrival] = deque(maxlen=_MAX_BACKGROUND)
        self._early: list[Callable[[], object]] | None = []

    def begin(self) -> None:
        """Serve what was asked as we attached, now that the callbacks can refer to the session."""
        for serve in self._early or ():
            serve()
        self._early = None

    def take(self, event: Event, caller: Feed | None) -> None:
        """Act on an event. `caller` is the feed of the request of ours that caused it."""
        if event["type"] == "system" and event["subtype"] == "init":
            self.id, self.is_kept = event["sessionId"], event.get("keepAlive", False)
            self.live_from = event.get("liveFrom")
        elif event["type"] == "system" and event["subtype"] == "rewound":
            self.live_from = event["liveFrom"]
        _log_warnings(event)
        arrival = self._listener.tell(event, caller) if self._listener else Arrival(event, caller)
        if (key := prompt_key(event)) is None:
            self._background.append(arrival)
        elif caller and key in self.prompts:  # a stream also shows what belongs to no prompt
            while self._background:
                caller.put(self._background.popleft())
        self.prompts.take(event, arrival)
        serve = None
        if is_question(event):
            task = functools.partial(self._serve, event, arrival)
            serve = functools.partial(self._tasks.start, task, (caller or self).context)
        if caller:  # who sees what led to a question before it is answered, and may leave instead
            caller.put(arrival, on_read=serve)
        elif serve and self._early is not None:
            self._early.append(serve)
        elif serve:
            serve()

    def cancel(self, key: PromptKey) -> None:
        field = "promptId" if isinstance(key, str) else "promptNumber"
        self._connection.send({"type": "cancel", "sessionId": self.id, field: key})

    def withdraw(self, key: PromptKey) -> None:
        """Cancel a prompt if it is open, and run no more callbacks for what it asks."""
        if self.prompts.withdraw(key):
            self.cancel(key)

    async def _serve(self, question: Question, arrival: Arrival) -> None:
        await arrival.wait_until_told()
        if self.prompts.is_withdrawn(prompt_key(question)):
            return
        try:
            await self.responder.serve(question)
        except BaseException as error:  # `sys.exit()` too, which is the caller's to act on
            if is_cancellation(error):
                raise
            self.prompts.note_unanswered(question, error)
            self._fail(arrival, error)

    def _fail(self, arrival: Arrival, error: BaseException) -> None:
        """Raise a callback's exception to all who wait for its prompt, or else log it."""
        caller = arrival.caller
        if caller and caller.has_failed and not self.is_kept:
            return  # its prompt is being cancelled for an earlier one
        waiting = [*self.prompts.followers, *([caller] if caller and caller.is_read else [])]
        for feed in waiting:
            feed.fail(error)
        if not waiting:
            _log.error("A callback failed in the session %s.", self.id, exc_info=error)
        if not self.is_kept and (key := prompt_key(arrival.message)):
            self.withdraw(key)


def _log_warnings(event: Event) -> None:
    if warning := warning_of(event):
        _log.warning("%s", safe_text(warning))
    if event["type"] == "done":
        for line in describe_uncertain(event.get("uncertainChanges", ())):
            _log.warning("%s", line)
