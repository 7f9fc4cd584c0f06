"""Answers the daemon's approvals, questions and tool calls with the user's functions."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio

from lurus.api.tools import Tool, call_back
from lurus.shared.console import safe_text
from lurus.shared.progress import warning_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.api.options import SessionArguments
    from lurus.client.asynchronous import Connection
    from lurus_protocol.events import ApprovalRequest, ClientToolRequest, Event, QuestionRequest

    Asking = ApprovalRequest | QuestionRequest | ClientToolRequest

_log = logging.getLogger("lurus")


class Callbacks:
    """Holds one session's callbacks and tools, and runs them."""

    def __init__(self, connection: Connection, arguments: SessionArguments) -> None:
        self._connection = connection
        self._arguments = arguments
        self.tools = tools_by_name(arguments.get("tools", ()))
        self._person = anyio.Lock()  # who can take one question at a time
        self._waits: dict[str, anyio.CancelScope] = {}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Callable[[Any], Awaitable[None]]]:
        """Yield the function to pass each event to. Callbacks run in tasks until the block ends."""

        async def handle(event: Event) -> None:
            await self._observe(event)
            if event["type"] == "approval_request":
                group.start_soon(self._serve, event, self._wait_for(event["requestId"]))
            elif event["type"] == "question_request" or event["type"] == "client_tool_request":
                group.start_soon(self._serve, event, self._wait_for(event["toolUseId"]))
            elif event["type"] == "approval_resolved":
                self._end_wait(event["requestId"])
            elif event["type"] == "tool_use_end":
                self._end_wait(event["toolUseId"])

        failure = None
        try:
            async with anyio.create_task_group() as group:
                yield handle
                group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            if len(errors.exceptions) > 1:
                raise
            failure = errors.exceptions[0]
        if failure:  # raised out here, it keeps its own cause and has no group around it
            raise failure

    async def _observe(self, event: Event) -> None:
        if warning := warning_of(event):
            _log.warning("%s", safe_text(warning))
        on_event = self._arguments.get("on_event")
        if on_event and inspect.isawaitable(result := on_event(event)):
            await result

    def _wait_for(self, key: str) -> anyio.CancelScope:
        self._waits[key] = anyio.CancelScope()
        return self._waits[key]

    def _end_wait(self, key: str) -> None:
        """Cancel the callback of a request for which the daemon has stopped waiting."""
        if scope := self._waits.pop(key, None):
            scope.cancel()

    async def _serve(self, request: Asking, wait: anyio.CancelScope) -> None:
        with wait:
            fields = await self._answer(request)
        if wait.cancel_called:
            return
        type_ = request["type"].replace("_request", "_response")
        try:
            # With an id, so that a malformed answer raises here and nothing waits for ever.
            await self._connection.request(
                {**fields, "type": type_, "requestId": request["requestId"]}
            )
        except LurusError as error:
            if error.code in ("invalid_request", "line_too_long"):
                raise

    async def _answer(self, request: Asking) -> Mapping[str, object]:
        if request["type"] == "client_tool_request":
            if tool := self.tools.get(request["name"]):
                return await tool.call(request["input"])
            return {"output": f"The tool {request['name']} has been removed.", "isError": True}
        async with self._person:
            if request["type"] == "question_request":
                return {"answer": await call_back(self._arguments["on_question"], request)}
            return await self._decide(request)

    async def _decide(self, request: ApprovalRequest) -> Mapping[str, object]:
        on_approval = self._arguments.get("on_approval")
        verdict = await call_back(on_approval, request) if on_approval else None
        if verdict is None:
            return self._connection.core.unattended(request)
        if isinstance(verdict, bool):
            return {"decision": "allow_once" if verdict else "deny"}
        return verdict if isinstance(verdict, Mapping) else {"decision": verdict}


def tools_by_name(given: Sequence[Tool | Callable[..., object]]) -> dict[str, Tool]:
    tools = [tool if isinstance(tool, Tool) else Tool(tool) for tool in given]
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        raise ValueError("Two tools have one name. Rename one: lurus.Tool(function, name=...).")
    return by_name
