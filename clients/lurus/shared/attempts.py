"""Runs one prompt several times side by side, and chooses the best attempt that passed `verify`.

Each attempt is a session with a worktree, and all draw on one budget. Each session is closed before
its patch is measured, so that no job still writes. All stay saved; the caller applies the best,
and then runs the check once more, since the checkout is not the worktree in which it passed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import trio

from lurus.client.core import denied_error, error_in, error_of
from lurus.shared.applying import incomplete_patch
from lurus.shared.budget import Budget, Share
from lurus.shared.changes import safe_names
from lurus.shared.fleet import Fleet
from lurus.shared.usage import sum_costs, sum_parts, sum_usage
from lurus_protocol.display import counted
from lurus_protocol.errors import LurusError, empty_done

if TYPE_CHECKING:
    from lurus_protocol.common import AttemptReport
    from lurus_protocol.events import Done
    from lurus_protocol.requests import ChangedFile
    from lurus_protocol.results import Output

_COST_REMEDY = "It holds for all attempts together. Raise it, or make fewer attempts."
_LINE_KINDS = ("added", "removed", "binaryLines")
_OF_CHECK = {"cwd", "settings", "timeoutSeconds"}
_OUTPUT_CHARS = 2000
_NOT_ENDED = LurusError("interrupted", "The attempt did not end.")
_TEST_PATH = re.compile(
    r"(^|/)(tests?|Tests|specs?|e2e|testdata|__tests__|__snapshots__)/"
    r"|(^|[/._-])(tests?|spec|conftest)[._-][^/]*$"
    r"|[a-z0-9](Tests?|Spec)\.\w+$"
)


class Attempt:
    """One of the runs of a prompt. It has passed once it is over and has no `error`."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.session: str | None = None
        self.done: Done | None = None
        self.error: LurusError | None = _NOT_ENDED
        self.files: list[str] = []
        self.tests: list[str] = []  # the existing ones among `files`
        self.lines = 0

    def rank(self) -> tuple[int, ...]:
        """Return a key that is lowest for the best attempt.

        One with no change comes after the others: the check passed before any work was done, so it
        cannot tell that attempt from one that gave up.
        """
        flaws = (self.error, not self.done, not self.files, self.tests)
        return (*map(bool, flaws), self.lines, len(self.files), self.number)


class Attempts:
    """The attempts at one prompt. Their outcome can be read however `run` has ended."""

    def __init__(
        self,
        fleet: Fleet,
        count: int,
        show: Callable[[Attempt, Output], None],
        *,
        fails_on_denied: bool,
    ) -> None:
        self.all = [Attempt(number) for number in range(1, count + 1)]
        self._fleet, self._show, self._fails_on_denied = fleet, show, fails_on_denied

    async def run(
        self, session: dict[str, Any], prompt: dict[str, Any], within: Share | None = None
    ) -> None:
        """Run them with these requests' fields. The prompt's `maxCostUsd` is for all together.

        Each gets an equal part of it, which the daemon enforces and the model can plan for.
        """
        budget = Budget(prompt.get("maxCostUsd"), None, _COST_REMEDY, within)
        if "maxCostUsd" in prompt:
            prompt = prompt | {"maxCostUsd": prompt["maxCostUsd"] / len(self.all)}
        async with trio.open_nursery() as nursery:
            for attempt in self.all:
                nursery.start_soon(self._try, attempt, session | {"worktree": True}, prompt, budget)

    @property
    def best(self) -> Attempt:
        """The attempt to apply or, if none passed, the one that stands for them all."""
        return min(self.all, key=Attempt.rank)

    def outcome(self) -> Done:
        """Return the best attempt's `done`, with the totals, the failure and the list of all."""
        best, error = self.best, self._error()
        done = (best.done or empty_done({"id": "1", "sessionId": None}, _NOT_ENDED)).copy()
        if error and done["status"] == "cancelled" and self._fleet.interruption:
            done["cancelledBy"] = "signal"  # to the daemon, it was the client
        elif error:
            done["status"], done["error"], done["cancelledBy"] = "error", error.failure(), None
        done["attempts"] = [_report(each, each is best and not error) for each in self.all]
        dones = [each.done for each in self.all if each.done]
        done["turns"] = sum(each["turns"] for each in dones)
        done["usage"] = sum_usage(each["usage"] for each in dones)
        if any(each["costUsd"] is not None for each in dones):
            done["costUsd"] = sum_costs(
                (each["costUsd"], each["usage"]["totalTokens"] or each["text"]) for each in dones
            )
        if side_model := sum_parts(each.get("sideModel") for each in dones):
            done["sideModel"] = side_model
        if any(each.get("costEstimated") for each in dones):
            done["costEstimated"] = True
        return done

    def _error(self) -> LurusError | None:
        """Return why nothing is to be applied, or None if the best attempt is."""
        if self._fleet.interruption:
            return self._fleet.interruption
        if not (error := self.best.error):
            return None
        codes = {each.error.code for each in self.all if each.error}
        if "daemon_died" in codes:
            return next(e.error for e in self.all if e.error and e.error.code == "daemon_died")
        if len(codes) == 1 and not any(each.done and each.done["turns"] for each in self.all):
            return error  # such as a missing login
        which = f"Attempt {self.best.number}"
        if error.code == "max_cost":
            which += ", with its part of the cap"
        problem = f"No attempt passed, so nothing is applied. {which}: {error.message}"
        if len(codes) > 1:
            return LurusError("verify_failed", problem)
        return error_of(error.failure() | {"message": problem})

    async def _try(
        self, attempt: Attempt, session: dict[str, Any], prompt: dict[str, Any], budget: Budget
    ) -> None:
        def show(event: Output) -> None:
            self._show(attempt, event)

        fleet = self._fleet
        try:
            with fleet.interruptible():
                attempt.session = id_ = await fleet.open_session(session, show)
            try:
                async with budget.share() as share:
                    attempt.done = await fleet.prompt(id_, prompt, share, show)
            finally:
                await fleet.close_session(id_, packWorktree=True)
            attempt.error = await self._judge(attempt, attempt.done, prompt["verify"])
        except LurusError as error:
            attempt.error = error

    async def _judge(self, attempt: Attempt, done: Done, verify: str) -> LurusError | None:
        """Measure what an attempt has changed, and return why it has not passed."""
        error = error_in(done)
        if not error and self._fails_on_denied and done["deniedActions"]:
            error = denied_error(done["deniedActions"])
        request = {"type": "diff", "sessionId": attempt.session, "summary": True}
        try:
            report = await self._fleet.connection.request(request)
        except LurusError as failure:
            return error or failure
        attempt.lines = sum(each.get(kind, 0) for each in report["files"] for kind in _LINE_KINDS)
        attempt.files = [each["path"] for each in report["files"]]
        attempt.tests = changed_tests(report["files"], verify)
        return error or incomplete_patch(report)


