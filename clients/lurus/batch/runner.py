"""Runs the jobs, decides when to stop, and applies their patches."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus.batch import patches
from lurus.batch.attempt import Attempt
from lurus.batch.budget import Budget
from lurus.batch.plan import Job, plan
from lurus.batch.results import Report, Result, fail, new_result
from lurus.batch.worktrees import Worktrees
from lurus.client.asynchronous import Connection
from lurus.client.core import error_of
from lurus.client.process import STOP_SECONDS, Daemon
from lurus.client.unattended import denied_error
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterator

    from lurus.batch.attempt import Action
    from lurus.batch.output import Output
    from lurus.batch.signals import Signals
    from lurus.batch.state import State
    from lurus_protocol.common import Failure

_REFUSALS = ("not_logged_in", "not_trusted", "invalid_settings", "no_sandbox", "no_diff")
_PATCH_SECONDS = 30  # after a signal, for saving the work that was under way


class Runner:
    def __init__(
        self, daemon: Daemon, options: Namespace, report: Report, state: State, output: Output
    ) -> None:
        self._connection = Connection(daemon)
        self._options = options
        self._report = report
        self._state = state
        self._output = output
        self._budget = Budget(options.max_total_cost)
        self._worktrees = Worktrees()
        self._interruption: LurusError | None = None
        self._preparing: set[trio.CancelScope] = set()
        self._attempts: set[Attempt] = set()
        self._progress = trio.Event()
        self._running = 0
        self._stopped = False

    async def run(self, fields: dict[str, Any], signals: Signals) -> None:
        """Run the batch. `fields` go into every `prompt` request."""
        async with self._worktrees, self._connection, trio.open_nursery() as nursery:
            nursery.start_soon(self._await_signal, signals, nursery.cancel_scope)
            nursery.start_soon(self._show_other_events)
            with self._stopping_on_error():
                jobs = await plan(self._connection, self._options, self._report.prompts, fields)
                await self._run_all(jobs)
                if self._options.apply:
                    await self._apply_all(jobs)
            nursery.cancel_scope.cancel()

    async def _run_all(self, jobs: list[Job]) -> None:
        waiting = [job for job in jobs if not self._reuse(job)]
        with self._interruptible():
            for root in {job.root for job in waiting if job.has_worktree}:
                await self._worktrees.take_snapshot(root, self._connection)
        self._output.begin()
        async with trio.open_nursery() as nursery:
            for job in waiting:
                while self._running >= self._options.jobs or not self._budget.has_room:
                    self._progress = trio.Event()
                    await self._progress.wait()
                if self._budget.left <= 0:
                    self._stop(self._budget.error())
                if self._stopped:
                    break
                self._running += 1
                self._budget.start(job.prompt.number)
                nursery.start_soon(self._run_one, job)

    def _reuse(self, job: Job) -> bool:
        result = self._state.success(job.key)
        if not result or (result["deniedActions"] and self._options.fail_on_denied):
            return False
        result["index"], result["reused"] = job.prompt.number, True
        # A prompt may have been able to edit the state file, so no path in it is believed.
        result["patchFile"] = None
        result["checkout"] = None if result["patch"] is None else str(job.root)
        self._report.results[result["index"]] = result
        if result["patch"] and result["patchStatus"] != "applied":
            self._save_patch(job, result)
        return True

    async def _run_one(self, job: Job) -> None:
        result, began = new_result(job.prompt), time.monotonic()
        try:
            if job.has_worktree:
                await self._run_in_worktree(job, result)
            else:
                await self._attempt(job.session, job, result)
        except LurusError as error:
            fail(result, error)
        result["durationSeconds"] = round(time.monotonic() - began, 3)
        self._budget.finish(result["index"], result["costUsd"])
        self._running -= 1
        self._progress.set()
        if (failure := result["error"]) and not result["tokens"] and self._is_refusal(job, failure):
            self._stop(error_of(failure))
            return
        self._judge(result)
        if self._options.max_total_cost and not result["error"] and result["costUsd"] is None:
            problem = "The server reports no token counts, so --max-total-cost cannot be kept."
            self._stop(LurusError("unknown_price", f"{problem} Use --max-cost for each prompt."))
        self._report.results[result["index"]] = result
        with self._stopping_on_error():
            self._state.record(job.key, result)
        with self._stopping_on_error():
            self._output.finished(result)

    async def _attempt(
        self, session: dict[str, Any], job: Job, result: Result, before_close: Action | None = None
    ) -> None:
        attempt = Attempt(self._connection, self._budget, result, self._output.event)
        self._attempts.add(attempt)
        try:
            await attempt.run(session, job.request, before_close)
        finally:
            self._attempts.remove(attempt)

    async def _run_in_worktree(self, job: Job, result: Result) -> None:
        real_cwd, seconds = job.session["cwd"], job.request.get("timeoutSeconds", math.inf)
        async with self._worktrees.place(job.root) as top:
            with self._interruptible():
                cwd = await self._worktrees.prepare(
                    top, job.root, Path(real_cwd), self._options.setup, seconds
                )
            session = job.session | {"cwd": str(cwd), "configCwd": real_cwd}
            fetch = functools.partial(patches.fetch, result, self._connection)
            # An unsaved session forgets its changes when it closes.
            await self._attempt(session, job, result, fetch if self._options.no_save else None)
            if result["sessionId"]:
                if not self._options.no_save:
                    await fetch()
                result["checkout"] = str(job.root)
            if result["patch"]:
                self._save_patch(job, result)

    def _save_patch(self, job: Job, result: Result) -> None:
        try:
            result["patchFile"] = str(patches.save(result["patch"] or "", job.key, job.root))
        except LurusError as error:
            self._output.warn(f"{error.message} The patch is only in the output.")

    def _judge(self, result: Result) -> None:
        """Decide the result's error, and whether the batch goes on."""
        if result["deniedActions"] and self._options.fail_on_denied and not result["error"]:
            fail(result, denied_error(result["deniedActions"]))
        if not (error := result["error"]):
            return
        if self._interruption and error["code"] in ("interrupted", "shutting_down"):
            fail(result, self._interruption)
        elif error["code"] == "max_cost" and self._budget.left <= 0:
            self._stop(self._budget.error())
        elif error["code"] == "daemon_died":
            self._stop(error_of(error))
        elif not self._options.continue_on_error:
            self._stopped = True

    def _is_refusal(self, job: Job, error: Failure) -> bool:
        """Return whether the error stops the whole batch from starting, not just one prompt."""
        if error["code"] == "unknown_price":
            return bool(self._options.max_cost or self._options.max_total_cost)
        if error["code"] == "invalid_schema":
            return "jsonSchema" not in job.prompt.fields
        if error["code"] == "not_found":
            return not all(map(os.path.isdir, self._options.add_dir or ()))
        return error["code"] in _REFUSALS

    async def _apply_all(self, jobs: list[Job]) -> None:
        for job in jobs:
            result = self._report.results.get(job.prompt.number)
            if self._interruption or not result or result["error"]:
                continue
            if result["patchStatus"] in ("unapplied", "applying"):
                await patches.apply(result, job.key, self._connection, self._state)
                self._output.failure(result)

    def _stop(self, error: LurusError) -> None:
        self._stopped = True
        self._report.error = self._report.error or error

    @contextlib.contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except LurusError as error:
            self._stop(error)
        except BrokenPipeError:
            self._interrupt(LurusError("interrupted", "Stdout was closed."))

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Let an interruption cancel the block, for work of our own that it makes pointless."""
        with trio.CancelScope() as scope:
            self._preparing.add(scope)
            if self._interruption:
                scope.cancel()
            try:
                yield
            finally:
                self._preparing.remove(scope)
        if self._interruption:
            raise self._interruption

    def _interrupt(self, error: LurusError) -> None:
        """Cancel the prompts. The daemon stays, to give their patches and finish applying one."""
        self._interruption = self._connection.core.cause = self._interruption or error
        self._stop(error)
        for attempt in self._attempts:
            attempt.cancel()
        for scope in self._preparing:
            scope.cancel()

    async def _await_signal(self, signals: Signals, everything: trio.CancelScope) -> None:
        arrived, token = trio.Event(), trio.lowlevel.current_trio_token()
        signals.notify = lambda: token.run_sync_soon(arrived.set)
        try:
            while not signals.error:
                await arrived.wait()
        finally:
            signals.notify = lambda: None
        self._interrupt(signals.error)
        await trio.sleep(STOP_SECONDS)
        if not any(attempt.is_running for attempt in self._attempts):
            await trio.sleep(_PATCH_SECONDS)
        self._connection.daemon.stop(force=True)  # the core then gives each prompt its `done`
        await trio.sleep(STOP_SECONDS)
        everything.cancel()

    async def _show_other_events(self) -> None:
        async for event in self._connection.events():
            self._output.event(event)
