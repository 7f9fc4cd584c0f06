"""One server's life: started, shared, started again after a crash, and ended.

Theory of operation
-------------------

A server is in one of the four states of `McpState`, which clients see too:

    from       to         when
    starting   ready      it has shaken hands and listed its tools
    starting   failed     its entry or script is refused, it exits, or `START_SECONDS` pass
    ready      failed     it exits, or a call finds that it has forgotten us or wants a login
    failed     starting   `revive`: a call is made, a session joins, or the user has logged in
    skipped    (none)     its entry is disabled, so it never starts

One task, `serve`, makes every move to `ready` and `failed`; other tasks only `revive` and wait.
Nothing starts a server again on a timer, so one that crashes at once costs nothing while unused.

There is a connection only while it is `ready`. Its listing outlives a failure, so that the model's
tools stay the same and a call of one can revive it. A call is sent again only if it certainly did
not run, and only once.

When the last session leaves, the server has `ended`: it is stopped for good, and the pool makes a
new one for the next session.
"""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import trio

from lurus_server.config.home import Home
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.environment.scripts import CHANGED_SCRIPT_REMEDY, PinnedScripts
from lurus_server.mcp import calls
from lurus_server.mcp.calls import MAY_HAVE_RUN, Caller, NotDelivered, ServerFailure, ServerListing
from lurus_server.mcp.config import is_disabled, resolve
from lurus_server.mcp.elicitation import Ask
from lurus_server.mcp.process import Process, open_process
from lurus_server.secrets.masking import Secrets

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer, McpState
    from lurus_server.mcp.connection import McpConnection

# Takes a name, a state, a message, and whether a login would help.
StatusListener = Callable[[str, "McpState", str, bool], None]
T = TypeVar("T")

BRIEF_SECONDS = 5.0  # how long a start or a changed list may hold up a model request
START_SECONDS = 60.0
_KEPT_LOG_BYTES = 64 * 1024
_SHOWN_LOG_CHARS = 2000


