"""Tells an agent of its limits as they near, and keeps a last turn in which it hands back its work.

The limits themselves are enforced elsewhere: turns by `TurnRunner`, cost by `PromptTotals` and time
by the prompt. A budget only looks ahead. Before each request but the first it may add one note: a
warning, or the news that this turn is the last.

An answer to that news ends the agent with the limit's error, since it was given for want of budget.
There are two exceptions, in which it is checked like any other answer: the model says that the task
is complete, or it had finished before and was only sent back by `verify` or the schema. A steer or
a Stop hook may ask for more work, which nothing would check.

A subagent has its own turns. It shares the money and the time, and stops early enough to leave its
parent a last turn too. If that cuts it short, the parent's next turn is that last one.
"""

from __future__ import annotations

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError, no_usage
from lurus_server.agent.context import budget_notes
from lurus_server.agent.turn import Turn, TurnRunner
from lurus_server.core.conversation import user_text

if TYPE_CHECKING:
    from lurus_protocol.common import ErrorCode

RESOURCES: dict[ErrorCode, str] = {"max_turns": "turns", "max_cost": "money", "timeout": "time"}

_WARN_AT = (0.25, 0.1)  # shares of a limit that are left
_FEW_TURNS = 3
_COST_MARGIN = 1.25
_LEAST_COST_SHARE = 0.02  # since one long answer can cost many times the last
_REPORT_TOKENS = 500
_REPORT_SECONDS = 30


class Limits(NamedTuple):
    turns: float = math.inf
    dollars: float = math.inf
    seconds: float = math.inf


class _Left(NamedTuple):
    """What is left of one limit."""

    code: ErrorCode
    words: str
    warnings: int  # how many are due by now
    is_last: bool  # the next request must be the last


