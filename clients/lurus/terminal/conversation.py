"""Turns what the user submits into requests, and follows the events. It knows no screen."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from lurus.terminal.dialogs import Dialog
from lurus.terminal.meter import Meter
from lurus.terminal.transcript import Transcript
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus.client.asynchronous import Connection
    from lurus.client.core import Request
    from lurus_protocol.events import Event, Progress, SessionState
    from lurus_protocol.results import Output

REPLAYED_PROMPTS = 50


class Conversation:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.transcript = Transcript()
        self.meter = Meter()
        self.session_id: str | None = None
        self.has_history = False
        self.dialogs: list[Dialog] = []  # the first is on the screen
        self.steering: list[str] = []  # sent, and not yet seen by the model
        self.activity = ""  # what a command is waiting for
        self.progress: Progress | None = None
        self.busy_since = 0.0
        self.changed: Callable[[], None] = lambda: None
        self.give_back: Callable[[str], None] = lambda text: None
        """Puts text into the draft."""
        self._prompts: set[str | None] = set()

    @property
    def state(self) -> SessionState | None:
        return self.connection.core.sessions.get(self.session_id) if self.session_id else None

    @property
    def is_running(self) -> bool:
        return bool(self._prompts)

    @property
    def dialog(self) -> Dialog | None:
        return self.dialogs[0] if self.dialogs else None

    async def follow(self) -> None:
        """Handle the daemon's events until it is gone."""
        async for event in self.connection.events():
            await self._handle(event)

    async def request(self, type_: str, **fields: object) -> Any:
        """Send a request about this session, and return its result."""
        request = {"type": type_, "sessionId": self.session_id, **fields}
        result = await self.connection.request(request, self._handle)
        self.meter.count(result)
        return result

    async def history(self) -> list[Event]:
        request = {"type": "session_history", "sessionId": self.session_id}
        return await self.connection.paged(request, "events")

    async def open(self, **options: object) -> None:
        """Switch to another session. If that fails, the present one stays."""
        request = {"type": "session_start", "canAnswer": True, **options}
        started = await self.connection.request(request, self._handle)
        if self.session_id:
            await self.request("session_close")
        self.session_id, self.has_history, self.meter = started["sessionId"], False, Meter()
        assert self.state
        self.transcript.cwd = self.state["cwd"]
        if "resume" in options or "resumeLatest" in options:
            self._replay(await self.history())
        self.meter.count(self.state)

    async def say(self, text: str) -> None:
        """Steer the running prompt, or else start one."""
        if self.is_running:
            self.steering.append(text)
            self.changed()
            try:
                await self.request("steer", text=text)
                return
            except LurusError as error:
                self.steering.remove(text)
                if error.code != "not_running":  # it may have ended while the text was on its way
                    raise
        prompt = {"type": "prompt", "sessionId": self.session_id, "text": text}
        self._prompts.add(self.connection.send(prompt))
        self.busy_since = time.monotonic()
        self.transcript.message(text)

    def respond(self, response: Request) -> None:
        """Answer the dialog that is on the screen."""
        self.connection.send(response)
        self.dialogs[0].record(response, self.transcript)
        self._close_dialogs(lambda dialog: dialog.request["requestId"] == response["requestId"])
        self.changed()

    def cancel(self) -> None:
        if self.dialog and self.dialog.request["sessionId"] is None:  # no prompt has asked it
            self.respond(self.dialog.with_words(""))
        else:
            self.connection.send({"type": "cancel", "sessionId": self.session_id})

    async def _handle(self, event: Output) -> None:
        self.meter.count(event)
        self._follow_dialogs(event)
        if event["type"] == "accepted":
            self.has_history = True
        elif event["type"] == "done":
            self._prompts.discard(event["id"])
        elif event["type"] == "user_message" and event["text"] in self.steering:
            self.steering.remove(event["text"])
        elif event["type"] == "error" and event["id"] is None and event["code"] != "not_found":
            self.transcript.error(event["message"])  # `not_found`: an answer came too late
        self.progress = None
        if event["type"] == "system" and event["subtype"] == "progress":
            self.progress = event
        elif event.get("code") == "steer_dropped" and self.steering:
            self.give_back(self.steering.pop(0))
        elif event.get("subtype") == "todos" and event.get("sessionId") != self.session_id:
            pass  # the session is still being resumed, and its history shows the list in place
        elif not (event["type"] == "done" and self.connection.core.ended):  # that is told last
            self.transcript.show(event)
        self.changed()

    def _follow_dialogs(self, event: Output) -> None:
        if event["type"] == "approval_request" or event["type"] == "question_request":
            self.dialogs.append(Dialog(event))
            self._print_dialog()
        elif event["type"] == "approval_resolved":
            if event["by"] == "timeout":
                self.transcript.note("No answer came in time, so it was denied.", "yellow")
            self._close_dialogs(lambda dialog: dialog.request["requestId"] == event["requestId"])
        elif event["type"] == "tool_use_end":
            self._close_dialogs(lambda dialog: dialog.request["toolUseId"] == event["toolUseId"])

    def _close_dialogs(self, is_over: Callable[[Dialog], bool]) -> None:
        self.dialogs = [dialog for dialog in self.dialogs if not is_over(dialog)]
        self._print_dialog()

    def _print_dialog(self) -> None:
        if self.dialog and not self.dialog.printed:
            self.dialog.print(self.transcript)

    def _replay(self, events: list[Event]) -> None:
        starts = [number for number, event in enumerate(events) if event["type"] == "accepted"]
        first = 0
        if (hidden := len(starts) - REPLAYED_PROMPTS) > 0:
            first = starts[hidden]
            command = f"lurus sessions show {self.session_id}"
            self.transcript.note(f"Earlier prompts: {hidden}. `{command}` prints them.")
        for number, event in enumerate(events):
            self.meter.count(event)
            if number >= first:
                self.transcript.show(event)
        if starts:
            self.has_history = True
            self.transcript.note(f"Resumed session {self.session_id}.")
