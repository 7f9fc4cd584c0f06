"""Starts a daemon, and opens sessions in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack

from lurus.api.callbacks import Callbacks
from lurus.api.options import (
    DaemonArguments,
    OpenArguments,
    Path,
    SessionArguments,
    SettingsArguments,
    check,
    fields_of,
    pick,
    start_daemon,
)
from lurus.api.session import Session
from lurus.client.asynchronous import Connection

if TYPE_CHECKING:
    from lurus_protocol.events import Event
    from lurus_protocol.results import ModelEntry, SessionEntry

_NOT_FIELDS = {
    *SettingsArguments.__annotations__,
    "tools",
    "on_approval",
    "on_question",
    "on_event",
}


@asynccontextmanager
async def connect(**arguments: Unpack[DaemonArguments]) -> AsyncIterator[Client]:
    """Start a daemon, which ends with the block."""
    check(arguments, DaemonArguments)
    async with Connection(start_daemon(arguments)) as connection:
        yield Client(connection)


@asynccontextmanager
async def open_session(**arguments: Unpack[OpenArguments]) -> AsyncIterator[Session]:
    """Start a daemon and one session in it, which both end with the block."""
    check(arguments, OpenArguments)
    async with connect(**pick(arguments, DaemonArguments)) as client:
        yield await client.start_session(**pick(arguments, SessionArguments))


class Client:
    """A connection to one daemon, made by `connect`. Its sessions run side by side."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._background: defaultdict[str, list[Event]] = defaultdict(list)

    async def start_session(self, **arguments: Unpack[SessionArguments]) -> Session:
        """Start a new session, or open an earlier one with `resume`, `resume_latest` or `fork`."""
        check(arguments, SessionArguments)
        given = pick(arguments, SessionArguments)
        callbacks = Callbacks(self.connection, given)
        request = {
            "type": "session_start",
            **fields_of({name: given[name] for name in given.keys() - _NOT_FIELDS}),
            "settings": fields_of(pick(given, SettingsArguments)),
            "tools": [tool.declaration for tool in callbacks.tools.values()],
            "unattended": "on_approval" not in given,
            "canAnswer": "on_question" in given,
        }
        async with callbacks.serving() as handle:
            started = await self.connection.request(request, handle)
        return Session(self, started["sessionId"], callbacks)

    async def sessions(
        self, cwd: Path = ".", *, all_projects: bool = False, query: str = ""
    ) -> list[SessionEntry]:
        """List the saved sessions of the project around `cwd`, most recently used first."""
        fields = fields_of({"cwd": cwd, "all_projects": all_projects, "query": query})
        return await self.connection.paged({"type": "session_list", **fields}, "sessions")

    async def rename(self, session_id: str, title: str) -> None:
        """Give a session a title, whether it is open or not."""
        await self.request("session_rename", session_id=session_id, title=title)

    async def prune(
        self, older_than_days: float, cwd: Path = ".", *, all_projects: bool = False
    ) -> list[str]:
        """Delete the closed sessions that were unused for that long, and return their ids."""
        fields = {"older_than_days": older_than_days, "cwd": cwd, "all_projects": all_projects}
        pruned = await self.connection.request({"type": "session_prune", **fields_of(fields)})
        return list(pruned["sessionIds"])

    async def files(self, cwd: Path = ".") -> list[str]:
        """List the files under `cwd` that git tracks or does not ignore."""
        request = {"type": "file_list", **fields_of({"cwd": cwd})}
        return await self.connection.paged(request, "files")

    async def history(self, session_id: str) -> list[Event]:
        """Return a saved session's events, in their live form."""
        request = {"type": "session_history", "sessionId": session_id}
        return await self.connection.paged(request, "events")

    async def models(self, provider: str | None = None) -> list[str]:
        request = {"type": "models", **({"provider": provider} if provider else {})}
        return await self.connection.paged(request, "models")

    async def model_details(self, provider: str | None = None) -> list[ModelEntry]:
        """Return a provider's chat models, each with its window, prices, vision and efforts."""
        request = {"type": "models", **({"provider": provider} if provider else {})}
        return await self.connection.paged(request, "details")

    async def value(self, handle: str) -> Any:
        """Read the value behind a handle, such as an approval's `before` and `after`."""
        return await self.connection.value(handle)

    async def request(self, type_: str, /, **fields: object) -> Any:
        """Send any other request and return its `result`. Field names may be in snake_case."""
        return await self.connection.request({"type": type_, **fields_of(fields)})

    def take_background(self, session_id: str) -> list[Event]:
        """Take a session's events that belong to no open request, such as an MCP status."""
        unclaimed: Any = self.connection.core.unclaimed
        while unclaimed:
            event = unclaimed.popleft()
            if event.get("sessionId") and event["type"] != "error":
                self._background[event["sessionId"]].append(event)
        return self._background.pop(session_id, [])
