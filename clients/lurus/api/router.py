"""Reads all that a daemon sends, in order, and gives each message to its caller and session."""

from __future__ import annotations

import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio

from lurus.api.channel import Channel
from lurus.api.feed import Arrival, Feed
from lurus.api.tasks import Tasks
from lurus.client.asynchronous import Connection
from lurus.client.core import Exchange, Request, error_of
from lurus.client.process import STOP_SECONDS, Daemon
from lurus_protocol.errors import LurusError

_DETACH_SECONDS = 1


@asynccontextmanager
async def open_router(daemon: Daemon) -> AsyncIterator[Router]:
    """Yield a router that owns `daemon`. Kept sessions go on after the block, and no others."""
    router = Router(Connection(daemon))
    try:
        yield router
    finally:
        await router.aclose()


class Router:
    """The one reader of a connection's `unclaimed`, through which sessions send their requests."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.tasks = connection, Tasks()
        self.channels: dict[str | None, Channel] = {}
        """Those of the open sessions, by id."""
        self._calls: dict[str, tuple[Exchange, Channel | None, Feed]] = {}
        self._is_listening = False

    def listen(self) -> None:
        """See that the daemon is read, also after a program has cancelled all asyncio tasks."""
        self.tasks.check_loop()
        if not self._is_listening:
            self._is_listening = self.tasks.start(self._listen, contextvars.copy_context())

    @asynccontextmanager
    async def call(
        self, request: Request, channel: Channel | None, *, owns_prompt: bool = False
    ) -> AsyncIterator[Feed]:
        """Send a request, and yield its messages. With `owns_prompt`, leaving early cancels it."""
        self.listen()
        exchange, feed = self._send(request, channel)
        try:
            yield feed
            feed.raise_failure()
        finally:
            feed.close()
            if channel and owns_prompt and exchange.id in channel.prompts:
                channel.withdraw(exchange.id)
                with anyio.move_on_after(STOP_SECONDS, shield=True):
                    await self.connection.until(lambda: exchange.finished)

    async def request(self, request: Request, channel: Channel | None) -> Any:
        """Send any request but a prompt, and return its `result`. Raises LurusError."""
        async with self.call(request, channel) as messages:
            *_, last = [message async for message in messages]
        if last["type"] == "error":
            raise error_of(last)
        return last

    async def start(self, request: Request, channel: Channel) -> str:
        """Open a session for a new channel, and return its id."""
        try:
            session_id: str = (await self.request(request, channel))["sessionId"]
        except BaseException:
            self._let_go(channel)
            raise
        channel.begin()
        return session_id

    async def aclose(self) -> None:
        self.tasks.stop()
        leaving = [
            self._send_leaving(each) for each in list(self.channels.values()) if each.is_kept
        ]
        try:
            # A signal could overtake a prompt or a cancel that is still on its way to a keeper.
            with anyio.move_on_after(_DETACH_SECONDS, shield=True):
                await self.connection.until(lambda: all(each.finished for each in leaving))
        finally:
            try:
                await self.connection.aclose()
            finally:
                self._route()
        await self.tasks.join()

    def _send(self, request: Request, channel: Channel | None) -> tuple[Exchange, Feed]:
        core, feed = self.connection.core, Feed()
        exchange = core.open(request, core.unclaimed)
        self._calls[exchange.id] = exchange, channel, feed
        if channel and request["type"] == "prompt":
            channel.prompts.add(exchange.id, str(request["text"]))
        self.connection.flush()
        if core.ended:  # nobody listens any more, and the core has answered
            self._route()
        return exchange, feed

    def _let_go(self, channel: Channel) -> None:
        """Leave a session that the user's code never got, and so could not use or open again."""
        if self.channels.get(channel.id) is channel:
            del self.channels[channel.id]
            self._send_leaving(channel)

    def _send_leaving(self, channel: Channel) -> Exchange:
        type_ = "session_detach" if channel.is_kept else "session_close"
        return self._send({"type": type_, "sessionId": channel.id}, None)[0]

    async def _listen(self) -> None:
        core = self.connection.core
        try:
            while not core.ended:
                await self.connection.until(lambda: core.unclaimed or core.ended)
                self._route()
        finally:
            self._is_listening = False

    def _route(self) -> None:
        core = self.connection.core
        while core.unclaimed:
            self._deliver(core.unclaimed.popleft())
        if core.ended:
            for session_id in list(self.channels):
                self._leave(session_id, core.ended)

    def _deliver(self, message: Any) -> None:
        if not (call := self._calls.get(message["id"])):
            self._deliver_unasked(message)
            return
        exchange, channel, feed = call
        if message["type"] == "result":
            self._note_leaving(exchange.session_id, message["request"])
            if channel and message["request"] == "session_start" and not feed.is_read:
                self._let_go(channel)
        elif not channel and message["type"] == "approval_request":
            self.connection.send(self.connection.core.unattended(message))
        if channel and (message["type"] == "done" or message["type"] not in exchange.final_types):
            channel.take(message, feed)
            if message.get("subtype") == "init":
                self.channels[channel.id] = channel
        else:
            feed.put(Arrival(message))
        if message["type"] in exchange.final_types:
            del self._calls[exchange.id]
            feed.end()

    def _deliver_unasked(self, event: Any) -> None:
        if event["type"] == "error" and "promptNumber" not in event:
            return  # as for a cancel that came too late
        if channel := self.channels.get(event.get("sessionId")):
            channel.take(event, None)
        if event.get("subtype") == "detached" and event["reason"] == "died":
            error = LurusError("daemon_died", event["message"], retryable=True)
            self._leave(event["sessionId"], error)
        elif event.get("subtype") == "detached":
            self._leave(event["sessionId"], LurusError("detached", event["message"]))

    def _note_leaving(self, session_id: str | None, request: str) -> None:
        if request == "session_detach":
            problem = "You left the session. Attach again with `resume`."
            self._leave(session_id, LurusError("detached", problem))
        elif request in ("session_close", "session_delete"):
            self._leave(session_id, closed_error())

    def _leave(self, session_id: str | None, why: LurusError) -> None:
        if channel := self.channels.pop(session_id, None):
            channel.prompts.leave(why)


def closed_error() -> LurusError:
    return LurusError("session_not_found", "The session is closed. Start one with `resume`.")
