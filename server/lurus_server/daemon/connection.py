"""Reads the client's requests, and serves each at once or in its turn."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.codec import LineSplitter
from lurus_protocol.errors import LurusError
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.logs import log
from lurus_server.core.reporter import Reporter
from lurus_server.daemon.parser import Rejected, RequestParser
from lurus_server.daemon.registry import Desk
from lurus_server.session.pending import PendingPrompt
from lurus_server.session.services import Services

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable

    from lurus_protocol.requests import Cancel, Request, Steer
    from lurus_server.daemon.pipe import Pipe

# Beyond these we stop reading, so that a client that floods us waits instead of filling memory.
MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_UNREAD_BYTES = 16 * 1024 * 1024
_BYTES_PER_REQUEST = 1024  # roughly what a waiting request costs beyond its text

_NEVER_WAIT = (
    "cancel", "steer", "shutdown", "value_read",
    "approval_response", "question_response", "client_tool_response",
)  # fmt: skip


class Connection:
    def __init__(self, pipe: Pipe, on_shutdown: Callable[[], None]) -> None:
        self._pipe = pipe
        self._on_shutdown = on_shutdown
        self._splitter = LineSplitter()
        self._admission = RequestParser()
        self._desk: Desk | None = None
        self._waiting: deque[tuple[Request | PendingPrompt | Rejected, int]] = deque()
        self._waiting_bytes = 0
        self._changed = trio.lowlevel.ParkingLot()
        self._input_ended = False

    async def serve(self, options: Namespace, nursery: trio.Nursery) -> None:
        """Return when stdin has ended and all its work is done. Raises if the start fails."""
        self._desk = desk = Desk(Services(options, self._pipe, nursery))
        async with trio.open_nursery() as readers:
            readers.start_soon(self._read, desk)
            await desk.open_first_session()
            while self._waiting or not self._input_ended:
                if self._waiting:
                    await self._pipe.drained()
                    await self._serve_next(desk)
                else:
                    await self._changed.park()
        await desk.finish_work()

    async def close(self, failed_start: LurusError | None) -> None:
        """End every session, and answer what was never served."""
        if failed_start:
            self._pipe.emit(failed_start.event({"id": None, "sessionId": None}))
        if self._desk:
            await self._desk.close_sessions()
        # What the client wrote before it could know deserves an answer too.
        for line in self._splitter.feed(self._pipe.read_nowait() or b" "):
            self._enqueue(self._admission.admit(line), 0)
        stopping = LurusError("shutting_down", "The daemon is exiting. Start a new one.")
        for item, _ in self._waiting:
            if isinstance(item, PendingPrompt):
                item.refuse(failed_start)
            elif isinstance(item, Rejected):
                self._refuse(item)
            elif "id" in item:
                self._refuse(Rejected(failed_start or stopping, item["type"], item["id"]))

    async def _read(self, desk: Desk) -> None:
        while not self._input_ended:
            await self._pipe.drained(MAX_UNREAD_BYTES)
            while self._waiting_bytes > MAX_WAITING_BYTES:
                await self._changed.park()
            data = await self._pipe.read()
            for line in self._splitter.feed(data):
                self._receive(desk, line)
            self._input_ended = not data
            self._changed.unpark_all()
        desk.services.asker.end_input()

    def _receive(self, desk: Desk, line: bytes) -> None:
        request = self._admission.admit(line)
        if isinstance(request, Rejected):
            # While we await a response, a broken line may be that response.
            if request.type in _NEVER_WAIT or desk.services.asker.is_waiting:
                self._refuse(request)
            else:
                self._enqueue(request, 0)
            return
        log.debug("request", extra={"type": request["type"], "id": request.get("id")})
        if request["type"] not in _NEVER_WAIT:
            self._enqueue(request, len(line))
            return
        try:
            desk.answer(request, self._serve_now(desk, request))
        except Exception as error:
            desk.fail(request, to_lurus_error(error))

    def _enqueue(self, request: Request | Rejected, size: int) -> None:
        size += _BYTES_PER_REQUEST
        self._waiting_bytes += size
        if not isinstance(request, Rejected) and request["type"] == "prompt":
            # A ticket exists from now on, since `cancel` and `steer` may overtake its prompt.
            reporter = Reporter(self._pipe, {"id": request["id"], "sessionId": None})
            self._waiting.append((PendingPrompt(request, reporter), size))
        else:
            self._waiting.append((request, size))

    async def _serve_next(self, desk: Desk) -> None:
        item, size = self._waiting.popleft()
        self._waiting_bytes -= size
        self._changed.unpark_all()
        if isinstance(item, Rejected):
            self._refuse(item)
        elif isinstance(item, PendingPrompt):
            desk.submit(item)
        else:
            await desk.serve(item)
        if self._waiting:  # a long backlog must not starve running prompts
            await trio.lowlevel.checkpoint()

    def _serve_now(self, desk: Desk, request: Request) -> dict[str, Any]:
        match request["type"]:
            case "cancel":
                self._cancel(desk, request)
            case "steer":
                self._steer(desk, request)
            case "shutdown":
                self._on_shutdown()
            case "value_read":
                text, rest = self._pipe.values.read(request["handle"], request.get("offset", 0))
                return {"text": text, "nextOffset": rest}
            case "approval_response" | "question_response" | "client_tool_response":
                desk.services.asker.respond(request)
        return {}

    def _cancel(self, desk: Desk, request: Cancel) -> None:
        session, overtaken = desk.find(request), self._overtaken(desk, request)
        for ticket in overtaken:
            ticket.reporter.address["sessionId"] = session.id if session else None
            ticket.refuse(None)
        if session:
            session.cancel()
        elif not overtaken and not desk.is_opening:
            desk.session(request)  # raises the fitting error

    def _steer(self, desk: Desk, request: Steer) -> None:
        session = desk.find(request)
        tickets = [*(session.tickets() if session else ()), *self._overtaken(desk, request)]
        ticket = next((each for each in tickets if each.is_open), None)
        if ticket is None:
            if not desk.is_opening:
                desk.session(request)  # raises where the session is the trouble
            raise LurusError("not_running", "No prompt is running. Send the text as a `prompt`.")
        ticket.steers.append(request["text"])

    def _overtaken(self, desk: Desk, request: Cancel | Steer) -> list[PendingPrompt]:
        """The prompts for the request's session that have not reached it yet."""
        target = desk.session_id(request)
        tickets = [item for item, _ in self._waiting if isinstance(item, PendingPrompt)]
        return [ticket for ticket in tickets if desk.session_id(ticket.request) == target]

    def _refuse(self, refusal: Rejected) -> None:
        reporter = Reporter(self._pipe, {"id": refusal.id, "sessionId": None})
        if refusal.type == "prompt" and refusal.id:
            reporter.refused(refusal.error)
        else:
            reporter.emit(refusal.error.event(reporter.address))
