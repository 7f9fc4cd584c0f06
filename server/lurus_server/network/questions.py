"""Asks the user about a host or a credential while the command that needs it waits.

A question belongs to a tool call, and is withdrawn when its command ends. A background job has no
call of its own, so its question waits for the session's next one.
"""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterator

    from lurus_server.policy.access import Access, Verdict
    from lurus_server.policy.grants import Grants

MAX_QUESTIONS = 20  # in one call, and the refusals that one result names
JOB_WAIT_SECONDS = 20


class _Call:
    def __init__(self, grants: Grants, limit: trio.CancelScope) -> None:
        self.grants = grants
        self.limit = limit
        self.answers: dict[Access, str | None] = {}
        self.turn = trio.Lock()
        self.asking = trio.CancelScope()


class Questions:
    def __init__(self, judge: Callable[[Access], Verdict], has_jobs: Callable[[], bool]) -> None:
        self._judge, self._has_jobs = judge, has_jobs
        self._calls: list[_Call] = []
        self._call_began = trio.Event()
        self._waiting = 0  # questions of jobs, for a call to begin
        self._refusals: dict[str, None] = {}

    @contextlib.asynccontextmanager
    async def during(self, grants: Grants, limit: trio.CancelScope) -> AsyncIterator[None]:
        """Puts questions through a call. Its time `limit` stands still while one is open."""
        call = _Call(grants, limit)
        self._calls.append(call)
        self._call_began.set()
        try:
            while self._waiting:
                await trio.lowlevel.checkpoint()
            yield
            if call.turn.locked() and self._has_jobs():  # the question may be a job's
                async with call.turn:
                    pass
        finally:
            self._calls.remove(call)
            if not self._calls:
                self._call_began = trio.Event()
            if call.turn.locked():
                call.asking.cancel()
                with trio.CancelScope(shield=True):  # `approval_resolved` precedes the call's end
                    async with call.turn:
                        pass

    def is_granted(self, access: Access) -> bool:
        """Tells whether a rule allows something, or an answer to a call that still runs."""
        answered = any(call.answers.get(access, "") is None for call in self._calls)
        return answered or self._judge(access).outcome == "allow"

    async def refusal(self, access: Access) -> str | None:
        """Returns why a command may not have something, or None if it may."""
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
        reason: str | None = verdict.reason
        if self._calls:
            reason = await self._ask(self._calls[-1], access)
        if reason and len(self._refusals) < MAX_QUESTIONS:
            self._refusals[reason] = None
        return reason

    def take_refusals(self) -> list[str]:
        refusals, self._refusals = list(self._refusals), {}
        return refusals

    async def _ask(self, call: _Call, access: Access) -> str | None:
        if access in call.answers:
            return call.answers[access]
        async with call.turn:
            verdict = self._judge(access)  # an answer before this one may have made a rule
            if verdict.outcome == "allow":
                return None
            has_room = len(call.answers) < MAX_QUESTIONS
            if access not in call.answers and has_room and call in self._calls:
                call.asking = trio.CancelScope()
                with call.asking, _paused(call.limit):
                    try:
                        call.answers[access] = await call.grants.refusal(access, verdict)
                    except LurusError as error:  # the rule could not be saved
                        call.answers[access] = error.message
            return call.answers.get(access, verdict.reason)


@contextlib.contextmanager
def _paused(limit: trio.CancelScope) -> Iterator[None]:
    left = limit.deadline - trio.current_time()
    limit.deadline = math.inf
    try:
        yield
    finally:
        limit.deadline = trio.current_time() + left
