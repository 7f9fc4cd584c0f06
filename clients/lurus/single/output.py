"""Writes a single prompt's stdout, as text or as JSON events."""

from __future__ import annotations

import os

from lurus.shared import console
from lurus_protocol.errors import LurusError, empty_done
from lurus_protocol.flags import DEFAULT_SETTINGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from lurus_protocol.common import Settings
    from lurus_protocol.events import Address
    from lurus_protocol.results import Output


class TextOutput:
    """Prints only the answer. What an unfinished run said last goes to stderr."""

    def write(self, events: Sequence[Output]) -> None:
        if events and (done := events[-1])["type"] == "done" and done["text"]:
            code = done["error"] and done["error"]["code"]
            finished = done["status"] == "success" or code in ("verify_failed", "denied")
            (console.out if finished else console.note)(done["text"])


class JsonOutput:
    """Prints every event, with `system/init` first whether or not a session ever opened."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._held: list[Output] | None = []  # None once the init is out

    def write(self, events: Sequence[Output]) -> None:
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
            console.out_json(self._init_of_failed_start(), *held)

    def fail(self, error: LurusError) -> None:
        """Print the whole event stream of a run that failed before it sent its prompt."""
        self.write(failure_events(error))

    def _init_of_failed_start(self) -> dict[str, object]:
        try:
            cwd = os.getcwd()
        except OSError:  # it has been deleted
            cwd = ""
        return {
            "type": "system",
            "subtype": "init",
            "id": None,
            "sessionId": None,
            "cwd": cwd,
            **DEFAULT_SETTINGS,
            "approvals": "ask",
            **self._settings,
            "model": None,
            "tools": [],
            "sandbox": "none",
        }


def failure_events(error: LurusError) -> list[Output]:
    address: Address = {"id": "1", "sessionId": None}  # the id that the prompt would have had
    return [error.event(address), empty_done(address, error)]