class SharedServer:
    """One MCP server, shared by the sessions that have the same entry for it."""

    def __init__(
        self, name: str, config: Json, root: Path, secrets: Secrets, home: Home, can_answer: bool
    ) -> None:
        self.name = name
        self.state: McpState = "starting"
        self.message = ""
        self.needs_login = False
        self.listing: ServerListing | None = None
        self._home, self._can_answer = home, can_answer
        # When a model request stops waiting for the start. Unknown until the client is loaded.
        self._awaited_until = math.inf
        self.secrets = secrets
        self._config = config
        self._root = root
        self._listeners: list[StatusListener] = []
        self._changed = trio.Event()
        self._life = trio.CancelScope()
        self._connection: McpConnection | None = None
        self._log = bytearray()
        self._scripts: PinnedScripts | None = None
        if is_disabled(config):
            self._become("skipped", "It is disabled in its entry.")

    @property
    def ended(self) -> bool:
        return self._life.cancel_called

    def join(self, listener: StatusListener, scripts: PinnedScripts | None) -> None:
        """Serve one more session, whose `scripts` count from now on. It revives a failed server."""
        self._scripts = scripts or self._scripts
        self.revive()
        self._listeners.append(listener)

    def leave(self, listener: StatusListener) -> None:
        self._listeners.remove(listener)
        if not self._listeners:
            self._life.cancel()

    async def wait_for_start(self) -> None:
        while self.state == "starting":
            await self._changed.wait()

    async def wait_briefly(self) -> None:
        """Wait for the start, but only through its first seconds."""
        while self.state == "starting" and trio.current_time() < self._awaited_until:
            with trio.move_on_at(self._awaited_until):
                await self._changed.wait()
        if self.stale:  # many servers add tools just after the handshake
            await self.refresh()

    @property
    def stale(self) -> bool:
        return bool(self._connection and self._connection.incoming.stale)

    async def refresh(self) -> None:
        """Fetch the lists again. If that fails, the old ones stand."""
        if not (connection := self._connection):
            return
        connection.incoming.stale = False
        with trio.move_on_after(BRIEF_SECONDS) as brief:
            try:
                with contextlib.suppress(Exception):
                    self.listing = await connection.listing()
            except trio.Cancelled:
                connection.incoming.stale |= not brief.cancel_called
                raise

    async def use(
        self, request: Callable[[McpConnection], Awaitable[T]], ask: Ask | None = None
    ) -> T:
        """Make a request, or raise ToolError. Only one that was turned away is resent."""
        for _ in range(2):
            self.revive()
            await self.wait_for_start()
            if not (connection := self._connection):
                break
            caller = Caller(ask)
            with caller.deadline:
                try:
                    return await connection.run(request, caller)
                except NotDelivered:
                    await self._wait_until_lost(connection)
                    continue
                except ServerFailure:
                    await self._wait_until_lost(connection)
                    problem = "The server failed during the call, and restarts at the next one."
                    raise ToolError(f"{problem} {MAY_HAVE_RUN}\n{self.message}") from None
            raise ToolError(f"No answer came within {calls.CALL_SECONDS:g} s. {MAY_HAVE_RUN}")
        raise ToolError(f"The server is not running, so the call was not made.\n{self.message}")

    async def serve(self) -> None:
        """Run the server each time that it is `starting`, until it has ended."""
        try:
            with self._life:
                while True:
                    while self.state != "starting":
                        await self._changed.wait()
                    self._fail(await self._run())
        finally:
            self._life.cancel()
            self._connection = None
            self.state, self.message = "failed", "It was stopped."
            self._changed.set()

    async def _run(self) -> str:
        """Start the server, and return a sentence on why it failed once it has."""
        self._log.clear()
        if self._scripts and (script := self._scripts.changed_for_server(self._config)):
            problem = f"{script} has changed, and would run outside the sandbox."
            return f"{problem} {CHANGED_SCRIPT_REMEDY}"
        try:
            server = resolve(self._config, self._root, self.secrets)
        except ValueError as error:
            return str(error)
        try:
            if "url" in server:
                return await self._converse(server)
            async with open_process(server, self._root, self._keep_log) as process:
                return await _first_of(process.watch, lambda: self._converse(process))
        except OSError as error:
            problem = f"It cannot start: {error.strerror}: {error.filename or server['command']}."
            return f"{problem} Install it, or correct `command` and `cwd`."

    async def _converse(self, peer: McpServer | Process) -> str:
        """Connect, stay connected until that fails, and return a sentence on why it did."""
        # In a thread, since it takes half a second. A process starts up meanwhile.
        name = f"{__package__}.connection"
        await trio.to_thread.run_sync(importlib.import_module, name, abandon_on_cancel=True)
        from lurus_server.mcp import oauth
        from lurus_server.mcp.connection import connect, explain_failure, leaf

        self._awaited_until = trio.current_time() + BRIEF_SECONDS
        self._wake()
        store = oauth.TokenStore(self._home, self.secrets)
        cause = f"It was not ready within {START_SECONDS:g} s. Check that it serves MCP."
        with trio.move_on_after(START_SECONDS) as starting:
            try:
                async with connect(peer, self.name, store, self._can_answer) as connection:
                    self.listing = await connection.listing()
                    starting.deadline = math.inf
                    self._connection = connection
                    self._become("ready", "")
                    await connection.watch()
            except* Exception as failures:  # nothing that a server does may end the daemon
                cause = explain_failure(failures)
                if oauth.needs_login(leaf(failures)):
                    self.needs_login = True
                    cause += f" {oauth.login_advice(self.name)}"
        return cause

    async def _wait_until_lost(self, connection: McpConnection) -> None:
        while self._connection is connection:
            await self._changed.wait()

    def revive(self) -> None:
        """Start the server again if it has failed."""
        if self.state == "failed" and not self.ended:
            self.needs_login, self._awaited_until = False, math.inf
            self._become("starting", "")

    def _keep_log(self, output: bytes) -> None:
        self._log += output
        del self._log[:-_KEPT_LOG_BYTES]

    def _fail(self, cause: str) -> None:
        self._connection = None
        # Servers often load the project's `.env`, and print it when they fail.
        self.secrets.scan_folders(self._root)
        # Masked before it is cut, since half a secret would no longer be recognised.
        log = self.secrets.mask(self._log.decode(errors="replace")).strip()[-_SHOWN_LOG_CHARS:]
        cause = one_line(self.secrets.mask(cause), _SHOWN_LOG_CHARS)
        self._become("failed", f"{cause} Its last output:\n{log}" if log else cause)

    def _become(self, state: McpState, message: str) -> None:
        self.state, self.message = state, message
        self._wake()
        for listener in self._listeners:
            listener(self.name, state, message, self.needs_login)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


async def _first_of(*tasks: Callable[[], Awaitable[str]]) -> str:
    """Run the tasks side by side, and return the result of the first to end."""
    results = []

    async def run(task: Callable[[], Awaitable[str]]) -> None:
        results.append(await task())
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(run, task)
    return results[0]
