"""An open session: its settings, its history, and the queue of work that it does in order."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.agent.compaction import Compactor
from lurus_server.agent.history import History
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.agent.turn import Line, TurnRunner
from lurus_server.core.text import one_line
from lurus_server.models.base import Options
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.session.consent import not_trusted
from lurus_server.session.prompt import PromptRun
from lurus_server.session.recovery import recover
from lurus_server.storage.journal import digest, without_rewound

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from pathlib import Path

    from lurus_protocol.common import Settings
    from lurus_server.core.reporter import Reporter
    from lurus_server.session.equipment import Equipment
    from lurus_server.session.pending import PendingPrompt
    from lurus_server.session.services import Services
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import Record

MAX_QUEUED = 100_000
_HURRIED_HOOK_SECONDS = 0.7


class _Job(NamedTuple):
    run: Callable[[], Awaitable[None]]  # never raises, and answers even if cancelled first
    scope: trio.CancelScope
    ticket: PendingPrompt | None = None


class Session:
    def __init__(
        self,
        services: Services,
        equipment: Equipment,
        journal: Journal,
        records: list[Record],
        reporter: Reporter,
        retries: int,
    ) -> None:
        self.id = journal.path.stem
        self.equipment = equipment
        self.journal = journal
        self.reporter = reporter
        self.toolbox = Toolbox(self)
        self.context: list[str] = []  # goes to the model with the first prompt since the opening
        self.context_prompt: int | None = None  # that prompt's number, once there is one
        self.running: PromptRun | None = None
        self.started = trio.Event()  # the SessionStart hooks have run
        self.closed = trio.Event()
        self.settings: Settings = {}
        self._chosen: frozenset[str] = frozenset()
        self._services = services
        self._noticed: set[tuple[str, str]] = set()
        self._retries = retries
        self._resumed = bool(records)
        self._numbered = max((r["prompt"] for r in records if r["kind"] == "prompt"), default=0)
        self._jobs: deque[_Job] = deque()  # the first is running
        self._wake = trio.lowlevel.ParkingLot()
        self._closing = False
        self._ending = trio.CancelScope()
        live = without_rewound(records)
        self.history = History(journal.append, live)
        recover(self.history, live, screened=equipment.screens_prompts)

    def configure(self, settings: Settings, chosen: frozenset[str], saved: Settings | None) -> None:
        if settings != saved:
            self.journal.append({"kind": "settings", "settings": settings})
        self.settings, self._chosen = settings, chosen

    def update_settings(self, changes: Settings, reporter: Reporter) -> None:
        """Prompts that were accepted before keep the settings that they were accepted with."""
        settings = self.settings | changes
        self._services.open_model(settings["model"])
        if settings["mode"] != "ask" and not self.equipment.project.trusted:
            raise not_trusted(self.equipment.project)
        self.configure(settings, self._chosen | changes.keys(), self.settings)
        self.announce(reporter, "settings_changed")

    def announce(self, reporter: Reporter, subtype: Literal["init", "settings_changed"]) -> None:
        line = self.line()
        specs = self.toolbox.specs(self.toolbox.known(), self.settings["mode"], line.model)
        event: Any = {
            "type": "system",
            "subtype": subtype,
            **reporter.address,
            "cwd": str(self.equipment.workspace.cwd),
            **self.settings,
            "tools": [spec["name"] for spec in specs],
            "sandbox": sandbox_kind(),
            **(line.context_size(self.history) if self.history.epoch.messages else {}),
        }
        reporter.emit(event)

    def line(self, model_name: str | None = None) -> Line:
        """To the session's model, or to another, with the settings as they are now."""
        settings = self.settings
        thinking = settings["thinkingMode"] == "on"
        effort, root = settings["effort"], str(self.equipment.workspace.root)
        options = Options(thinking, effort, settings["maxMode"], self._chosen, self.id, root)
        model = self._services.open_model(model_name or settings["model"])
        return Line(model, options, self._services.backoff, self._retries, self._noticed)

    def submit(self, ticket: PendingPrompt) -> None:
        """Accept a prompt, or raise."""
        if len(self._jobs) >= MAX_QUEUED:
            problem = f"{MAX_QUEUED:,} prompts are queued. Wait for some to finish."
            raise LurusError("busy", problem, retryable=True)
        number, request = self._numbered + 1, ticket.request
        run = PromptRun(self, ticket, number)
        records: list[Record] = [
            {"kind": "prompt", "prompt": number, "id": request["id"], "text": request["text"]},
        ]
        if number == 1:
            records.insert(0, {"kind": "title", "text": one_line(request["text"], 80)})
        self.journal.append(*records)
        self._numbered = number
        ticket.reporter.accepted(number)
        self._add(_Job(run.run, ticket.scope, ticket))

    def enqueue(self, work: Callable[[], Awaitable[None]]) -> None:
        """For other work on the history, which must not overlap with a prompt."""
        scope = trio.CancelScope()

        async def run() -> None:
            with scope:
                await work()

        self._add(_Job(run, scope))

    def tickets(self) -> list[PendingPrompt]:
        return [job.ticket for job in self._jobs if job.ticket]

    def cancel(self) -> None:
        for job in self._jobs:
            job.scope.cancel()

    def close_when_idle(self) -> None:
        self._closing = True
        self._wake.unpark()

    def close(self, *, hurry: bool = False) -> None:
        self.cancel()
        self.close_when_idle()
        if hurry:
            self._ending.deadline = trio.current_time() + _HURRIED_HOOK_SECONDS

    async def work(self, nursery: trio.Nursery) -> None:
        """Returns once the session is to close."""
        nursery.start_soon(self.history.keep_saving)
        nursery.start_soon(self._run_start_hooks)
        while self._jobs or not self._closing:
            if self._jobs:
                await self._jobs[0].run()
                self._jobs.popleft()
            else:
                await self._wake.park()
        with self._ending:
            await self.started.wait()
            await self.equipment.hooks.run("SessionEnd", "other", reason="other")

    async def compact(self, reporter: Reporter, instructions: str) -> PromptTotals:
        caller = TurnRunner(self.line(), self.history, PromptTotals(), reporter, None)
        compactor = Compactor(caller, self.equipment.hooks)
        if not await compactor.compact("manual", window=caller.window, instructions=instructions):
            reporter.notice("nothing_to_compact", "The conversation is empty.")
        return caller.totals

    def record_edit(self, path: Path, before: bytes | None, after: bytes) -> None:
        snapshot = None if before is None else self.journal.keep_snapshot(before)
        self.journal.append(
            {
                "kind": "edit",
                "prompt": self.history.prompt,
                "path": str(path),
                "before": snapshot,
                "after": digest(after),
                "project": str(self.equipment.workspace.root),
            }
        )

    def _add(self, job: _Job) -> None:
        self._jobs.append(job)
        self._wake.unpark()

    async def _run_start_hooks(self) -> None:
        source = "resume" if self._resumed else "startup"
        if not self.running:
            self.equipment.set_mode(self.settings["mode"])
        outcome = await self.equipment.hooks.run("SessionStart", source, source=source)
        if outcome.context:
            self.context.append(outcome.context)
        self.started.set()
