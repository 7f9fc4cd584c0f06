"""`lurus chat --attempts`: applies the best attempt, and prints it as if it had run alone."""

from __future__ import annotations

from argparse import Namespace
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import trio

from lurus.client.core import error_of
from lurus.shared.applying import describe_apply, describe_waiting
from lurus.shared.attempts import Attempt, Attempts, check_checkout, describe_attempts
from lurus.shared.budget import Budget
from lurus.shared.fleet import Fleet, setup_limit
from lurus.shared.interruption import raise_on_signal
from lurus.shared.options import prompt_options
from lurus.shared.output import JsonOutput, PromptOutput
from lurus.shared.progress import Dashboard
from lurus.shared.stdin import prompt_content
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Holds, fields_of, options_for, settings_of

if TYPE_CHECKING:
    from lurus_protocol.events import Address
    from lurus_protocol.results import Output


def run_attempts(options: Namespace, *, as_json: bool) -> int:
    """Return the exit code. Raises LurusError if the input is bad, before any session opens."""
    raise_on_signal()
    dashboard = Dashboard(activity=not (as_json or options.quiet))
    prompt = {**prompt_options(options, dashboard.warn), **prompt_content(options, dashboard.warn)}
    return _AttemptedPrompt(options, dashboard, as_json).run(prompt)


class _AttemptedPrompt:
    """A single prompt that is tried several times.

    Which attempt counts is known only at the end, so JSON events are held back until then.
    """

    def __init__(self, options: Namespace, dashboard: Dashboard, as_json: bool) -> None:
        self.error: LurusError | None = None  # of the run as a whole, as the fleet reports it
        self._options, self._dashboard, self._as_json = options, dashboard, as_json
        self._fleet = Fleet(options, Budget(None, None, ""), dashboard, self)
        self._attempts = Attempts(
            self._fleet, options.attempts, self._show, fails_on_denied=bool(options.fail_on_denied)
        )
        self._events: dict[Attempt, list[Output]] = defaultdict(list)
        self._done = self._attempts.outcome()
        self._applied: list[str] = []  # in words
        self._is_checked = False  # in the checkout, after which a signal comes too late to fail it

    def run(self, prompt: dict[str, Any]) -> int:
        try:
            trio.run(self._fleet.run, lambda: self._work(prompt))
        finally:
            self._dashboard.clear()
        done, events = self._done, self._events[self._attempts.best]
        notes = [*describe_attempts(done["attempts"]), *self._applied]
        if not self._applied and done["sessionId"] and self._attempts.best.files:
            notes.append(describe_waiting(done["sessionId"]))
        if failure := done["error"]:
            address: Address = {"id": done["id"], "sessionId": done["sessionId"]}
            events.append(error_of(failure).event(address))
        json = JsonOutput(settings_of(self._options)) if self._as_json else None
        error = self.error if done["status"] == "success" and not self._is_checked else None
        PromptOutput(self._options, json).finish(events, done, notes, error, names_files=False)
        return 0 if done["status"] == "success" else 1

    async def _work(self, prompt: dict[str, Any]) -> None:
        session = fields_of(self._options, options_for(Holds.FIRST)) | setup_limit(prompt)
        try:
            await self._attempts.run(session, prompt)
        finally:
            self._done = self._attempts.outcome()
        if self._options.apply and self._done["status"] == "success":
            best = self._attempts.best
            request = {"type": "session_apply", "sessionId": best.session}
            applied = await self._fleet.connection.request(request)
            self._events[best].append(applied)
            self._applied = describe_apply(applied, best.session)
            await check_checkout(self._fleet, session, prompt)
            self._is_checked = True

    def _show(self, attempt: Attempt, event: Output) -> None:
        self._dashboard.show(event, f"[{attempt.number}] ")
        # Live output has no bound, and an error is told once for all attempts.
        if self._as_json and event["type"] not in ("tool_output", "error"):
            self._events[attempt].append(event)
