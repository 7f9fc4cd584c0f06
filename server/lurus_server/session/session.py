"""An open session: its settings, and the queue of work that it does in order."""

from __future__ import annotations

import contextlib
from collections import deque
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.context import ModeSwitch
from lurus_server.agent.totals import PromptTotals
from lurus_server.core.text import one_line
from lurus_server.core.waiting import step_aside
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.session.consent import not_trusted
from lurus_server.session.prompt import Preface, PromptRun
from lurus_server.storage.titles import given_title

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable
    from pathlib import Path

    from lurus_protocol.common import Settings, SettingsChange
    from lurus_server.agent.context import AgentContext
    from lurus_server.core.reporter import Reporter
    from lurus_server.session.pending import PendingPrompt
    from lurus_server.session.rules import Rules
    from lurus_server.session.run_options import Run
    from lurus_server.session.saved import SavedSession
    from lurus_server.session.trust import Project
    from lurus_server.storage.records import Record

MAX_QUEUED = 100_000
_HURRIED_HOOK_SECONDS = 0.7


class _Queued(NamedTuple):
    run: Callable[[], Awaitable[None]]  # never raises, and answers even if cancelled first
    scope: trio.CancelScope
    prompt: PendingPrompt | None = None
    mode_switch: ModeSwitch | None = None


