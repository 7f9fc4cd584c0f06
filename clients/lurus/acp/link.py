"""Sends requests to the daemon, and hands out its messages in the order of their arrival.

A daemon that dies is replaced when it is next needed.
"""

import asyncio
from collections.abc import Callable, Container
from typing import Any

import anyio

from lurus.acp.editor import Answer, Editor, resolve
from lurus.client.asynchronous import Connection, PageReader
from lurus.client.core import Request, error_of, final_types
from lurus.client.process import Daemon

Listener = Callable[[Any], None]


class Link(PageReader):
    """Our end of the connection to the daemon. `on_event` gets what no request listens for."""

    def __init__(
        self, daemon: Daemon, flags: list[str], editor: Editor, on_event: Listener
    ) -> None:
        self.tasks = anyio.create_task_group()
        """The owner of every task of the process. `bridge` enters it."""
        self.connection = Connection(daemon)
        self._on_event = on_event
        self._daemon_flags = flags
        self._editor = editor
        self._open: dict[str | None, tuple[Container[str], Answer, Listener | None]] = {}
        """By id: the types that end a request, the future of that message, and its listener."""

    def is_open(self, session_id: str) -> bool:
        return not self.connection.core.ended and session_id in self.connection.core.sessions

    def is_kept(self, session_id: str) -> bool:
        """Tell whether we are attached to a kept session."""
        sessions = self.connection.core.sessions
        return self.is_open(session_id) and sessions[session_id].get("keepAlive", False)

    async def request(self, request: Request, listener: Listener | None = None) -> Any:
        """Return a prompt's `done`, or any other request's `result`. Raises LurusError."""
        if self.connection.core.ended:
            self.connection, self._open = Connection(Daemon(self._daemon_flags)), {}
            self.tasks.start_soon(self.follow)
        last = Answer()
        self._open[self.connection.send(request)] = final_types(request), last, listener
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
                listener = listener or starting.get(message.get("sessionId"), self._on_event)
                listener(message)
            if message["type"] != "assistant":  # the many text fragments wake no task
                await asyncio.sleep(0)  # the task that this woke acts before the next message
            await self._editor.wait_for_room()
        for session_id, state in connection.core.sessions.items():
            if state.get("keepAlive"):  # it may have had no request of ours that could fail
                address = {"id": None, "sessionId": session_id}
                self._on_event({"type": "system", "subtype": "detached", **address})
        await connection.aclose()
