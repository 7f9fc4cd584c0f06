"""Asks the user about a host or a credential while the command that needs it waits.

A question belongs to a tool call, and is withdrawn when its command ends. A background job has no
call of its own, so its question waits for the session's next one.

A browser tries its own hosts at each launch, and often ends before anybody could answer. So what a
command once ended without is asked for again only if a later command keeps waiting for it.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import AsyncIterator, Callable, Iterator

import trio

from lurus_protocol.errors import LurusError
from lurus_server.policy.access import Access, Grants, Verdict

MAX_QUESTIONS = 20  # in one call, and the refusals that one result names
JOB_WAIT_SECONDS = 20
ASK_AGAIN_SECONDS = 5


class _AskingCall:
    """A running tool call, with the answers that hold until it ends."""

    def __init__(self, grants: Grants, limit: trio.CancelScope) -> None:
        self.grants = grants
        self.limit = limit
        self.answers: dict[Access, str | None] = {}
        self.turn = trio.Lock()
        self.asking = trio.CancelScope()
        self.asks_again_at: float | None = None
        self.finished = False  # neither cancelled nor timed out


class Questions:
    """One session's open questions, and the refusals that the model has yet to hear of."""

    def __init__(self, judge: Callable[[Access], Verdict], has_jobs: Callable[[], bool]) -> None:
        self._judge, self._has_jobs = judge, has_jobs
        self._calls: list[_AskingCall] = []
        self._call_began = trio.Event()
        self._waiting = 0  # questions of jobs, for a call to begin
        self._refusals: dict[Access, str] = {}
        self._done_without: set[Access] = set()  # a command ended while these awaited an answer
        self._turns: weakref.WeakValueDictionary[Access, trio.Lock] = weakref.WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def during(self, grants: Grants, limit: trio.CancelScope) -> AsyncIterator[None]:
        """Put questions through a call. Its time `limit` stands still while one is open."""
        call = _AskingCall(grants, limit)
        self._calls.append(call)
        self._call_began.set()
        try:
            while self._waiting:
                await trio.lowlevel.checkpoint()
            yield
            if call.turn.locked() and self._has_jobs():  # the question may be a job's
                async with call.turn:
                    pass
            call.finished = True
        finally:
            self._calls.remove(call)
            if not self._calls:
                self._call_began = trio.Event()
            if call.turn.locked():
                call.asking.cancel()
                with trio.CancelScope(shield=True):  # `approval_resolved` precedes the call's end
                    async with call.turn:
                        pass

    @property
    def is_asking(self) -> bool:
        return any(call.turn.locked() for call in self._calls)

    def turn(self, access: Access) -> trio.Lock:
        """Return the lock to hold while asking for something, so that one answer serves all."""
        return self._turns.setdefault(access, trio.Lock())

    def watch_callers(self) -> Callable[[], bool]:
        """Return a test of whether all that could be making a connection now has ended since."""
        # A tool call comes here twice, to start its command and to follow it, with the same grants.
        callers = [call.grants for call in self._calls]

        def have_left() -> bool:
            remains = any(call.grants is each for call in self._calls for each in callers)
            return bool(callers) and not remains and not self._has_jobs()

        return have_left

    def is_granted(self, access: Access) -> bool:
        """Tell whether a rule allows something, or an answer to a call that still runs."""
        answered = any(call.answers.get(access, "") is None for call in self._calls)
        return answered or self._judge(access).outcome == "allow"

    async def refusal(self, access: Access) -> str | None:
        """Return why a command may not have something, or None if it may."""
        verdict = self._judge(access)
        if verdict.outcome == "allow":
            return None
        if verdict.outcome == "ask" and not self._calls and self._has_jobs():
            self._waiting += 1
            try:
                with trio.move_on_after(JOB_WAIT_SECONDS):
                    await self._call_began.wait()
            finally:
                self._waiting -= 1
        calls = list(self._calls)  # the one that answers may have ended before our turn
        async with self.turn(access):
            reason = await self._answer(access, [*calls, *self._calls])
        if reason and len(self._refusals) < MAX_QUESTIONS:
            told = _for_any_host(reason, verdict) if access.kind == "network" else reason
            self._refusals.setdefault(access, told)
        return reason

    def take_refusals(self) -> list[str]:
        """Return the reasons, with the hosts that were refused alike in one."""
        refusals, self._refusals = self._refusals, {}
        hosts: dict[str, list[str]] = {}
        others = []
        for access, reason in refusals.items():
            if access.kind == "network":
                hosts.setdefault(reason, []).append(access.target)
            else:
                others.append(reason)
        lines = [f"connections to {', '.join(names)}. {why}" for why, names in hosts.items()]
        return lines + others

    async def _answer(self, access: Access, calls: list[_AskingCall]) -> str | None:
        for call in calls:  # nobody can tell which of them a connection belongs to
            if access in call.answers:
                return call.answers[access]
        if self._calls:
            return await self._ask(self._calls[-1], access)
        verdict = self._judge(access)
        return None if verdict.outcome == "allow" else verdict.reason

    async def _ask(self, call: _AskingCall, access: Access) -> str | None:
        async with call.turn:
            verdict = self._judge(access)  # an answer before this one may have made a rule
            if verdict.outcome == "allow":
                return None
            has_room = len(call.answers) < MAX_QUESTIONS
            if has_room and call in self._calls:
                call.asking = trio.CancelScope()
                with call.asking, _paused(call.limit):
                    call.answers[access] = await self._put(call, access, verdict)
            if call.finished and access not in call.answers:
                self._done_without.add(access)
            return call.answers.get(access, verdict.reason)

    async def _put(self, call: _AskingCall, access: Access, verdict: Verdict) -> str | None:
        if access in self._done_without and verdict.outcome == "ask":
            call.asks_again_at = call.asks_again_at or trio.current_time() + ASK_AGAIN_SECONDS
            await trio.sleep_until(call.asks_again_at)
            self._done_without.discard(access)
        try:
            return await call.grants.refusal(access, verdict)
        except LurusError as error:  # the rule could not be saved
            return error.message


def _for_any_host(reason: str, verdict: Verdict) -> str:
    """Put a refusal's reason in words that name no host, so that several can share them."""
    if verdict.outcome == "deny":
        return "A rule forbids them."
    answer = reason.removeprefix(verdict.reason)
    if verdict.by_rule:
        return f"A rule asks for approval of them.{answer}"
    return f"Only allowed hosts can be reached; --allow-host NAME adds one.{answer}"


@contextlib.contextmanager
def _paused(limit: trio.CancelScope) -> Iterator[None]:
    left = limit.deadline - trio.current_time()
    limit.deadline = math.inf
    try:
        yield
    finally:
        limit.deadline = trio.current_time() + left
