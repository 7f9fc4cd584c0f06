"""Sends the prompt, answers approvals as unattended, and reports the outcome."""

from __future__ import annotations

import signal
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.client.core import is_anothers, response_to
from lurus.client.process import STOP_SECONDS, Daemon
from lurus.shared.applying import describe_apply, describe_waiting
from lurus.shared.interruption import exit_after, on_first_signal
from lurus.shared.kept import Onlooker, OtherPrompts, describe_ways_back, foreign_number
from lurus.shared.options import prompt_options
from lurus.shared.output import JsonOutput, PromptOutput, failure_events
from lurus.shared.progress import ProgressDisplay
from lurus.shared.stdin import prompt_content
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import settings_of

if TYPE_CHECKING:
    from lurus_protocol.common import Failure
    from lurus_protocol.events import Done, Notice
    from lurus_protocol.results import Output

# Only a kept session that a person opened lets the model ask.
_NOBODY_THERE = "The run is unattended, so nobody can answer. Decide for yourself, and say how."


def run(daemon: Daemon, options: Namespace, *, as_json: bool) -> int:
    with BlockingConnection(daemon) as connection:
        done = _SinglePrompt(connection, options, as_json).to_done()
    # What the daemon said while it closed the session comes after `done`, so not on stdout.
    display = ProgressDisplay(activity=False)
    for event in connection.core.unclaimed:
        if not foreign_number(event):
            display.show(event)
    return 0 if done["status"] == "success" else 1


class _SinglePrompt:
    """One prompt, from reading its input to printing its `done`.

    A signal while the input is being read raises at once. Later it stops the daemon, which then
    ends the prompt, or is killed when it is overdue. In a kept session the prompt goes on.
    """

    def __init__(self, connection: BlockingConnection, options: Namespace, as_json: bool) -> None:
        self._connection = connection
        self._options = options
        self._output = PromptOutput(options, JsonOutput(settings_of(options)) if as_json else None)
        self._others = OtherPrompts()
        self._init: Mapping[str, object] = {}
        self._preparing = True
        self._is_accepted = False

    def to_done(self) -> Done:
        try:
            self._connection.send(self._prepare())
        except LurusError as error:
            self._preparing = False
            self._connection.daemon.stop()
            events = failure_events(error)
        else:
            events = self._connection.receive()
        onlooker = Onlooker(self._connection, self._output.display.line)
        try:
            while not (done := self._handle(events)):
                events = onlooker.receive()
        finally:
            self._output.display.clear()
        return done

    def _prepare(self) -> dict[str, object]:
        on_first_signal(self._on_signal)
        fields = prompt_options(self._options, lambda text: self._notice("schema", text))
        content = prompt_content(self._options, lambda text: self._notice("stdin", text))
        self._preparing = False
        return {"type": "prompt", **content, **fields}

    def _notice(self, code: str, message: str) -> None:
        notice: Notice = {
            "type": "system",
            "subtype": "notice",
            "id": None,
            "sessionId": None,
            "code": code,
            "message": message,
        }
        self._handle([notice])

    def _handle(self, events: list[Output]) -> Done | None:
        """Act on the events and print them. Return the `done`, if it is among them."""
        shown: list[Output] = []
        for position, event in enumerate(events):
            if self._others.follow(event):
                continue
            self._output.display.show(event)
            self._follow(event)
            if event["type"] == "done":
                self._connection.core.unclaimed.extend(events[position + 1 :])
                return self._finish(shown, event)
            # A failed start comes once with a null id, and then again as the prompt's own error.
            if not (event["type"] == "error" and event["id"] is None):
                shown.append(event)
        self._output.write(shown)
        return None

    def _follow(self, event: Output) -> None:
        """Learn from an event that is of no other client's prompt, and answer what it asks."""
        if event["type"] == "system" and event["subtype"] == "init":
            self._init = event
        elif event["type"] == "accepted":
            self._is_accepted = True
            if self._others.open:
                self._output.display.line("lurus: Queued behind another client's prompt.")
        elif event["type"] == "approval_request" and not is_anothers(event, self._init):
            self._connection.send(self._connection.core.unattended(event))
        elif event["type"] == "question_request" and not is_anothers(event, self._init):
            self._connection.send(response_to(event, {"answer": _NOBODY_THERE}))
        elif event["type"] == "error":
            self._explain_leaving(event, event["sessionId"])
        elif event["type"] == "done" and event["error"]:
            self._explain_leaving(event["error"], event["sessionId"])

    def _explain_leaving(self, failure: Failure, session_id: str | None) -> None:
        """Say that a signal has not ended the prompt, as it would in any other session."""
        if failure["code"] == "detached" and (cause := self._connection.core.cause):
            goes = "goes on" if self._is_accepted else "may go on"
            way_back = describe_ways_back(session_id or "")
            failure["message"] = (
                f"{cause.message} The prompt {goes} in its kept session. {way_back}"
            )

    def _finish(self, events: list[Output], done: Done) -> Done:
        error, notes = None, []
        if self._options.apply and self._output.is_success(done):
            try:
                notes = self._apply(done, events)
            except LurusError as refusal:
                error = refusal
        self._connection.daemon.end_input()  # it can exit while we print
        is_applied = bool(notes)
        if "worktree" in self._init and not is_applied:
            notes = [describe_waiting(done["sessionId"] or "")]
        self._output.finish(events, done, notes, error, names_files=not is_applied)
        return done

    def _apply(self, done: Done, events: list[Output]) -> list[str]:
        """Bring the worktree's changes home, add the result to `events`, and describe it."""
        session = {"sessionId": done["sessionId"]}
        # Closed, no job of it still writes. A kept one is not ours to close, and once we have left
        # it refuses to apply while it has a prompt, where it would otherwise make us wait.
        leaving = "session_detach" if self._init.get("keepAlive") else "session_close"
        self._connection.request({"type": leaving, **session})
        applied = self._connection.request({"type": "session_apply", **session})
        events.append(applied)
        return describe_apply(applied, done["sessionId"])

    def _on_signal(self, error: LurusError) -> None:
        if self._preparing:
            raise error
        # The daemon cancels the prompt and sends its `done`; failing that, the core does.
        self._connection.core.cause = error
        self._connection.daemon.stop()
        signal.signal(signal.SIGALRM, self._on_overdue)
        signal.alarm(STOP_SECONDS)

    def _on_overdue(self, _number: int, _frame: object) -> None:
        self._connection.daemon.stop(force=True)
        exit_after(1)
