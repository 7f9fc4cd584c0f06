"""Runs the jobs, decides when to stop, and applies their patches."""

from __future__ import annotations

import contextlib
import math
import os
import time
from argparse import Namespace
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import trio

from lurus.batch import patches
from lurus.batch.output import BatchOutput
from lurus.batch.plan import BatchJob, plan
from lurus.batch.results import BatchReport, PromptResult, fail, new_result, take_outcome
from lurus.batch.state import StateFile
from lurus.client.core import denied_error, error_of
from lurus.shared.attempts import Attempt, Attempts, check_checkout
from lurus.shared.budget import Budget, Share
from lurus.shared.fleet import Fleet, setup_limit
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.common import Failure
    from lurus_protocol.results import Output

_REFUSALS = ("not_logged_in", "not_trusted", "invalid_settings", "no_sandbox", "no_diff")
_WAITING = ("unapplied", "applying")  # the statuses of a patch that the checkout may lack
_COST_REMEDY = "Raise --max-total-cost; with --state, the batch goes on there."


class BatchRunner:
    """One run of a batch, which fills in its report."""

    def __init__(
        self, options: Namespace, report: BatchReport, state: StateFile, output: BatchOutput
    ) -> None:
        budget = Budget(options.max_total_cost, None, _COST_REMEDY)
        self._fleet = Fleet(options, budget, output.dashboard, report)
        self._connection = self._fleet.connection
        self._options = options
        self._report = report
        self._state = state
        self._output = output

    def run(self, fields: dict[str, Any]) -> None:
        """Run the batch. `fields` go into every `prompt` request."""
        trio.run(self._fleet.run, lambda: self._run_all(fields))

    async def _run_all(self, fields: dict[str, Any]) -> None:
        jobs = await plan(self._connection, self._options, self._report.prompts, fields)
        waiting = [job for job in jobs if not await self._reuse(job)]
        self._output.refresh()
        await self._fleet.run_each(waiting, self._run_one, at_once=self._options.jobs)
        if self._options.apply:
            await self._apply_all(jobs)

    async def _reuse(self, job: BatchJob) -> bool:
        """Put the job's earlier success into the report. Return whether it had one."""
        result = self._state.success(job.key)
        if not result or (result["deniedActions"] and self._options.fail_on_denied):
            return False
        result["index"], result["id"], result["reused"] = job.prompt.number, job.prompt.id, True
        # A prompt may have been able to edit the state file, so no path in it is believed.
        result["patchFile"] = None
        result["checkout"] = None if result["patch"] is None else str(job.place.root)
        if self._options.apply or job.applies_at_once:
            await patches.renew(result, self._connection)
        self._report.results[result["index"]] = result
        self._save_patch(job, result)
        if job.applies_at_once and not self._fleet.is_stopped:
            await self._apply_at_once(job, result)
            self._output.tell_failure(result)
        return True

    async def _run_one(self, job: BatchJob) -> None:
        async with self._fleet.budget.share() as share:
            if self._fleet.is_stopped:  # while it waited for the share
                return
            result, began = new_result(job.prompt), time.monotonic()
            gets_the_rest = self._fleet.budget.money_left < job.fields.get("maxCostUsd", math.inf)
            try:
                await (self._run_attempts if job.attempts else self._run_session)(
                    job, result, share
                )
            except LurusError as error:
                fail(result, error)
        result["durationSeconds"] = round(time.monotonic() - began, 3)
        if (failure := result["error"]) and not result["tokens"] and self._is_refusal(job, failure):
            raise error_of(failure)
        if failure and failure["code"] == "max_cost" and gets_the_rest:
            # Its last turn came early, so some money may be left, but too little for another.
            self._fleet.stop(self._fleet.budget.cost_error())
        self._judge(result)
        self._report.results[result["index"]] = result
        with self._fleet.stopping_on_error():
            self._state.record(job.key, result)
            if job.applies_at_once:
                await self._apply_at_once(job, result)
        self._output.finished(result)

    async def _run_session(self, job: BatchJob, result: PromptResult, share: Share) -> None:
        def show(event: Output) -> None:
            self._show(event, result["attachmentNotices"])

        with self._fleet.interruptible():
            fields = job.place.session | setup_limit(job.fields)
            session = result["sessionId"] = await self._fleet.open_session(fields)
        try:
            take_outcome(result, await self._fleet.prompt(session, job.fields, share, show))
        finally:
            await self._close_with_patch(job, result, session)

    async def _run_attempts(self, job: BatchJob, result: PromptResult, share: Share) -> None:
        notices: dict[Attempt, list[str]] = defaultdict(list)
        attempts = Attempts(
            self._fleet,
            job.attempts or 1,
            lambda attempt, event: self._show(event, notices[attempt]),
            fails_on_denied=self._options.fail_on_denied,
        )
        await attempts.run(job.place.session | setup_limit(job.fields), job.fields, share)
        take_outcome(result, done := attempts.outcome())
        result["sessionId"], result["attachmentNotices"] = done["sessionId"], notices[attempts.best]
        if done["sessionId"]:
            self._keep_patch(job, result, await patches.fetch(result, self._connection))

    def _show(self, event: Any, attachment_notices: list[str]) -> None:
        if event.get("subtype") == "notice" and event["code"] == "attachment":
            attachment_notices.append(event["message"])
        else:
            self._output.dashboard.show(event)

    async def _close_with_patch(self, job: BatchJob, result: PromptResult, session: str) -> None:
        """Close the session. A worktree's patch is taken once no background command can write."""
        if job.place.settings["mode"] != "agent":
            await self._fleet.close_session(session)
            return
        if not job.place.has_worktree:
            remarks = await patches.fetch_in_place(result, self._connection)
            await self._fleet.close_session(session)
        elif self._options.no_save:  # such a session forgets its changes when it closes
            with contextlib.suppress(LurusError):  # a dead daemon fails the patch as well
                await self._stop_background_commands(session)
            remarks = await patches.fetch(result, self._connection)
            await self._fleet.close_session(session)
        else:
            await self._fleet.close_session(session, packWorktree=True)
            remarks = await patches.fetch(result, self._connection)
        self._keep_patch(job, result, remarks)

    def _keep_patch(self, job: BatchJob, result: PromptResult, remarks: list[str]) -> None:
        for line in remarks:
            self._output.dashboard.line(f"lurus: prompt {result['index']}: {line}")
        result["checkout"] = str(job.place.root)
        self._save_patch(job, result)

    async def _stop_background_commands(self, session: str) -> None:
        listed = await self._connection.request({"type": "job_list", "sessionId": session})
        for job in (each["job"] for each in listed["jobs"] if each["state"] == "running"):
            await self._connection.request({"type": "job_stop", "sessionId": session, "job": job})

    def _save_patch(self, job: BatchJob, result: PromptResult) -> None:
        try:
            if result["patchStatus"] in _WAITING and (git_folder := job.place.git_folder):
                result["patchFile"] = str(patches.save(result["patch"] or "", job.key, git_folder))
        except LurusError as error:
            self._output.dashboard.warn(f"{error.message} The patch is only in the output.")

    def _judge(self, result: PromptResult) -> None:
        """Decide the result's error, and whether the batch goes on."""
        fleet = self._fleet
        if result["deniedActions"] and self._options.fail_on_denied and not result["error"]:
            fail(result, denied_error(result["deniedActions"]))
        if not (error := result["error"]):
            return
        if fleet.interruption and error["code"] in ("interrupted", "shutting_down"):
            fail(result, fleet.interruption)
        elif error["code"] == "max_cost" and fleet.budget.money_left <= 0:
            fleet.stop(fleet.budget.cost_error())
        elif error["code"] == "daemon_died":
            fleet.stop(error_of(error))
        elif not self._options.continue_on_error:
            fleet.stop(None)

    def _is_refusal(self, job: BatchJob, error: Failure) -> bool:
        """Return whether the error stops the whole batch from starting, not just one prompt."""
        if error["code"] == "unknown_price":
            return bool(self._options.max_cost or self._options.max_total_cost)
        if error["code"] == "invalid_schema":
            return "jsonSchema" not in job.prompt.fields
        if error["code"] == "not_found":
            return not all(map(os.path.isdir, self._options.add_dir or ()))
        return error["code"] in _REFUSALS

    def _is_to_apply(self, result: PromptResult) -> bool:
        is_ready = not result["error"] and result["patchStatus"] in _WAITING
        return is_ready and not self._fleet.interruption

    async def _apply_at_once(self, job: BatchJob, result: PromptResult) -> None:
        """Apply and check a chosen attempt before the next prompt starts, which may build on it.

        The state file notes a check that has passed, since later prompts may rightly break it.
        """
        if result["error"]:
            return
        if self._is_to_apply(result):
            await patches.apply(result, job, self._connection, self._state)
        checked = f"checked {result['sessionId']}"
        if _is_in_checkout(result) and not self._state.success(checked):
            if error := await self._check(job):
                fail(result, error)
            else:
                self._state.record(checked, result | {"patch": None})
        self._judge(result)

    async def _apply_all(self, jobs: list[BatchJob]) -> None:
        """Apply the patches in order, and then run each check of the chosen attempts once."""
        results = self._report.results
        ended = [(job, results[job.prompt.number]) for job in jobs if job.prompt.number in results]
        for job, result in ended:
            if self._is_to_apply(result):
                await patches.apply(result, job, self._connection, self._state)
                self._output.tell_failure(result)
        errors: dict[tuple[str, str], LurusError | None] = {}
        for job, result in ended:
            if job.attempts and _is_in_checkout(result):
                if (check := (job.place.cwd, job.fields["verify"])) not in errors:
                    errors[check] = await self._check(job)
                if error := errors[check]:
                    fail(result, error)
                    self._output.tell_failure(result)

    async def _check(self, job: BatchJob) -> LurusError | None:
        """Return why a job's check has not passed in the checkout."""
        try:
            await check_checkout(self._fleet, job.place.session, job.fields)
        except LurusError as error:
            return error
        return None


def _is_in_checkout(result: PromptResult) -> bool:
    """Tell whether a prompt has succeeded, and no change of its waits to be applied."""
    return not result["error"] and result["patchStatus"] not in _WAITING
