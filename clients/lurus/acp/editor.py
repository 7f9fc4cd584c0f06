"""Speaks JSON-RPC 2.0 with the editor, one message on each line. `bridge` does the I/O."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, TypeVar

from lurus.shared import console
from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping

    from anyio.abc import TaskGroup

    from lurus.acp.abilities import Abilities

Json = dict[str, Any]
Answer = asyncio.Future[Any]
"""The editor's result for a request of ours. Whoever sets it first withdraws the request."""
_T = TypeVar("_T")

_MAX_UNREAD_BYTES = 256 * 1024
_INVALID_REQUEST = -32600
_INTERNAL_ERROR = -32603
_RPC_CODES = {
    **dict.fromkeys(("invalid_json", "invalid_utf8"), -32700),
    "unknown_type": -32601,
    **dict.fromkeys(("invalid_request", "line_too_long", "unknown_provider"), -32602),
    **dict.fromkeys(("not_logged_in", "no_model", "auth_failed"), -32000),
    **dict.fromkeys(("session_not_found", "not_found"), -32002),
}
_KINDS = {str: "a string", int: "an integer", list: "an array", dict: "an object"}


def field(holder: object, name: str, kind: type[_T], default: _T | None = None) -> _T:
    """Return a field of the editor's parameters. With a `default`, it may be missing or null."""
    value = holder.get(name) if isinstance(holder, dict) else None
    value = default if value is None else value
    if not isinstance(value, kind):
        raise LurusError("invalid_request", f"`{name}` must be {_KINDS[kind]}.")
    return value


def resolve(answer: Answer | None, result: object = None) -> None:
    """Set the result of a request, unless it has one or was cancelled."""
    if answer and not answer.done():
        answer.set_result(result)


class Editor:
    def __init__(self, abilities: Abilities) -> None:
        self.outgoing = bytearray()
        self.has_output = asyncio.Event()
        self._all_written = asyncio.Event()
        self.requests: Mapping[str, Callable[[Json], Awaitable[Json]]] = {}
        self.on_notification: Callable[[str, Json], None] = lambda *_: None
        self.serving: dict[object, tuple[str, Json]] = {}
        """The method and parameters of each request that has no response yet, by its id."""
        self.abilities = abilities
        self._lines = codec.LineSplitter()
        self._asked: dict[int, Answer] = {}
        self._count = 0

    async def receive(self, data: bytes, tasks: TaskGroup) -> None:
        """Act on bytes from the editor, serving each request in a task of its own."""
        for line in self._lines.feed(data):
            try:
                message = codec.decode(line)
            except LurusError as error:
                if error.code == "invalid_request":
                    self._refuse(None, "A line must be one JSON-RPC object, not a batch.")
                else:
                    self._fail(None, error)
            else:
                self._take(message, tasks)
                await asyncio.sleep(0)  # a prompt's task starts before the cancel on the next line

    def mark_written(self, size: int) -> None:
        del self.outgoing[:size]
        if not self.outgoing:
            self.has_output.clear()
            self._all_written.set()

    async def wait_for_room(self) -> None:
        """Wait for an editor that is slow to read, which holds back the model's stream."""
        if len(self.outgoing) >= _MAX_UNREAD_BYTES:
            await self._next_flush()

    async def wait_until_idle(self) -> None:
        """Wait until every request has its response, and all is written."""
        while self.serving or self.outgoing:
            await self._next_flush()

    def update(self, session_id: str, kind: str, fields: Json) -> None:
        params = {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}}
        self._send({"method": "session/update", "params": params})

    async def ask(self, method: str, params: Json, answer: Answer) -> Any:
        """Send a request, and return its result, or None if it fails or is withdrawn."""
        id_ = self._count = self._count + 1
        self._asked[id_] = answer
        self._send({"id": id_, "method": method, "params": params})
        result = await answer
        if self._asked.pop(id_, None):
            self._send({"method": "$/cancel_request", "params": {"requestId": id_}})
        return result

    async def _next_flush(self) -> None:
        self._all_written.clear()
        await self._all_written.wait()

    def _take(self, message: Json, tasks: TaskGroup) -> None:
        id_, method = message.get("id"), message.get("method")
        params = {} if message.get("params") is None else message["params"]
        if not (id_ is None or type(id_) in (str, int)):
            self._refuse(None, "`id` must be a string or an integer.")
        elif method is None and ("result" in message or "error" in message):
            if isinstance(id_, int) and (answer := self._asked.pop(id_, None)):
                resolve(answer, message.get("result"))
        elif message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            self._refuse(id_, 'A request needs "jsonrpc":"2.0" and a `method`.')
        elif "id" not in message:
            try:
                self.on_notification(method, params)
            except LurusError as error:  # a notification gets no response
                console.report(error)
        elif id_ in self.serving:
            self._refuse(None, "This `id` belongs to a request that is still open. Use a new one.")
        else:
            self.serving[id_] = method, params
            tasks.start_soon(self._serve, id_, method, params)

    async def _serve(self, id_: object, method: str, params: Json) -> None:
        try:
            if method not in self.requests:
                known = ", ".join(self.requests)
                raise LurusError("unknown_type", f"There is no method {method!r}. Use: {known}.")
            self._send({"id": id_, "result": await self.requests[method](params)})
        except LurusError as error:
            self._fail(id_, error)
        finally:
            del self.serving[id_]

    def _refuse(self, id_: object, problem: str) -> None:
        self._send({"id": id_, "error": {"code": _INVALID_REQUEST, "message": problem}})

    def _fail(self, id_: object, error: LurusError) -> None:
        code = _RPC_CODES.get(error.code, _INTERNAL_ERROR)
        data: Json = {"code": error.code, "retryable": error.retryable}
        if error.code == "session_not_found" and self.abilities.mixes_up_sessions:
            # Only after an error of this form does avante go on in a new session.
            code, data["details"] = _INTERNAL_ERROR, "Session not found"
        self._send({"id": id_, "error": {"code": code, "message": error.message, "data": data}})

    def _send(self, message: Json) -> None:
        self.outgoing += codec.encode({"jsonrpc": "2.0", **message})
        self.has_output.set()
