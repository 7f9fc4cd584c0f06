"""One server's life: started, shared, started again after a crash, and ended."""

from __future__ import annotations

import contextlib
import importlib
import math
import shlex
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import one_line
from lurus_server.extensions.mcp.config import describe, is_disabled, resolve
from lurus_server.extensions.mcp.process import Process, open_process
from lurus_server.extensions.scripts import Scripts

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from pathlib import Path

    from lurus_protocol.common import McpServer, McpState
    from lurus_server.config.home import Home
    from lurus_server.core.conversation import Json
    from lurus_server.extensions.mcp.connection import McpConnection
    from lurus_server.extensions.mcp.elicitation import Ask
    from lurus_server.secrets.masking import Secrets

    # Takes a name, a state, a message, and whether a login would help.
    Listener = Callable[[str, McpState, str, bool], None]

T = TypeVar("T")

BRIEF_SECONDS = 5.0  # how long a start or a changed list may hold up a model request
START_SECONDS = 60.0
CALL_SECONDS = 600.0
_KEPT_LOG_BYTES = 64 * 1024
_SHOWN_LOG_CHARS = 2000
MAY_HAVE_RUN = "The call may have taken effect: check before you repeat it."


class ServerFailure(Exception):
    """The connection is of no more use."""


class NotDelivered(ServerFailure):
    """The server certainly did not run the call."""


class Listing(NamedTuple):
    """What a server offers, as the protocol spells it."""

    tools: list[Json]
    prompts: list[Json]
    instructions: str
    has_resources: bool


class Caller:
    """Holds one request's deadline, and the way to its user."""

    def __init__(self, ask: Ask | None) -> None:
        self.deadline = trio.move_on_after(CALL_SECONDS)
        self.asked = False
        self._ask = ask
        self._question = trio.CancelScope()
        self._turn = trio.Lock()

    async def ask(self, question: str, options: list[str]) -> str | None:
        """Ask the user, whose time does not count against the server."""
        async with self._turn:
            if self._ask:
                self.asked, self.deadline.deadline = True, math.inf
                try:
                    with trio.CancelScope() as self._question:
                        return await self._ask(question, options)
                finally:
                    self.deadline.deadline = trio.current_time() + CALL_SECONDS
        return None

    def leave(self) -> None:
        """Withdraw the question of a request that has ended."""
        self._ask = None
        self._question.cancel()


class Server:
    def __init__(
        self, name: str, config: Json, root: Path, secrets: Secrets, home: Home, can_answer: bool
    ) -> None:
        self.name = name
        self.state: McpState = "starting"
        self.message = ""
        self.needs_login = False
        self.listing: Listing | None = None
        self._home, self._can_answer = home, can_answer
        self._awaited_until = math.inf
        self.secrets = secrets
        self._config = config
        self._root = root
        self._listeners: list[Listener] = []
        self._changed = trio.Event()
        self._life = trio.CancelScope()
        self._connection: McpConnection | None = None
        self._log = bytearray()
        self._scripts: Scripts | None = None
        if is_disabled(config):
            self._become("skipped", "It is disabled in its entry.")

    @property
    def ended(self) -> bool:
        return self._life.cancel_called

    def join(self, listener: Listener) -> None:
        """A new session gives a failed server another chance."""
        cwd = self._root / str(self._config.get("cwd") or "")
        self._scripts = Scripts(describe(self._config), cwd, [self._root])
        self.revive()
        self._listeners.append(listener)
        listener(self.name, self.state, self.message, self.needs_login)

    def leave(self, listener: Listener) -> None:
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
        return bool(self._connection and self._connection.stale)

    async def refresh(self) -> None:
        """Fetch the lists again. If that fails, the old ones stand."""
        if not (connection := self._connection):
            return
        connection.stale = False
        with trio.move_on_after(BRIEF_SECONDS) as brief:
            try:
                with contextlib.suppress(Exception):
                    self.listing = await connection.listing()
            except trio.Cancelled:
                connection.stale |= not brief.cancel_called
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
                    await self._lost(connection)
                    continue
                except ServerFailure:
                    await self._lost(connection)
                    problem = "The server failed during the call, and restarts at the next one."
                    raise ToolError(f"{problem} {MAY_HAVE_RUN}\n{self.message}") from None
            raise ToolError(f"No answer came within {CALL_SECONDS:g} s. {MAY_HAVE_RUN}")
        raise ToolError(f"The server is not running, so the call was not made.\n{self.message}")

    async def serve(self) -> None:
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
        """From a start to the next failure, for which it returns a sentence."""
        self._log.clear()
        if self._scripts and (script := self._scripts.changed()):
            problem = f"{script} has changed, and would run outside the sandbox."
            return f"{problem} Review it, then open a new session."
        try:
            server = resolve(self._config, self._root, self.secrets)
        except ValueError as error:
            return str(error)
        try:
            if "url" in server:
                return await self._converse(server)
            async with open_process(server, self._root, self._keep) as process:
                return await _first_of(process.watch, lambda: self._converse(process))
        except OSError as error:
            problem = f"It cannot start: {error.strerror}: {error.filename or server['command']}."
            return f"{problem} Install it, or correct `command` and `cwd`."

    async def _converse(self, peer: McpServer | Process) -> str:
        # A process starts up meanwhile.
        name = f"{__package__}.connection"
        await trio.to_thread.run_sync(importlib.import_module, name, abandon_on_cancel=True)
        from lurus_server.extensions.mcp import oauth
        from lurus_server.extensions.mcp.connection import McpConnection, explain_failure, leaf

        self._awaited_until = trio.current_time() + BRIEF_SECONDS
        self._wake()
        connection = McpConnection(peer, self.name, can_answer=self._can_answer)
        cause = f"It was not ready within {START_SECONDS:g} s. Check that it serves MCP."
        with trio.move_on_after(START_SECONDS) as starting:
            try:
                async with connection.opened(oauth.TokenStore(self._home, self.secrets)):
                    self.listing = await connection.listing()
                    starting.deadline = math.inf
                    self._connection = connection
                    self._become("ready", "")
                    await connection.watch()
            except* Exception as failures:  # nothing that a server does may end the daemon
                cause = explain_failure(failures)
                if oauth.needs_login(leaf(failures)):
                    self.needs_login = True
                    cause += f" Run `lurus mcp login {shlex.quote(self.name)}`."
        return cause

    async def _lost(self, connection: McpConnection) -> None:
        while self._connection is connection:
            await self._changed.wait()

    def revive(self) -> None:
        if self.state == "failed" and not self.ended:
            self.needs_login, self._awaited_until = False, math.inf
            self._become("starting", "")

    def _keep(self, output: bytes) -> None:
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
    results = []

    async def run(task: Callable[[], Awaitable[str]]) -> None:
        results.append(await task())
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(run, task)
    return results[0]
