"""Decides which hooks run at an event of a session, and combines their answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import trio

from lurus_server.core.conversation import Json
from lurus_server.core.text import clip
from lurus_server.environment.hooks.output import HookOutcome, is_opening
from lurus_server.environment.scripts import CHANGED_SCRIPT_REMEDY, PinnedScripts
from lurus_server.project.hook_table import CompiledHook

if TYPE_CHECKING:
    from lurus_server.config.formats import HookEvent
    from lurus_server.core.client import Client
    from lurus_server.environment.hooks.runner import HookRunner

IDLE_SECONDS = 60


class Hooks:
    """A session's hooks, with those that run in the background and what they have said."""

    def __init__(
        self,
        runner: HookRunner | None,
        client: Client,
        scripts: PinnedScripts,
        nursery: trio.Nursery,
    ) -> None:
        """A session without hooks has no `runner`, so that its start loads none of that code."""
        self._runner, self._scripts, self._nursery = runner, scripts, nursery
        self._client = client
        self._background: set[trio.Event] = set()  # each is set when its hook has ended
        self._news: list[str] = []
        self._idle_reminder = trio.CancelScope()

    def has(self, event: HookEvent) -> bool:
        return bool(self._runner and event in self._runner.hooks)

    @property
    def is_busy(self) -> bool:
        return bool(self._background)

    async def run(self, event: HookEvent, subject: str = "", /, **payload: Any) -> HookOutcome:
        """Run the hooks that match `subject`. With none, this is not a checkpoint.

        They run in order, so that each sees the input as rewritten so far and no two formatters
        race for a file. All text is masked but `updated_input`, which is to be run as it is.
        """
        outcome, ran = HookOutcome(), set[str]()
        if not (runner := self._runner):
            return outcome
        self._idle_reminder.cancel()
        for hook in runner.hooks.get(event, ()):
            if hook.command in ran or not runner.applies(hook, subject, payload):
                continue
            ran.add(hook.command)
            if hook.in_background:
                self._background.add(ended := trio.Event())
                self._nursery.start_soon(self._run_beside, runner, hook, dict(payload), ended)
                continue
            outcome = outcome.then(await self._run_one(runner, hook, payload))
            if outcome.updated_input is not None:
                payload["tool_input"] = outcome.updated_input
        if ran and is_opening(event, payload):  # they may have installed what the others run
            await self._scripts.pin_all()
        elif event == "Stop" and outcome.blocked is None:
            message = "lurus is waiting for you."
            self._idle_reminder = self.remind("idle_prompt", message, IDLE_SECONDS)
        elif event == "SessionEnd":
            for ended in list(self._background):
                await ended.wait()
        return outcome

    def take_news(self) -> str:
        """Return what the `async` hooks have had to tell the model since the last time."""
        news, self._news = self._news, []
        return clip("\n".join(news))

    def remind(self, kind: str, message: str, seconds: float) -> trio.CancelScope:
        """Notify a person who has the session open. One who has left it hears from its keeper."""
        return self.notify(kind, message, seconds, lambda: self._client.is_watched)

    def notify(
        self, kind: str, message: str, seconds: float, applies: Callable[[], bool] = lambda: True
    ) -> trio.CancelScope:
        """Run the Notification hooks after `seconds`, unless the scope is cancelled by then."""
        waiting = trio.CancelScope()

        async def run_later() -> None:
            with waiting:
                await trio.sleep(seconds)
            if not waiting.cancel_called and applies():
                fields = {"notification_type": kind, "title": "lurus", "message": message}
                await self.run("Notification", kind, **fields)

        if self.has("Notification"):
            self._nursery.start_soon(run_later)
        return waiting

    async def _run_one(self, runner: HookRunner, hook: CompiledHook, payload: Json) -> HookOutcome:
        # While the session opens, only hooks have run, and one may install the next one's script.
        since_opening = not is_opening(hook.event, payload)
        if script := self._scripts.changed(hook.command, since_opening=since_opening):
            cause = f"was not run, since {script} has changed during this session"
            return runner.report_failure(hook, cause, CHANGED_SCRIPT_REMEDY)
        return await runner.run(hook, payload)

    async def _run_beside(
        self, runner: HookRunner, hook: CompiledHook, payload: Json, ended: trio.Event
    ) -> None:
        try:
            outcome = await self._run_one(runner, hook, payload)
            for text in filter(None, (outcome.blocked, outcome.context)):
                self._news.append(f"A {hook.event} hook that ran in the background says: {text}")
        finally:
            self._background.remove(ended)
            ended.set()