class Session:
    def __init__(
        self,
        make_context: Callable[[tuple[Path, ...]], AgentContext],
        added: tuple[Path, ...],
        run: Run,
        rules: Rules,
        project: Project,
        saved: SavedSession,
    ) -> None:
        """`make_context` takes the folders that are added to the project."""
        journal, context = run.journal, make_context(added)
        self._make_context, self._run, self.rules = make_context, run, rules
        self.mcp_entries: dict[str, Any] = {}
        self.id = journal.path.stem
        self.context = context  # of the main agent between prompts, with the settings as they are
        self.journal = journal
        self.preface = Preface()
        self.closed = trio.Event()
        self.closing = False
        self.settings: Settings = saved.settings or {}
        self.title = given_title(journal.path) or saved.title  # as the client last heard it
        self._project = project
        self._source = "resume" if saved.cwd else "startup"
        self._last_prompt = saved.last_prompt
        self._queue: deque[_Queued] = deque()  # the first is running
        self._wake = trio.lowlevel.ParkingLot()
        self._ending = trio.CancelScope()
        context.history.save = journal.append
        context.shell.jobs.reporter = context.reporter
        context.approvals.announce = self._approvals_changed
        saved.recover(screened=context.hooks.has("UserPromptSubmit"))

    def configure(self, settings: Settings, chosen: frozenset[str]) -> None:
        """Put settings in force for the prompts that are accepted from now on."""
        config = self.context.model_config
        options = config.options._replace(
            thinking=settings["thinkingMode"] == "on",
            effort=settings["effort"],
            max_mode=settings["maxMode"],
            chosen=config.options.chosen | chosen,
        )
        config = config._replace(model=config.open_model(settings["model"]), options=options)
        if settings["mode"] != "ask" and not self._project.trusted:
            raise not_trusted(self._project)
        if settings != self.settings:
            self.journal.append({"kind": "settings", "settings": settings})
        self.settings = settings
        mode_switch = ModeSwitch(settings["mode"])
        self.context = self.context._replace(model_config=config, mode_switch=mode_switch)

    def update_settings(self, changes: SettingsChange, reporter: Reporter) -> None:
        saved: Any = {name: value for name, value in changes.items() if name != "approvals"}
        self.configure(self.settings | saved, frozenset(saved))
        if "approvals" in changes:
            self._run.update({"approvals": changes["approvals"]})
            self.context.approvals.value = changes["approvals"]
        if (mode := changes.get("mode")) in ("ask", "plan"):
            # A stricter mode also holds for the prompts under way, from their next call.
            for each in self._queue:
                if each.mode_switch and each.mode_switch.mode != "ask":
                    each.mode_switch.mode = mode
        self.announce(reporter, "settings_changed")

    def require_idle(self, change: str) -> None:
        """Refuse a change of the sandbox, which what runs or waits would not get."""
        if self._queue or self.closing:
            problem = f"{change} must wait until the session's prompts have ended."
            raise LurusError("busy", problem, retryable=True)
        if jobs := ", ".join(each.name for each in self.context.shell.jobs.running()):
            problem = f"{change} cannot reach a job that is running. First stop job {jobs}."
            raise LurusError("busy", problem, retryable=True)

    def confine_anew(self, added: tuple[Path, ...]) -> None:
        """Rebuild all that depends on the project's folders, or on whether the network is open."""
        if added != self.context.workspace.added:
            self._run.update({"addDirs": [str(folder) for folder in added]})
        old, new = self.context, self._make_context(added)
        old.shell.close()
        new.shell.jobs, new.hooks.window = old.shell.jobs, old.checkpoints.window
        options = old.model_config.options._replace(mask=new.secrets.mask)
        self.context = old._replace(
            workspace=new.workspace,
            instructions=new.instructions,
            instructions_at=new.instructions_at,
            describe_project=new.describe_project,
            secrets=new.secrets,
            hooks=new.hooks,
            shell=new.shell,
            model_config=old.model_config._replace(options=options),
        )

    def announce(self, reporter: Reporter, subtype: Literal["init", "settings_changed"]) -> None:
        context, toolbox = self.context, self.context.toolbox
        specs = toolbox.specs(toolbox.known(), context.mode, context.model_config.model)
        event: Any = {
            "type": "system",
            "subtype": subtype,
            **reporter.address,
            "cwd": str(context.workspace.cwd),
            **self.settings,
            "approvals": context.approvals.value,
            "tools": [spec["name"] for spec in specs],
            "sandbox": sandbox_kind(),
            **(context.size() if context.history.epoch.messages else {}),
            **({"title": self.title} if self.title else {}),
        }
        if added := context.workspace.added:
            event["addDirs"] = [str(folder) for folder in added]
        event.pop("parentToolUseId", None)  # the state is the session's, whoever changed it
        reporter.emit(event)
        if subtype == "init" and context.history.todos:
            reporter.todos(context.history.todos)

    def new_context(self, reporter: Reporter, max_cost: float | None = None) -> AgentContext:
        """Return the main agent's context for one prompt or request."""
        config = self.context.model_config
        model = config.open_model(self.settings["model"])  # the login may have changed
        return self.context._replace(
            mode_switch=ModeSwitch(
                self.context.mode, lambda mode: self.update_settings({"mode": mode}, reporter)
            ),
            totals=PromptTotals(max_cost),
            model_config=config._replace(model=model),
            reporter=reporter,
        )

    def submit(self, prompt: PendingPrompt) -> None:
        """Accept a prompt, or raise."""
        if len(self._queue) >= MAX_QUEUED:
            problem = f"{MAX_QUEUED:,} prompts are queued. Wait for some to finish."
            raise LurusError("busy", problem, retryable=True)
        number, request = self._last_prompt + 1, prompt.request
        context = self.new_context(prompt.reporter, request.get("maxCostUsd"))
        run = PromptRun(context, prompt, number, self.preface)
        records: list[Record] = [prompt.record(number)]
        title = (
            given_title(self.journal.path)
            or self.title
            or one_line("!" * request.get("shell", False) + request["text"], 80)
        )
        if number == 1:
            records.insert(0, {"kind": "title", "text": title})
        self.journal.append(*records)
        self._last_prompt = prompt.number = number
        prompt.reporter.accepted(number, title if title != self.title else None)
        self.title = title
        self._add(_Queued(run.run, prompt.scope, prompt, context.mode_switch))

    @contextlib.asynccontextmanager
    async def between_prompts(self) -> AsyncIterator[None]:
        """Wait for a place in the queue, for work that must not overlap with a prompt."""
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

    def cancel(self) -> None:
        for each in self._queue:
            each.scope.cancel()

    def cancel_prompt(self, id_: str) -> None:
        """End one prompt. If it has not begun, it leaves the queue and the history at once."""
        for place, each in enumerate(self._queue):
            if (prompt := each.prompt) and prompt.request["id"] == id_:
                if place:
                    self.journal.append({"kind": "removed", "prompt": prompt.number})
                    del self._queue[place]
                    prompt.refuse(None)
                prompt.scope.cancel()
                return
        problem = f"No prompt with the id {id_!r} is running or queued in this session."
        raise LurusError("not_running", f"{problem} It may have ended already.")

    def close_when_idle(self) -> None:
        self.closing = True
        self._wake.unpark()

    def hurry(self) -> None:
        """Cancel everything and close, leaving the hooks only as long as an exit allows."""
        self.cancel()
        self.close_when_idle()
        self._ending.deadline = trio.current_time() + _HURRIED_HOOK_SECONDS

    async def close(self) -> None:
        """Cancel everything, and wait until the session has closed."""
        hooks = self.context.hooks
        has_hooks = hooks.has("SessionEnd") or hooks.has("SessionStart") or hooks.is_busy
        if has_hooks or self._queue or self.context.shell.has_jobs:
            step_aside()
        self.cancel()
        self.close_when_idle()
        await self.closed.wait()

    async def work(self, nursery: trio.Nursery) -> None:
        """Run the queue until the session is to close."""
        nursery.start_soon(self.context.history.keep_saving)
        nursery.start_soon(self._run_start_hooks)
        while self._queue or not self.closing:
            if self._queue:
                await self._queue[0].run()
                if self._queue.popleft().prompt:
                    nursery.start_soon(trio.to_thread.run_sync, self.journal.flush)
            else:
                await self._wake.park()
        with self._ending:
            await self.preface.ready.wait()
            await self.context.run_hooks("SessionEnd", "other", reason="other")

    @property
    def is_unused(self) -> bool:
        return not self._last_prompt

    def _approvals_changed(self, reporter: Reporter) -> None:
        self._run.update({"approvals": self.context.approvals.value})
        self.announce(reporter, "settings_changed")

    def _add(self, work: _Queued) -> None:
        self._queue.append(work)
        self._wake.unpark()

    async def _run_start_hooks(self) -> None:
        outcome = await self.context.run_hooks("SessionStart", self._source, source=self._source)
        self.preface.texts.append(outcome.context)
        self.preface.ready.set()
