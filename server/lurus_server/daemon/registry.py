"""The open sessions, and the one answer that each request gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.reporter import Reporter
from lurus_server.daemon.overflow import Pager
from lurus_server.session.opening import open_session

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping

    from lurus_protocol.requests import Request, SessionOptions
    from lurus_server.session.pending import PendingPrompt
    from lurus_server.session.services import Services
    from lurus_server.session.session import Session

Fields = dict[str, Any]  # of a result, beyond `type`, `id` and `request`

MAX_SESSIONS = 500


class Desk:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.pager = Pager()
        self.sessions: dict[str, Session] = {}
        self.is_opening = not services.options.no_session
        self._first_id: str | None = services.options.resume  # a `cancel` may name it at once
        self._errands: dict[trio.CancelScope, trio.Event] = {}

    async def open_first_session(self) -> None:
        if self.is_opening:
            self._first_id = (await self.open(self.services.first_session_options(), None)).id
            self.is_opening = False

    async def open(self, options: SessionOptions, request_id: str | None) -> Session:
        if len(self.sessions) >= MAX_SESSIONS:
            problem = f"{MAX_SESSIONS} sessions are open. Send `session_close` for some."
            raise LurusError("busy", problem, retryable=True)
        reporter = Reporter(self.services.pipe, {"id": request_id, "sessionId": None})
        session = await open_session(self.services, options, reporter, self.sessions)
        self.sessions[session.id] = session
        return session

    def session_id(self, request: Mapping[str, Any]) -> str | None:
        named: str | None = request.get("sessionId")
        return named or self._first_id

    def find(self, request: Mapping[str, Any]) -> Session | None:
        return self.sessions.get(self.session_id(request) or "")

    def named_id(self, request: Mapping[str, Any]) -> str:
        if id_ := self.session_id(request):
            return id_
        problem = "The flags named no session. Send `session_start`, then pass its `sessionId`."
        raise LurusError("no_session", problem)

    def session(self, request: Mapping[str, Any]) -> Session:
        if session := self.find(request):
            return session
        problem = f"The session {self.named_id(request)!r} is not open."
        raise LurusError("session_not_found", f"{problem} Send `session_start` with `resume`.")

    def submit(self, ticket: PendingPrompt) -> None:
        if ticket.finished:
            return
        try:
            session = self.session(ticket.request)
            ticket.reporter.address["sessionId"] = session.id
            session.submit(ticket)
        except Exception as error:
            ticket.refuse(to_lurus_error(error))

    async def serve(self, request: Request) -> None:
        """Returns once the next request may be served, which can be before the answer."""
        from lurus_server.daemon.handlers import HANDLERS  # a plain prompt needs none of them

        await self.settle(request, lambda: HANDLERS[request["type"]](self, request))

    async def settle(self, request: Request, work: Callable[[], Awaitable[Fields | None]]) -> None:
        """Answer with what `work` returns or raises. None means that it will be settled later."""
        try:
            fields = await work()
        except Exception as error:
            self.fail(request, to_lurus_error(error))
        except BaseException:
            self.fail(request, LurusError("interrupted", "Cancelled before it finished."))
            raise
        else:
            if fields is not None:
                self.answer(request, fields)

    def settle_aside(self, request: Request, work: Callable[[], Awaitable[Fields]]) -> None:
        """For work that waits on the outside, and must not hold up later requests."""
        scope, finished = trio.CancelScope(), trio.Event()
        self._errands[scope] = finished

        async def errand() -> None:
            with scope:
                await self.settle(request, work)
            self._errands.pop(scope).set()

        self.services.nursery.start_soon(errand)

    def answer(self, request: Request, fields: Fields) -> None:
        if "id" in request:
            result: Any = {"type": "result", "id": request["id"], "request": request["type"]}
            self.services.pipe.emit(result | fields)

    def fail(self, request: Mapping[str, Any], error: LurusError) -> None:
        address: Any = {"id": request.get("id"), "sessionId": request.get("sessionId")}
        self.services.pipe.emit(error.event(address))

    async def finish_work(self) -> None:
        for session in self.sessions.values():
            session.close_when_idle()
        await self._wait_for_all()

    async def close_sessions(self) -> None:
        for session in self.sessions.values():
            session.close(hurry=True)
        for scope in self._errands:
            scope.cancel()
        await self._wait_for_all()

    async def _wait_for_all(self) -> None:
        for event in [*(each.closed for each in self.sessions.values()), *self._errands.values()]:
            await event.wait()
