"""Unattended sessions that run side by side in one daemon, as in a batch, a review or attempts.

A fleet only ever moves forward through three stages:

1. It runs, and starts more work as room comes free.
2. It is stopped, as by an error of the whole run. Work that has begun goes on, and no more starts.
3. It is interrupted, by a signal or a closed stdout. Its prompts and its `interruptible` blocks are
   cancelled. The daemon stays, so that the work under way can be saved; after a signal, it is
   killed if that takes too long.

The first error is the run's, and goes into its report.
"""

from __future__ import annotations

import contextlib
from argparse import Namespace
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import trio

from lurus.client.asynchronous import Connection
from lurus.client.process import STOP_SECONDS, Daemon
from lurus.shared.budget import Budget, Share
from lurus.shared.interruption import Interruption
from lurus.shared.progress import Dashboard
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments

if TYPE_CHECKING:
    from lurus_protocol.events import Done
    from lurus_protocol.results import Output

_SAVING_SECONDS = 30  # after a signal, for saving the work that was under way

Item = TypeVar("Item")


class RunReport(Protocol):
    """The report of a run, as far as a fleet fills it in."""

    error: LurusError | None


def setup_limit(prompt: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `session_start` that give `--setup` as much time as the prompt has."""
    return {"setupTimeoutSeconds": prompt["timeoutSeconds"]} if "timeoutSeconds" in prompt else {}


class Fleet:
    """The daemon of a run, with the prompts that it is running within one budget."""

    def __init__(
        self, options: Namespace, budget: Budget, dashboard: Dashboard, report: RunReport
    ) -> None:
        """Catch the signals, and start a daemon with the session flags among `options`."""
        self._signals = Interruption()
        arguments = daemon_arguments(options, first_session=False)
        self.connection = Connection(Daemon(["--unattended", *arguments]))
        self.budget = budget
        self.is_stopped = False
        self.interruption: LurusError | None = None
        self._dashboard = dashboard
        self._report = report
        self._opening = 0  # sessions that have not answered yet
        self._prompting: set[str] = set()  # sessions whose prompt has no `done` yet
        self._interruptible: set[trio.CancelScope] = set()

    async def run(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the run's work, and then end the daemon."""
        async with self.connection, trio.open_nursery() as nursery:
            nursery.start_soon(self._await_signal, nursery.cancel_scope)
            nursery.start_soon(self._show_other_events)
            with self.stopping_on_error():
                await work()
            nursery.cancel_scope.cancel()

    async def run_each(
        self, items: Iterable[Item], work: Callable[[Item], Awaitable[None]], *, at_once: int
    ) -> None:
        """Start `work` for each item in order, until none is left or the fleet is stopped."""
        waiting = deque(items)

        async def worker() -> None:
            while waiting and not self.is_stopped:
                with self.stopping_on_error():
                    await work(waiting.popleft())

        async with trio.open_nursery() as nursery:
            for _ in range(min(at_once, len(waiting))):
                nursery.start_soon(worker)

    async def open_session(
        self, fields: dict[str, Any], show: Callable[[Output], None] | None = None
    ) -> str:
        """Start a session. The events on the way go to `show`, or else to the dashboard."""

        async def on_event(event: Output) -> None:
            (show or self._dashboard.show)(event)
            if event["type"] == "approval_request":
                self.connection.send(self.connection.core.unattended(event))

        self._opening += 1
        try:
            started = await self.connection.request({"type": "session_start", **fields}, on_event)
        finally:
            self._opening -= 1
        return str(started["sessionId"])

    async def close_session(self, session: str, **fields: object) -> None:
        with contextlib.suppress(LurusError):  # a daemon that has gone has closed it too
            await self.connection.request({"type": "session_close", "sessionId": session, **fields})

    async def prompt(
        self, session: str, fields: dict[str, Any], share: Share, show: Callable[[Output], None]
    ) -> Done:
        """Run a prompt to its end, and `show` its events. Raises if it cannot be sent."""
        if self.interruption:
            raise self.interruption
        request = share.budget.limited({"type": "prompt", "sessionId": session, **fields}, share)
        self._prompting.add(session)
        try:
            return await self._follow(request, share, show)
        finally:
            self._prompting.remove(session)

    def stop(self, error: LurusError | None) -> None:
        self.is_stopped = True
        self._report.error = self._report.error or error

    @contextlib.contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except LurusError as error:
            self.stop(error)
        except BrokenPipeError:
            self._interrupt(LurusError("interrupted", "Stdout was closed."))

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let an interruption cancel the block, for work that it makes pointless."""
        with trio.CancelScope() as scope:
            self._interruptible.add(scope)
            if self.interruption:
                scope.cancel()
            try:
                yield
            finally:
                self._interruptible.remove(scope)
        if self.interruption:
            raise self.interruption

    async def _follow(
        self, request: dict[str, Any], share: Share, show: Callable[[Output], None]
    ) -> Done:
        """Follow a prompt, and cancel it once other prompts have spent the money.

        It is cancelled only where another request would follow, so a paid answer is kept.
        """
        goes_on = is_cut_short = False
        event: Any
        async for event in self.connection.stream(request):
            kind = event["subtype"] if event["type"] == "system" else event["type"]
            if kind == "done":
                break
            show(event)
            if kind == "approval_request":
                self.connection.send(self.connection.core.unattended(event))
            elif kind == "tool_use_begin" or (kind == "verified" and not event["passed"]):
                goes_on = True
            elif kind == "turn_complete" and event["costUsd"] is not None:
                share.budget.charge(share, event["costUsd"])
            if goes_on and not is_cut_short and share.budget.money_left <= 0:
                is_cut_short = True
                self._cancel(request["sessionId"])
            if kind in ("turn_complete", "verified"):
                goes_on = False
        done: Done = event  # the core ends every prompt with one
        share.budget.record_end(share, done)
        if is_cut_short and done["status"] == "cancelled":
            done["status"], done["error"] = "error", share.budget.cost_error().failure()
        return done

    def _cancel(self, session: str) -> None:
        self.connection.send({"type": "cancel", "sessionId": session})

    def _interrupt(self, error: LurusError) -> None:
        self.interruption = self.connection.core.cause = self.interruption or error
        self.stop(error)
        for session in self._prompting:
            self._cancel(session)
        for scope in self._interruptible:
            scope.cancel()

    async def _await_signal(self, everything: trio.CancelScope) -> None:
        while not self._signals.error:
            await trio.lowlevel.wait_readable(self._signals.descriptor)
        self._interrupt(self._signals.error)
        await trio.sleep(STOP_SECONDS)
        if not (self._opening or self._prompting):  # the daemon is not stuck
            await trio.sleep(_SAVING_SECONDS)
        self.connection.daemon.stop(force=True)  # the core then gives each prompt its `done`
        await trio.sleep(STOP_SECONDS)
        everything.cancel()

    async def _show_other_events(self) -> None:
        async for event in self.connection.events():
            self._dashboard.show(event)
