"""An open session: what can be changed in it, and the queue of work that it does in order."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext, ModeSwitch
from lurus_server.agent.context.briefing import Briefing
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.settings import SessionSettings
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.core.reporter import Reporter
from lurus_server.core.waiting import step_aside
from lurus_server.environment.environment import Environment
from lurus_server.session.pending import PendingPrompt, steer_record
from lurus_server.session.prompt import Preface, PromptRun
from lurus_server.storage.activity import ActivityBoard
from lurus_server.storage.titles import given_title

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, Permissions, SettingsChange
    from lurus_server.storage.records import Record

MAX_QUEUED = 100_000
_HURRIED_HOOK_SECONDS = 0.7


class _Queued(NamedTuple):
    run: Callable[[], Awaitable[None]]  # never raises, and answers even if cancelled first
    scope: trio.CancelScope
    prompt: PendingPrompt | None = None
    mode_switch: ModeSwitch | None = None


class Session:
    """An open session: its parts, and the queue of work that it does one piece at a time.

    The queue holds prompts, and requests such as a rewind that must not overlap with one. Its first
    entry is running. Each entry answers exactly once, even if it is cancelled before it begins.

    A session is open until `closing` is set, and then works off its queue, runs its SessionEnd
    hooks and returns from `work`. Its opener sets `closed` once everything is put away.
    """

    def __init__(
        self,
        environment: Environment,
        briefing: Briefing,
        toolbox: Toolbox,
        settings: SessionSettings,
        recorder: Recorder,
        board: ActivityBoard,
    ) -> None:
        self.environment, self.toolbox = environment, toolbox
        self.settings, self.recorder, self._briefing = settings, recorder, briefing
        self.journal, self.id = environment.journal, environment.journal.id
        self.preface = Preface()
        self.closed = trio.Event()
        self.closing = False
        self._board = board
        self._queue: deque[_Queued] = deque()
        self._wake = trio.lowlevel.ParkingLot()
        self._ending = trio.CancelScope()

    @property
    def live_from(self) -> int:
        """Return the number of the first prompt that has not ended, or else of the next one."""
        open_numbers = (each.number for each in self.prompts() if not each.finished)
        return next(open_numbers, self.journal.facts.last_prompt + 1)

    def announce_opening(self, reporter: Reporter) -> None:
        is_kept = self.environment.config.options.get("keepAlive")
        self.settings.announce(
            reporter, "init", **({"liveFrom": self.live_from} if is_kept else {})
        )
        if todos := self.recorder.history.todos:
            reporter.todos(todos)

    def update_settings(self, changes: SettingsChange, reporter: Reporter) -> None:
        self.settings.change(changes, reporter)
        if (mode := changes.get("mode")) in ("ask", "plan"):
            # A stricter mode also holds for the prompts under way, from their next call.
            for each in self._queue:
                if each.mode_switch and each.mode_switch.mode != "ask":
                    each.mode_switch.mode = mode

    async def change_rules(self, add: Permissions, remove: list[str]) -> None:
        if self.environment.rules.check(add, remove):
            self._require_idle("Opening or closing the whole network")
        await self.environment.rules.change(add, remove)

    async def add_folder(self, folder: Path) -> None:
        workspace = self.environment.workspace
        if not any(map(folder.is_relative_to, (workspace.root, *workspace.added))):
            self._require_idle("Adding a folder")
            await self.environment.add_folder(folder)
            self._briefing.add_folders(folder)

    def new_context(self, reporter: Reporter, max_cost: float | None = None) -> AgentContext:
        """Return the main agent's context for one prompt or request, with today's settings."""
        return AgentContext(
            self.environment,
            self._briefing,
            self.toolbox,
            self.settings,
            ModeSwitch(self.settings.current["mode"]),
            PromptTotals(self.journal, max_cost),
            self.settings.model_config,
            self.recorder,
            reporter,
        )

    def submit(self, prompt: PendingPrompt) -> None:
        """Accept a prompt, or raise."""
        self._require_open()
        if len(self._queue) >= MAX_QUEUED:
            problem = f"{MAX_QUEUED:,} prompts are queued. Wait for some to finish."
            raise LurusError("busy", problem, retryable=True)
        number, request = self.journal.facts.last_prompt + 1, prompt.request
        self.settings.reopen_model()
        context = self.new_context(prompt.reporter, request.get("maxCostUsd"))
        run = PromptRun(context, prompt, number, self.preface)
        records: list[Record] = [prompt.record(number, self.environment.workspace.cwd)]
        records += [steer_record(number, steer) for steer in prompt.steers]
        told = self.settings.title
        title = given_title(self.journal.path) or told or prompt.title()
        if number == 1:
            records.insert(0, {"kind": "title", "text": title})
        self.journal.append(*records)
        prompt.number, self.settings.title = number, title
        prompt.reporter.accepted(number, **({"title": title} if title and title != told else {}))
        for steer in prompt.steers:
            prompt.announce(steer)
        self._add(_Queued(run.run, prompt.scope, prompt, context.mode_switch))

    @contextlib.asynccontextmanager
    async def between_prompts(self) -> AsyncIterator[None]:
        """Wait for a place in the queue, for work that must not overlap with a prompt."""
        self._require_open()
        scope, begun, ended = trio.CancelScope(), trio.Event(), trio.Event()

        async def give_way() -> None:
            begun.set()
            await ended.wait()

        self._add(_Queued(give_way, scope))
        step_aside(keep_order=False)
        try:
            await begun.wait()
            with scope:
                await trio.lowlevel.checkpoint_if_cancelled()
                yield
        finally:
            ended.set()
        if scope.cancelled_caught:
            raise LurusError("interrupted", "Cancelled before it finished.")

    def prompts(self) -> list[PendingPrompt]:
        return [each.prompt for each in self._queue if each.prompt]

    def cancel(self, by: Canceller) -> None:
        for each in self._queue:
            if each.prompt:
                each.prompt.cancel(by)
            each.scope.cancel()

    def cancel_prompt(self, which: str | int) -> None:
        """End the prompt with this id or number. One that has not begun leaves no trace."""
        for place, each in enumerate(self._queue):
            if (prompt := each.prompt) and which in (prompt.request["id"], prompt.number):
                if place:
                    self.journal.append({"kind": "removed", "prompt": prompt.number})
                    del self._queue[place]
                    prompt.refuse("client", self.journal.facts.cost)
                prompt.cancel("client")
                return
        name = "number" if isinstance(which, int) else "id"
        problem = f"No prompt with the {name} {which!r} is running or queued in this session."
        raise LurusError("not_running", f"{problem} It may have ended already.")

    def close_when_idle(self) -> None:
        self.closing = True
        self._wake.unpark()

    def hurry(self, by: Canceller) -> None:
        """Cancel everything and close, leaving the hooks only as long as an exit allows."""
        self.cancel(by)
        self.close_when_idle()
        self._ending.deadline = trio.current_time() + _HURRIED_HOOK_SECONDS

    async def close(self) -> None:
        """Cancel everything, and wait until the session has closed."""
        hooks = self.environment.hooks
        has_hooks = hooks.has("SessionEnd") or hooks.has("SessionStart") or hooks.is_busy
        if has_hooks or self._queue or self.environment.jobs.any_running():
            step_aside()
        self.cancel("client")
        self.close_when_idle()
        await self.closed.wait()

    async def work(self, nursery: trio.Nursery) -> None:
        """Run the queue until the session is to close."""
        nursery.start_soon(self.recorder.keep_saving)
        nursery.start_soon(self._run_start_hooks)
        while self._queue or not self.closing:
            if self._queue:
                await self._queue[0].run()
                if self._queue.popleft().prompt:
                    nursery.start_soon(trio.to_thread.run_sync, self.journal.flush)
                self._board.set_working(self.id, bool(self._queue))
            else:
                await self._wake.park()
        with self._ending:
            await self.preface.ready.wait()
            context = self.new_context(self.environment.reporter)
            await context.run_hooks("SessionEnd", "other", reason="other")

    def _require_open(self) -> None:
        """Refuse work that would never run, as from one client while another closes the session."""
        if self.closing:
            problem = f"The session {self.id} is closing."
            raise LurusError("session_not_found", f"{problem} Resume it to go on.")

    def _require_idle(self, change: str) -> None:
        """Refuse a change of the sandbox, which what runs or waits would not get."""
        if self._queue or self.closing:
            problem = f"{change} must wait until the session's prompts have ended."
            raise LurusError("busy", problem, retryable=True)
        if jobs := ", ".join(each.name for each in self.environment.jobs.running()):
            problem = f"{change} cannot reach a job that is running. First stop job {jobs}."
            raise LurusError("busy", problem, retryable=True)

    def _add(self, work: _Queued) -> None:
        self._queue.append(work)
        self._board.set_working(self.id, True)
        self._wake.unpark()

    async def _run_start_hooks(self) -> None:
        options = self.environment.config.options
        source = "resume" if "resume" in options or "fork" in options else "startup"
        context = self.new_context(self.environment.reporter)
        self.preface.text = (await context.run_hooks("SessionStart", source, source=source)).context
        self.preface.ready.set()
