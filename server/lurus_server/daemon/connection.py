"""Serves the client's requests, each at once or in its turn, and gives each its one answer."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.errors import log, to_lurus_error
from lurus_server.daemon import at_once  # noqa: F401 (which fills its part of the table)
from lurus_server.daemon.inbox import Inbox, Waiting
from lurus_server.daemon.parser import Rejected
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import TABLE, Order
from lurus_server.session.pending import PendingPrompt

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.events import Address

WATCH_SECONDS = 0.25  # between two checks that the client lives
_FLAGS_SESSION = ""  # stands for the session that the flags name, whose id is known only later


def _table_with(name: str) -> Mapping[str, tuple[Order, Callable[..., Any]]]:
    """Return the table. A prompt, its approvals and its cancel do not wait for other handlers."""
    if name not in TABLE or TABLE[name][0] is not Order.AT_ONCE:
        from lurus_server.daemon import requests  # noqa: F401 (which fills the table)
    return TABLE


def order_of(name: str | None) -> Order:
    """Return a request's order. A line that names no request is refused in its turn."""
    if name in ("prompt", "session_start"):
        return Order.IN_SESSION
    if name and name in _table_with(name):
        return TABLE[name][0]
    return Order.NO_SESSION


class PipeConnection(abc.ABC):
    """The loop that takes requests from the inbox to their handlers, and prompts to sessions.

    Its two kinds, in `kept/`, differ in which requests they serve by other means.
    """

    def __init__(self, daemon: Services, inbox: Inbox) -> None:
        self._daemon, self._registry = daemon.for_connection(inbox), daemon.registry
        self._inbox, self._pipe = inbox, inbox.pipe

    async def serve(self) -> None:
        """Return when the input has ended and each request is served. Raise if the start fails."""
        async with trio.open_nursery() as requests:
            requests.start_soon(self._read)
            if (store := self._daemon.store).unsaved.exists():
                requests.start_soon(trio.to_thread.run_sync, store.sweep_unsaved)
            await self._inbox.start(requests, _FLAGS_SESSION, self._open_first)
            while item := await self._inbox.take(self._session_of):
                if isinstance(item, Rejected):
                    self._inbox.refuse(item)
                elif isinstance(item, PendingPrompt):
                    self._hand_over(item)
                else:
                    work = functools.partial(self._take_turn, item)
                    await self._inbox.start(requests, self._session_of(item), work)
                if self._inbox.has_backlog:  # which must not starve running prompts
                    await trio.lowlevel.checkpoint()
                await self._drained()

    @abc.abstractmethod
    async def _open(self, request: Any) -> str:
        """Open a session or attach to it, and return its id."""

    async def _open_first(self) -> None:
        if (given := self._registry.first) is not None:
            self._registry.name_first(await self._open(given))

    async def _drained(self) -> None:
        await self._pipe.drained()

    async def _read(self) -> None:
        await self._inbox.read(self._serve_at_once)
        await self._end_input()

    @abc.abstractmethod
    async def _end_input(self) -> None:
        """Act on the end of the input, some of which may still wait in the inbox."""

    def _receive(self, request: Json) -> None:
        """Look at a valid request as soon as it is read."""
        log.debug("request", extra={"type": request["type"], "id": request.get("id")})

    def _serve_at_once(self, request: Json | Rejected) -> bool:
        """Serve or refuse a request that must not wait. Return False for any other."""
        if isinstance(request, Rejected):
            if is_urgent := order_of(request.type) is Order.AT_ONCE:
                self._inbox.refuse(request)
            return is_urgent
        self._receive(request)
        if is_urgent := self._is_urgent(request):
            with self._reporting_failure(request):
                self._serve_now(request)
        return is_urgent

    def _is_urgent(self, request: Json) -> bool:
        return order_of(request["type"]) is Order.AT_ONCE

    def _serve_now(self, request: Json) -> None:
        self._answer(request, self._call_handler(request))

    async def _take_turn(self, request: Json) -> None:
        with self._reporting_failure(request):
            if request["type"] == "session_start":
                self._answer(request, {"sessionId": await self._open(request)})
            else:
                await self._serve_in_turn(request)

    async def _serve_in_turn(self, request: Json) -> None:
        self._answer(request, await self._call_handler(request))

    def _call_handler(self, request: Json) -> Any:
        _, handler = _table_with(request["type"])[request["type"]]
        return handler(self._daemon, request)

    def _answer(self, request: Json, fields: Json | None) -> None:
        if "id" in request:
            result: Any = {"type": "result", "id": request["id"], "request": request["type"]}
            self._pipe.emit(result | (fields or {}))

    @contextlib.contextmanager
    def _reporting_failure(self, request: Json) -> Iterator[None]:
        address: Address = {"id": request.get("id"), "sessionId": request.get("sessionId")}
        try:
            yield
        except Exception as error:
            self._pipe.emit(to_lurus_error(error).event(address))
        except BaseException:
            interrupted = LurusError("interrupted", "Cancelled before it finished.")
            self._pipe.emit(interrupted.event(address))
            raise

    def _session_of(self, item: Waiting) -> str | None:
        """Return the session within which a request keeps its order, if it concerns one."""
        if isinstance(item, Rejected):
            return None
        request: Mapping[str, Any] = item.request if isinstance(item, PendingPrompt) else item
        if order_of(request["type"]) is Order.NO_SESSION:
            return None
        if request["type"] == "session_start":
            named = request.get("resume") or request.get("fork") or request.get("newSessionId")
            id_ = named or f"new {request['id']}"
        else:
            id_ = self._registry.session_id(request)
        return _FLAGS_SESSION if id_ == self._registry.first_id else id_

    def _submit(self, prompt: PendingPrompt) -> None:
        session = self._registry.require(prompt.request)
        prompt.reporter.address["sessionId"] = session.id
        session.submit(prompt)

    def _hand_over(self, prompt: PendingPrompt) -> None:
        if prompt.finished:
            return
        try:
            self._submit(prompt)
        except Exception as error:
            found = self._registry.find(prompt.request)
            prompt.refuse(to_lurus_error(error), found.journal.facts.cost if found else None)
