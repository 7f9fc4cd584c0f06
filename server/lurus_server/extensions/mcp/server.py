"""One server's life: started, shared, started again after a crash, and ended."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING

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
    from lurus_server.core.conversation import Json
    from lurus_server.extensions.mcp.connection import McpConnection
    from lurus_server.secrets.masking import Secrets

    Listener = Callable[[McpState, str], None]

START_SECONDS = 30.0
CALL_SECONDS = 600.0
_KEPT_LOG_BYTES = 64 * 1024
_SHOWN_LOG_CHARS = 2000
MAY_HAVE_RUN = "The call may have taken effect: check before you repeat it."


class ServerFailure(Exception):
    """The connection is of no more use."""


class NotDelivered(ServerFailure):
    """The server certainly did not run the call."""


class Server:
    def __init__(self, config: Json, root: Path, secrets: Secrets) -> None:
        self.state: McpState = "starting"
        self.message = ""
        self.listing: list[Json] | None = None  # its tools, as the protocol spells them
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
        self._revive()
        self._listeners.append(listener)
        listener(self.state, self.message)

    def leave(self, listener: Listener) -> None:
        self._listeners.remove(listener)
        if not self._listeners:
            self._life.cancel()

    async def wait_for_start(self) -> None:
        while self.state == "starting":
            await self._changed.wait()

    async def call(self, tool: str, arguments: Json) -> Json:
        """The result as the protocol spells it. Only a call that was turned away is resent."""
        for _ in range(2):
            self._revive()
            await self.wait_for_start()
            if not (connection := self._connection):
                break
            with trio.move_on_after(CALL_SECONDS):
                try:
                    return await connection.call(tool, arguments)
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
        from lurus_server.extensions.mcp.connection import connect, explain_failure

        cause = f"It was not ready within {START_SECONDS:g} s. Check that it serves MCP."
        with trio.move_on_after(START_SECONDS) as starting:
            try:
                async with connect(peer) as connection:
                    self.listing = await connection.list_tools()
                    starting.deadline = math.inf
                    self._connection = connection
                    self._become("ready", "")
                    cause = await connection.lost()
            except* Exception as failures:  # nothing that a server does may end the daemon
                cause = explain_failure(failures)
        return cause

    async def _lost(self, connection: McpConnection) -> None:
        while self._connection is connection:
            await self._changed.wait()

    def _revive(self) -> None:
        if self.state == "failed" and not self.ended:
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
        self._changed.set()
        self._changed = trio.Event()
        for listener in self._listeners:
            listener(state, message)


async def _first_of(*tasks: Callable[[], Awaitable[str]]) -> str:
    results = []

    async def run(task: Callable[[], Awaitable[str]]) -> None:
        results.append(await task())
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(run, task)
    return results[0]
