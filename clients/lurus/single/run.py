"""Sends the prompt, answers approvals as unattended, and reports the outcome."""

from __future__ import annotations

import os
import signal

from lurus.client.blocking import Connection
from lurus.client.core import error_of
from lurus.client.process import STOP_SECONDS, Daemon
from lurus.client.unattended import denied_error
from lurus.shared import console
from lurus.shared.interruption import on_first_signal
from lurus.shared.options import prompt_options
from lurus.shared.progress import ProgressDisplay, describe_denial, describe_usage
from lurus.shared.stdin import prompt_content
from lurus.single.output import JsonOutput, TextOutput, failure_events
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import settings_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from lurus_protocol.events import Done, Notice
    from lurus_protocol.results import Output


def run(daemon: Daemon, options: Namespace, *, as_json: bool) -> int:
    with Connection(daemon) as connection:
        done = _Run(connection, options, as_json).to_done()
    # What the daemon said while it closed the session comes after `done`, so not on stdout.
    display = ProgressDisplay(activity=False)
    for event in connection.core.unclaimed:
        display.show(event)
    return 0 if done["status"] == "success" else 1


class _Run:
    def __init__(self, connection: Connection, options: Namespace, as_json: bool) -> None:
        self._connection = connection
        self._options = options
        self._output = JsonOutput(settings_of(options)) if as_json else TextOutput()
        self._is_verbose = not (as_json or options.quiet)
        self._display = ProgressDisplay(activity=self._is_verbose)
        self._preparing = True

    def to_done(self) -> Done:
        try:
            self._connection.send(self._prepare())
        except LurusError as error:
            self._preparing = False
            self._connection.daemon.stop()
            events = failure_events(error)
        else:
            events = self._connection.receive()
        try:
            while not (done := self._handle(events)):
                events = self._connection.receive()
        finally:
            self._display.clear()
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
        """Act on the events and print them. Returns the `done`, if it is among them."""
        shown: list[Output] = []
        for position, event in enumerate(events):
            self._display.show(event)
            if event["type"] == "done":
                self._connection.core.unclaimed.extend(events[position + 1 :])
                return self._finish(shown, event)
            if event["type"] == "approval_request":
                self._connection.send(self._connection.core.unattended(event))
            # A failed start comes once with a null id, and then again as the prompt's own error.
            if not (event["type"] == "error" and event["id"] is None):
                shown.append(event)
        self._output.write(shown)
        return None

    def _finish(self, events: list[Output], done: Done) -> Done:
        self._connection.daemon.end_input()  # it can exit while we print
        denials = done["deniedActions"]
        if denials and self._options.fail_on_denied and done["status"] == "success":
            error = denied_error(denials)
            events.append(error.event({"id": done["id"], "sessionId": done["sessionId"]}))
            done["status"], done["error"] = "error", error.failure()
        self._display.clear()
        self._output.write([*events, done])
        if self._is_verbose and done["usage"]["totalTokens"]:
            console.note(f"lurus: {describe_usage(done)}")
        for denial in denials:
            console.note(f"lurus: {describe_denial(denial)}")
        if done["error"]:
            console.report(error_of(done["error"]))
        elif done["status"] == "cancelled":
            console.report(LurusError("interrupted", "The prompt was cancelled."))
        return done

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
        # If we are still here after that, it is our own stdout that nobody reads.
        signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
        signal.alarm(1)
