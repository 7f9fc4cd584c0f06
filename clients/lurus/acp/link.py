"""Sends requests to the daemon, and hands out its messages in the order of their arrival.

A daemon that dies is replaced when it is next needed.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

import anyio

from lurus.acp.editor import Editor, resolve
from lurus.client.asynchronous import Connection
from lurus.client.core import error_of
from lurus.client.pages import PageReader
from lurus.client.process import Daemon

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus.client.core import Request
    from lurus_protocol.results import Output

    Listener = Callable[[Output], None]
    OpenRequests = dict[str | None, tuple[tuple[str, ...], asyncio.Future[Any], Listener | None]]
    """By id: the types that end a request, the future of that message, and its listener."""


class Link(PageReader):
    def __init__(self, daemon: Daemon, daemon_flags: list[str], editor: Editor) -> None:
        self.tasks = anyio.create_task_group()
        """Owns every task of the process. `bridge` enters it."""
        self.connection = Connection(daemon)
        self.on_event: Listener = lambda _: None
        """Gets the events of requests that have no listener of their own."""
        self._daemon_flags = daemon_flags
        self._editor = editor
        self._open: OpenRequests = {}

    def is_open(self, session_id: str) -> bool:
        return not self.connection.core.ended and session_id in self.connection.core.sessions

    async def request(self, request: Request, listener: Listener | None = None) -> Any:
        """Return a prompt's `done`, or any other request's `result`. Raises LurusError."""
        if self.connection.core.ended:
            self.connection, self._open = Connection(Daemon(self._daemon_flags)), {}
            self.tasks.start_soon(self.follow)
        endings = ("done",) if request["type"] == "prompt" else ("result", "error")
        last = asyncio.Future[Any]()
        self._open[self.connection.send(request)] = endings, last, listener
        message = await last
        if message["type"] == "error":
            raise error_of(message)
        return message

    async def follow(self) -> None:
        """Hand out the messages of the present daemon until it is gone."""
        connection, open_ = self.connection, self._open
        starting: dict[str | None, Listener] = {}  # between a session's init and result
        message: Any
        async for message in connection.events():
            endings, last, listener = open_.get(message.get("id"), ((), None, None))
            if last and message["type"] in endings:
                del open_[message["id"]]
                starting.pop(message.get("sessionId"), None)
                resolve(last, message)
            else:
                if listener and message.get("subtype") == "init":
                    # An MCP server may fail before anyone else knows the session.
                    starting[message["sessionId"]] = listener
                (listener or starting.get(message.get("sessionId"), self.on_event))(message)
            if message["type"] != "assistant":  # the many text fragments wake no task
                await asyncio.sleep(0)  # the task that this woke acts before the next message
            await self._editor.wait_for_room()
        await connection.aclose()
