"""A front's connection to one keeper."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.reporter import Reporter
from lurus_server.daemon.client import UNANSWERED
from lurus_server.daemon.kept.sockets import pipe_of, read_message
from lurus_server.daemon.pipe import Pipe

if TYPE_CHECKING:
    from lurus_protocol.common import Json

LEAVING = ("session_detach", "session_close", "session_delete")
_FLUSH_SECONDS = 0.5


class _Awaited:
    """The answer to a request that the front has yet to act on."""

    def __init__(self) -> None:
        self.answer: Json = {}
        self.has_come = trio.Event()


class Link:
    """Forwards a client's requests to a keeper, and the keeper's lines to the client.

    A link lasts as long as both daemons do, since a cursor or a handle may still be used after the
    client has left the session. In between it is attached or not:

        becomes attached    by the result of `session_start`
        stops being so      by the result of a request in LEAVING, or by `system/detached`

    When it stops being attached, or ends, it gives each open request its one ending. What the
    keeper answers to those later is dropped.
    """

    def __init__(self, connection: socket.socket, client: Pipe, session_id: str | None) -> None:
        self.session_id = session_id
        self.tag = ""
        self.is_attached = False
        self.has_ended = False
        self._connection, self._keeper, self._client = connection, pipe_of(connection), client
        self._open: dict[str, str] = {}  # the type of each request that is not answered
        self._awaited: dict[str, _Awaited] = {}
        self._asked: dict[str, object] = {}  # what needs an answer, and which work it holds up
        self._aliases: dict[str, str | None] = {}  # the client's id for each of our own
        self._input_ended = False
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def is_in_use(self) -> bool:
        """Tell whether the client is attached, or is attaching."""
        return self.is_attached or bool(self._aliases)

    async def run(self, greeting: bytes, task_status: trio.TaskStatus[bool]) -> None:
        """Greet the keeper, tell the caller whether it is there, and forward until it has gone."""
        refusal = None
        with self._connection:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keeper.write_until_closed)
                self._keeper.write(greeting)
                welcome = await read_message(self._keeper)
                if welcome and welcome["type"] == "welcome":
                    self.tag = welcome["tag"]
                    task_status.started(True)
                    await self._relay()
                elif welcome:
                    refusal = _error_of(welcome)
                nursery.cancel_scope.cancel()
        self.has_ended = True
        if refusal:
            raise refusal
        if not self.tag:
            task_status.started(False)
        problem = "The session's keeper ended unexpectedly. Resume the session to go on."
        self._detach("died", LurusError("daemon_died", problem, retryable=True))

    def send(self, request: Mapping[str, Any]) -> None:
        """Forward a request, whose answer then goes straight to the client."""
        if len(line := codec.encode(request)) > codec.MAX_INPUT_LINE:
            problem = "The request is too long to forward to the kept session."
            raise LurusError("line_too_long", f"{problem} Put large content in a file.")
        if "id" in request:
            self._open[request["id"]] = request["type"]
        self._asked.pop(request.get("requestId", ""), None)
        self._keeper.write(line)

    async def open(self, options: Mapping[str, Any]) -> str:
        """Have the keeper open its session or attach us to it, and return the session's id."""
        # An id of our own, since the flags' session has none, and an attempt may be repeated.
        self._aliases[alias := _own_id()] = options.get("id")
        try:
            result = await self.ask({**options, "type": "session_start", "id": alias})
        finally:
            del self._aliases[alias]
        return str(result["sessionId"])

    async def ask(self, request: Mapping[str, Any]) -> Json:
        """Forward a request and return its result, or raise its error."""
        self.send(request)
        awaited = self._awaited[request["id"]] = _Awaited()
        try:
            await awaited.has_come.wait()
        finally:
            self._open.pop(request["id"], None)  # if we were cancelled, the caller answers
            del self._awaited[request["id"]]
            self._changed.unpark_all()
        if awaited.answer["type"] == "error":
            raise _error_of(awaited.answer)
        return awaited.answer

    async def drained(self, backlog: int) -> None:
        await self._keeper.drained(backlog)

    def end_input(self) -> None:
        self._input_ended = True
        self._deny_opening()

    async def finish(self) -> None:
        """Wait for the open requests, unless they need an answer that can no longer come."""
        while self._open:
            if not self._asked:
                await self._changed.park()
                continue
            # This is answered after the requests that need no answer, and after each `accepted`.
            with contextlib.suppress(LurusError):
                await self.ask({"type": "job_list", "id": _own_id()})
            if self._open and self._asked:
                error = self._detached("Your input ended, and it needs an answer.")
                self._detach("end_of_input", error)

    async def leave(self) -> None:
        """End the open requests, since the front is exiting."""
        self.is_attached = False
        self._end_requests(self._detached("lurus is exiting."))
        with trio.move_on_after(_FLUSH_SECONDS):
            await self._keeper.drained(0)

    async def _relay(self) -> None:
        lines = codec.LineSplitter(sys.maxsize)
        while data := await self._keeper.read():
            for line in lines.feed(data):
                self._take(line)
                # The client must get an awaited answer before the lines that follow it.
                while self._awaited and any(each.answer for each in self._awaited.values()):
                    await self._changed.park()
            await self._client.drained()

    def _take(self, line: bytes) -> None:
        event = codec.loads(line)
        id_, kind = event["id"], event["type"]
        if kind == "result" or (kind == "error" and self._open.get(id_, "prompt") != "prompt"):
            self._answer(event, line)
        elif event.get("subtype") == "detached":
            self._detach(event["reason"], self._detached(event["message"]))
        elif self._concerns_client(event):
            if kind != "assistant":
                self._follow(event)
            if id_ in self._aliases:
                self._client.emit(event | {"id": self._aliases[id_]})
            else:
                self._forward(event, line)

    def _concerns_client(self, event: Json) -> bool:
        if event["type"] in ("error", "done") and event["id"] is not None:
            return event["id"] in self._open
        return self.is_in_use

    def _answer(self, event: Json, line: bytes) -> None:
        if not (request := self._open.pop(event["id"], None)):
            return
        if event["type"] == "result" and request == "session_start":
            self.session_id, self.is_attached = event["sessionId"], True
        elif event["type"] == "result" and request in LEAVING:
            self.is_attached = False
            self._end_requests(self._detached("You left the session."))
        if awaited := self._awaited.get(event["id"]):
            awaited.answer = event
            awaited.has_come.set()
        else:
            self._forward(event, line)
        self._changed.unpark_all()

    def _forward(self, event: Any, line: bytes) -> None:
        if len(line) < codec.MAX_OUTPUT_LINE:
            self._client.write(line + b"\n")
        else:
            self._client.emit(event)

    def _follow(self, event: Json) -> None:
        """Keep track of the prompts that are open, and of the answers that they need."""
        kind, work = event["type"], event["id"] or event.get("promptNumber")
        if kind == "done":
            self._open.pop(event["id"], None)
            self._asked = {asked: by for asked, by in self._asked.items() if by != work}
        elif kind.endswith("_resolved"):
            self._asked.pop(event["requestId"], None)
        elif kind.endswith("_request") and work:
            self._asked[event["requestId"]] = work
            self._deny_opening()
        elif event.get("code") == "tool_waits":
            self._asked[event["toolUseId"]] = work
        elif kind == "tool_use_end":
            self._asked.pop(event["toolUseId"], None)
        self._changed.unpark_all()

    def _deny_opening(self) -> None:
        """Deny trust and consent once nobody can answer, as a session that is not open needs."""
        for asked, by in list(self._asked.items()):
            if self._input_ended and by in self._aliases:
                denial = {"decision": "deny", "message": UNANSWERED["end_of_input"]}
                self.send({"type": "approval_response", "requestId": asked, **denial})

    def _detach(self, reason: str, error: LurusError) -> None:
        was_attached, self.is_attached = self.is_attached, False
        self._end_requests(error)
        if was_attached:
            reporter = Reporter(self._client, {"id": None, "sessionId": self.session_id})
            reporter.system("detached", reason=reason, message=error.message)

    def _end_requests(self, error: LurusError) -> None:
        requests, self._open, self._asked = self._open, {}, {}
        for id_, request in requests.items():
            reporter = Reporter(self._client, {"id": id_, "sessionId": self.session_id})
            if awaited := self._awaited.get(id_):
                awaited.answer = dict(error.event(reporter.address))
                awaited.has_come.set()
            elif request == "prompt":
                reporter.refused(error)
            else:
                reporter.emit(error.event(reporter.address))
        self._changed.unpark_all()

    def _detached(self, cause: str) -> LurusError:
        remedy = f"To go on with the session, use `lurus attach {self.session_id}` or resume it."
        return LurusError("detached", f"{cause} {remedy}")


def _own_id() -> str:
    return os.urandom(16).hex()


def _error_of(event: Json) -> LurusError:
    return LurusError(event["code"], event["message"], retryable=event["retryable"])
