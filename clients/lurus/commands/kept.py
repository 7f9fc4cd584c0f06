"""`lurus sessions wait` and `stop`, and the check that a kept session is free for other work."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.shared import console, kept
from lurus.shared.applying import describe_waiting
from lurus.shared.interruption import raise_on_signal
from lurus.shared.options import JSON_FORMATS
from lurus.shared.output import JsonOutput, PromptOutput, failure_events
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.results import Output


def wait(connection: BlockingConnection, options: Namespace) -> int:
    raise_on_signal()
    return _Wait(connection, options).run()


class _Wait:
    """A wait for a session's prompts, which ends with the output of the last one.

    Live events only tell when none is open, and show the work. The outcome always comes from the
    history, so it is the same however late we come, and a prompt that was unqueued does not count.
    """

    def __init__(self, connection: BlockingConnection, options: Namespace) -> None:
        self._connection, self._options = connection, options
        self._session = {"sessionId": options.id}
        as_json = options.output_format in JSON_FORMATS
        self._output = PromptOutput(options, JsonOutput({}, options.id) if as_json else None)
        self._streams = options.output_format == "stream-json"
        self._prompts = kept.OtherPrompts()
        self._unwritten: list[Output] = []
        self._live_from = 0
        self._has_worktree = False

    def run(self) -> int:
        try:
            is_kept = kept.attach(self._connection, self._on_opening, resume=self._options.id)
            bounds = self._follow() if is_kept else {}
            *events, done = self._last_prompt(bounds)
        except LurusError as error:
            if error.code == "interrupted" and self._prompts.open:
                way_back = kept.describe_ways_back(self._options.id)
                error = LurusError(error.code, f"{error.message} The session goes on. {way_back}")
            *events, done = failure_events(error, self._options.id)
        else:
            if self._streams and self._prompts.latest:  # they are out already
                events = []
        assert done["type"] == "done"
        notes = [describe_waiting(self._options.id)] if self._has_worktree else []
        self._output.finish(events, done, notes)
        return 0 if done["status"] == "success" else 1

    def _on_opening(self, event: Output) -> None:
        if event["type"] == "system" and event["subtype"] == "init":
            self._live_from, self._has_worktree = event["liveFrom"], "worktree" in event
            self._output.write([event])

    def _follow(self) -> dict[str, int]:
        """Wait until no prompt is open. Return the fields that leave out any that comes later."""
        core, display = self._connection.core, self._output.display
        onlooker = kept.Onlooker(self._connection, display.line)
        while core.unclaimed or self._prompts.open:
            if not (events := onlooker.receive()):
                assert core.ended
                raise core.ended
            for event in events:
                if event["type"] == "system" and event["subtype"] == "detached":
                    if event["reason"] == "behind":
                        raise LurusError("detached", event["message"])
                    return {}
                self._show(event)
        # Were the keeper to read the history for us, its end could come between two pages.
        with contextlib.suppress(LurusError):
            self._connection.request({"type": "session_detach", **self._session})
        return {"before": max(self._live_from, self._prompts.latest + 1)}

    def _show(self, event: Output) -> None:
        is_of_prompt = self._prompts.follow(event)
        self._output.display.show(event)
        if self._streams and is_of_prompt:
            self._unwritten.append(event)
            if self._prompts.open:  # or else this is the last `done`, which the history supplies
                self._output.write(self._unwritten)
                self._unwritten = []

    def _last_prompt(self, bounds: dict[str, int]) -> list[Output]:
        """Return the events of the last prompt, up to its `done`."""
        events: list[Output] = []
        request = {"type": "session_history", **self._session, **bounds}
        for event in self._connection.paged(request, "events"):
            if event["type"] == "accepted":
                events = [event]
            elif events and events[-1]["type"] != "done":
                events.append(event)
        remedy = f"`lurus attach {self._options.id}` goes on with it."
        if not events:
            raise LurusError("not_found", f"The session has no prompt. {remedy}")
        if events[-1]["type"] != "done":
            problem = "The session's last prompt never ended, since its daemon was killed."
            raise LurusError("daemon_died", f"{problem} {remedy}")
        return events


def stop(connection: BlockingConnection, options: Namespace) -> int:
    code = 0
    for session_id in options.ids:
        try:
            console.out(_stop(connection, session_id))
        except LurusError as error:  # which must not leave the others running
            console.report(error)
            code = 1
    return code


def _stop(connection: BlockingConnection, session_id: str) -> str:
    """Close a kept session, and say what that ended."""
    connection.core.unclaimed.clear()
    if not kept.attach(connection, lambda _: None, resume=session_id):
        return f"{session_id} is closed already."
    prompts = len(kept.OtherPrompts(connection.core.unclaimed).open)
    try:
        connection.request({"type": "session_close", "sessionId": session_id})
    except LurusError:
        if session_id in connection.core.sessions or connection.core.ended:
            raise
        return f"{session_id} is closed already."  # by somebody else, just now
    cancelled = "its prompt" if prompts == 1 else f"its {prompts} prompts"
    return (
        f"Stopped {session_id}, and cancelled {cancelled}." if prompts else f"Stopped {session_id}."
    )


def require_idle(connection: BlockingConnection, session_id: str) -> None:
    """Refuse to queue work in a kept session, where it might wait for a day."""
    # The list knows of all work, while no event tells of another client's compaction.
    entries = connection.paged({"type": "session_list", "allProjects": True}, "sessions")
    activity = next((each["state"] for each in entries if each["sessionId"] == session_id), "idle")
    if activity in ("running", "waiting"):
        doing = "waits for an answer" if activity == "waiting" else "is at work"
        problem = f"The session is kept, and {doing}."
        raise LurusError("busy", f"{problem} {kept.describe_ways_back(session_id)}", retryable=True)
