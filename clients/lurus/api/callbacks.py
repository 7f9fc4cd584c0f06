"""Runs the user's functions: `on_event`, and those that answer what the daemon asks."""

from __future__ import annotations

import contextvars
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import anyio

from lurus.api.feed import Arrival, Feed, is_in_on_event
from lurus.api.options import SessionArguments
from lurus.api.tasks import Tasks, is_cancellation
from lurus.api.tools import call_back, tools_by_name
from lurus.client.asynchronous import Connection
from lurus.client.core import is_anothers, response_to
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.events import ApprovalRequest, Event


class Listener:
    """The calls of one session's `on_event`, which are made one at a time and in order."""

    def __init__(
        self,
        tasks: Tasks,
        on_event: Callable[[Any], object],
        on_failure: Callable[[Arrival, BaseException], None],
    ) -> None:
        self._tasks, self._on_event, self._on_failure = tasks, on_event, on_failure
        self._context = contextvars.copy_context()
        self._untold: deque[Arrival] = deque()  # a task is at work on the first of these

    def tell(self, event: Event, caller: Feed | None) -> Arrival:
        self._untold.append(arrival := Arrival(event, caller, anyio.Event()))
        if len(self._untold) == 1:
            self._start()
        return arrival

    def _start(self) -> None:
        caller = self._untold[0].caller
        if not self._tasks.start(self._run, caller.context if caller else self._context):
            self._give_up()

    async def _run(self) -> None:
        """Make the calls that share a caller, since a task has only one context."""
        is_in_on_event.set(True)
        caller = self._untold[0].caller
        try:
            while self._untold and self._untold[0].caller is caller:
                await self._call(self._untold[0])
                self._release()
        except BaseException:
            self._give_up()
            raise
        if self._untold:
            self._start()

    async def _call(self, arrival: Arrival) -> None:
        try:
            if inspect.isawaitable(result := self._on_event(arrival.message)):
                await result
        except BaseException as error:
            if is_cancellation(error):
                raise
            self._on_failure(arrival, error)

    def _release(self) -> None:
        if told := self._untold.popleft().told:
            told.set()

    def _give_up(self) -> None:
        while self._untold:
            self._release()


class Responder:
    """The answers to one session's approvals, questions and tool calls."""

    def __init__(self, connection: Connection, arguments: SessionArguments) -> None:
        self.tools = tools_by_name(arguments.get("tools", ()))
        self._connection = connection
        self._arguments = arguments
        self._person = anyio.Lock()  # who can take one question at a time

    async def serve(self, question: Question) -> None:
        """Answer a question, unless it closes first or is not ours. Raises what a callback does."""
        questions = self._connection.core.questions
        if not questions.is_open(question):
            return
        with anyio.CancelScope() as wait:
            questions.when_closed(question, wait.cancel)
            fields = await self._answer(question)
        if wait.cancel_called or fields is None:
            return
        try:
            await self._respond(question, fields)
        except LurusError as error:
            if question["type"] != "client_tool_request":
                raise
            await self._respond(question, {"output": error.message, "isError": True})

    async def _respond(self, question: Question, fields: Mapping[str, object]) -> None:
        try:
            # With an id, so that a malformed answer raises here and nothing waits for ever.
            await self._connection.request(response_to(question, fields))
        except LurusError as error:
            if error.code in ("invalid_request", "line_too_long"):
                raise

    async def _answer(self, request: Question) -> Mapping[str, object] | None:
        if request["type"] == "client_tool_request":
            if tool := self.tools.get(request["name"]):
                return await tool.call(request["input"], repeated=request.get("repeated", False))
            return {"output": f"The tool {request['name']} has been removed.", "isError": True}
        if request["type"] == "buffer_request":
            return {}  # a program has no unsaved text
        async with self._person:
            if request["type"] == "approval_request":
                return await self._decide(request)
            on_question = self._arguments.get("on_question")
            answer = await call_back(on_question, request) if on_question else None
            if answer is None and (not on_question or self._is_anothers(request)):
                return None
            return {"answer": answer}

    async def _decide(self, request: ApprovalRequest) -> Mapping[str, object] | None:
        on_approval = self._arguments.get("on_approval")
        verdict = await call_back(on_approval, request) if on_approval else None
        if verdict is None:
            return None if self._is_anothers(request) else self._connection.core.unattended(request)
        if isinstance(verdict, bool):
            return {"decision": "allow_once" if verdict else "deny"}
        return verdict if isinstance(verdict, Mapping) else {"decision": verdict}

    def _is_anothers(self, request: Question) -> bool:
        return is_anothers(request, self._connection.core.sessions.get(request["sessionId"]))
