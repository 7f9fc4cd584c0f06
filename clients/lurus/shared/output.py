"""Prints the work and the outcome of one prompt, as text or as JSON events."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.client.core import denied_error, error_in
from lurus.shared import console
from lurus.shared.changes import describe_changed, describe_uncertain
from lurus.shared.progress import ProgressDisplay, describe_denial, describe_usage
from lurus_protocol.errors import LurusError, empty_done
from lurus_protocol.flags import DEFAULT_SETTINGS

if TYPE_CHECKING:
    from lurus_protocol.common import Settings
    from lurus_protocol.events import Address, Done
    from lurus_protocol.results import Output


class PromptOutput:
    """A prompt's stdout and stderr, as `--quiet` and `--fail-on-denied` among the options ask."""

    def __init__(self, options: Namespace, json: JsonOutput | None) -> None:
        self._json = json
        self._is_verbose = not (json or options.quiet)
        self._fails_on_denied = bool(options.fail_on_denied)
        self.display = ProgressDisplay(activity=self._is_verbose)

    def write(self, events: list[Output]) -> None:
        """Put events on stdout, if that is JSON."""
        if self._json:
            self._json.write(events)

    def is_success(self, done: Done) -> bool:
        return done["status"] == "success" and not (self._fails_on_denied and done["deniedActions"])

    def finish(
        self,
        events: list[Output],
        done: Done,
        notes: list[str],
        error: LurusError | None = None,
        *,
        names_files: bool = True,
    ) -> None:
        """Print the last events and the outcome. An `error` or a denial makes `done` fail.

        Leave `names_files` off where the `notes` already say what has changed.
        """
        if done["status"] == "success" and not self.is_success(done):
            error = denied_error(done["deniedActions"])
        if error:
            events = [*events, error.event({"id": done["id"], "sessionId": done["sessionId"]})]
            done["status"], done["error"] = "error", error.failure()
        self.display.clear()
        if self._json:
            self._json.write([*events, done])
        else:
            _print_answer(done)
        if self._is_verbose and done["usage"]["totalTokens"]:
            console.note(f"lurus: {describe_usage(done)}")
        if self._is_verbose and names_files:
            notes = [*describe_changed(done["changedFiles"]), *notes]
        denials = map(describe_denial, done["deniedActions"])
        for line in (*denials, *describe_uncertain(done.get("uncertainChanges", ())), *notes):
            console.note(f"lurus: {line}")
        if failure := error_in(done):
            console.report(failure)


def _print_answer(done: Done) -> None:
    """Print the answer, or the report of a run that was cut short. Other words go to stderr."""
    if not done["text"]:
        return
    code = done["error"] and done["error"]["code"]
    if done["status"] == "success" or done.get("handedBack") or code in ("verify_failed", "denied"):
        console.out(done["text"])
    else:
        console.note(done["text"])


class JsonOutput:
    """A printer of every event, with `system/init` first whether or not a session ever opened."""

    def __init__(self, settings: Settings, session_id: str | None = None) -> None:
        """The arguments go into the `system/init` that stands in for a missing one."""
        self._settings, self._session_id = settings, session_id
        self._held: list[Output] | None = []  # None once the init is out

    def write(self, events: list[Output]) -> None:
        if self._held is None:
            console.out_json(*events)
            return
        held = self._held
        for position, event in enumerate(events):
            if event["type"] == "system" and event["subtype"] == "init":
                self._held = None
                console.out_json(event, *held, *events[position + 1 :])
                return
            held.append(event)
        if held and held[-1]["type"] == "done":
            console.out_json(self._stand_in(), *held)

    def _stand_in(self) -> dict[str, object]:
        try:
            cwd = os.getcwd()
        except OSError:  # it has been deleted
            cwd = ""
        return {
            "type": "system",
            "subtype": "init",
            "id": None,
            "sessionId": self._session_id,
            "cwd": cwd,
            **DEFAULT_SETTINGS,
            "approvals": "ask",
            **self._settings,
            "model": None,
            "tools": [],
            "sandbox": "none",
            "sandboxGaps": [],
            "sessionCostUsd": None,
        }


def failure_events(error: LurusError, session_id: str | None = None) -> list[Output]:
    """Return the events of a run that failed without a prompt of its own."""
    address: Address = {"id": "1", "sessionId": session_id}  # the id that a prompt would have had
    return [error.event(address), empty_done(address, error)]