class Budget:
    """One agent's view of its limits during one prompt."""

    def __init__(self, runner: TurnRunner, limits: Limits, parent: Budget | None = None) -> None:
        self._calls_end: float = math.inf
        self.deadline: float = parent._calls_end if parent else math.inf
        self.last: ErrorCode | None = None  # the limit for which a turn was called the last
        self.has_finished = False  # it gave an answer that only a check can have sent back
        self.handed_back = ""  # the answer of a last turn
        self._runner, self._limits, self._parent = runner, limits, parent
        self._subagents: set[Budget] = set()
        self._spent_by_subagents: set[ErrorCode | None] = set()  # the limits that cut one short
        self._warnings: dict[ErrorCode, int] = {}
        self._turn: Turn | None = None
        self._said = ""  # by the latest turn that said anything
        self._next_cost = 0.0
        self._asked_at = 0.0
        self._durations: deque[float] = deque([0.0], maxlen=3)  # of the latest requests
        runner.before_request.append(self._tell)

    @property
    def last_words(self) -> str:
        """Return the latest text of any turn, which is all there is if nothing is handed back."""
        return self._runner.answer if self._runner.answer.strip() else self._said

    @contextlib.contextmanager
    def of_subagent(self, runner: TurnRunner, turns: int) -> Iterator[Budget]:
        self._subagents.add(budget := Budget(runner, self._limits._replace(turns=turns), self))
        try:
            yield budget
        finally:
            self._subagents.remove(budget)
            if not budget.has_finished:
                self._spent_by_subagents.add(budget.last)

    async def can_spare_summary(self) -> bool:
        """Tell whether a summary would leave the money and the time that a last turn needs.

        It takes no turn, whereas a request that overflows does.
        """
        return not any(each.is_last and each.code != "max_turns" for each in await self._left())

    def observe(self, turn: Turn) -> None:
        self._turn, self.handed_back = turn, ""
        self._durations.append(trio.current_time() - self._asked_at)
        self._said = self.last_words

    def time_for_calls(self) -> trio.CancelScope:
        """Return a scope that stops a turn's calls while there is still time for a last turn."""
        self._calls_end = self.deadline
        if self.last != "timeout":
            halfway = (trio.current_time() + self.deadline) / 2
            self._calls_end = max(self.deadline - self._report_seconds, halfway)
        return trio.move_on_at(self._calls_end)

    async def check_subagent(self) -> None:
        """End a subagent that has had its last turn, since what is left is its parent's."""
        if self._parent:
            await self._end_if_last()

    async def accept(self, answer: str, whole: Callable[[str], str]) -> str:
        """Return the answer to check, or raise if it is that of an agent that was cut short.

        `whole` adds what the model wrote earlier, where an answer is not enough alone.
        """
        if self.last:
            without_claim = budget_notes.without_claim(answer)
            answer = without_claim or answer
            self.handed_back = whole(answer)
            if without_claim is None and not self.has_finished:
                await self._end_if_last()
        self.has_finished = True
        return answer

    async def _end_if_last(self) -> None:
        if not self.last:
            return
        await self._runner.check_limits()
        limits = self._limits
        limit = f"{limits.seconds:g} s" if self.last == "timeout" else f"${limits.dollars:g}"
        problem = f"The prompt was cut short, since its limit of {limit} was nearly reached."
        raise LurusError(self.last, f"{problem} Raise it, or resume the session to go on.")

    async def _tell(self) -> None:
        self._asked_at = trio.current_time()
        left = await self._left()
        # The news stands if a cache or a fallback makes requests cheaper: the model has heard it.
        self.last = next((each.code for each in left if each.is_last), self.last)
        due = [each for each in left if each.warnings > self._warnings.get(each.code, 0)]
        self._warnings |= {each.code: each.warnings for each in due}
        recorder = self._runner.context.recorder
        if self.last:
            recorder.add(user_text(budget_notes.last_turn(RESOURCES[self.last])))
        elif due and self._runner.context.model_config.model.abilities.gets_warnings:
            recorder.add(user_text(budget_notes.warning([each.words for each in left])))

    async def _left(self) -> list[_Left]:
        """Describe each limit that is set. Until a turn is complete there is nothing to tell."""
        limits, left = self._limits, list[_Left]()
        if not self._turn:
            return left
        if limits.turns < math.inf:
            turns = int(limits.turns) - self._runner.turns
            are_few = turns <= min(_FEW_TURNS, limits.turns / 2)
            warnings = _warnings_due(turns / limits.turns) + are_few
            left.append(_Left("max_turns", f"{turns} turns", warnings, turns <= 1))
        if limits.dollars < math.inf:
            dollars = limits.dollars - self._runner.context.totals.spent
            self._next_cost = await self._expected_cost(self._turn)
            words = f"${dollars:.3g} of ${limits.dollars:g}"
            is_last = dollars <= self._dollars_to_end() or "max_cost" in self._spent_by_subagents
            left.append(_Left("max_cost", words, _warnings_due(dollars / limits.dollars), is_last))
        if limits.seconds < math.inf:
            seconds = self.deadline - trio.current_time()
            warnings = _warnings_due(seconds / limits.seconds)
            is_last = seconds <= 1.5 * self._report_seconds  # another turn would eat into those
            is_last |= "timeout" in self._spent_by_subagents
            left.append(_Left("timeout", f"{seconds:.0f} seconds", warnings, is_last))
        return left

    async def _expected_cost(self, latest: Turn) -> float:
        """Estimate the next request's cost, with a cache that works as it did for the latest."""
        context, before, usage = self._runner.context, latest.usage, no_usage()
        if before["cacheReadTokens"] or before["cacheWriteTokens"]:
            sent = before["totalTokens"] - before["outputTokens"]
            usage["cacheReadTokens"] = min(sent, context.history.tokens)
        usage["inputTokens"] = context.history.tokens - usage["cacheReadTokens"]
        usage["outputTokens"] = _REPORT_TOKENS
        return await context.model_config.model.cost(usage) or latest.cost or 0

    def _dollars_to_end(self) -> float:
        """Return the money at which the last turn must begin.

        The main agent's may pass the limit. A subagent's may not, or its parent would get none.
        """
        least = _LEAST_COST_SHARE * self._limits.dollars
        if not self._parent:
            return max(_COST_MARGIN * self._next_cost, least)
        together = sum(each._next_cost for each in self._parent._subagents)
        return 2 * max(_COST_MARGIN * together, least)

    @property
    def _report_seconds(self) -> float:
        """Return the time to keep for a last turn. One slow request must not claim much of it."""
        seconds = self._limits.seconds
        least = min(seconds / 10, _REPORT_SECONDS)
        return min(max(2 * max(self._durations), least), seconds / 6)


def _warnings_due(share_left: float) -> int:
    return sum(share_left <= share for share in _WARN_AT)