async def check_checkout(fleet: Fleet, session: dict[str, Any], prompt: dict[str, Any]) -> None:
    """Run a prompt's check on the user's files, once its attempt is applied. Raise if it fails."""
    given = {name: value for name, value in (session | prompt).items() if name in _OF_CHECK}
    with fleet.interruptible():
        request = {"type": "verify", "command": prompt["verify"], **given}
        report = await fleet.connection.request(request)
    if not report["passed"]:
        raise LurusError(
            "verify_failed",
            f"The chosen attempt is applied, but `{prompt['verify']}` fails in your checkout. "
            "It may need a file that git ignores, or clash with a change that was made meanwhile."
            f"\n{report['output'][-_OUTPUT_CHARS:]}",
        )


def changed_tests(files: Iterable[ChangedFile], verify: str) -> list[str]:
    """Return the files that existed and are tests, by their names or since `verify` names them."""
    words = re.split(r"""[\s"'`;&|<>()=:]+""", verify)
    named = tuple(f"/{os.path.normpath(word)}" for word in words if word)
    paths = (each["path"] for each in files if each["change"] != "added")
    return [path for path in paths if _TEST_PATH.search(path) or f"/{path}".endswith(named)]


def describe_attempts(reports: Iterable[AttemptReport]) -> list[str]:
    """Return a line for each attempt, unless none of them began."""
    reports = list(reports)
    return list(map(_describe, reports)) if any(each["sessionId"] for each in reports) else []


def _describe(report: AttemptReport) -> str:
    error, files, lines = report["error"], len(report["changedFiles"]), report["changedLines"]
    name = f"Attempt {report['number']}"
    if error and not report["sessionId"]:
        return f"{name} did not begin [{error['code']}]."
    verdict = "is chosen" if report["chosen"] else "passed"
    change = f"{counted(lines, 'line')} in {counted(files, 'file')}"
    if tests := report["changedTests"]:
        change += f", also tests or files that --verify names ({safe_names(tests)})"
    verdict = f"failed [{error['code']}]" if error else verdict
    return f"{name} {verdict}: {change if files else 'no change'}. Session {report['sessionId']}"


def _report(attempt: Attempt, is_chosen: bool) -> AttemptReport:
    done = attempt.done
    return {
        "number": attempt.number,
        "sessionId": attempt.session if done else None,  # one without a prompt is not kept
        "chosen": is_chosen,
        "error": attempt.error.failure() if attempt.error else None,
        "changedFiles": attempt.files,
        "changedTests": attempt.tests,
        "changedLines": attempt.lines,
        "tokens": done["usage"]["totalTokens"] if done else 0,
        "costUsd": done["costUsd"] if done else None,
    }
