"""A stdio server's process, as lines in and lines out."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.codec import LineSplitter
from lurus_server.process import children
from lurus_server.process.environment import child_environment

if TYPE_CHECKING:
    from lurus_protocol.common import McpServer

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_GRACE_SECONDS = 0.2


class Process:
    """A running stdio server: its messages come in `lines`, and ours go to `send`."""

    def __init__(self, child: children.Child, log: Callable[[bytes], None]) -> None:
        self.log = log  # takes what it prints besides messages
        self._child = child
        self._reading = trio.CancelScope()
        self._incoming, self.lines = trio.open_memory_channel[bytes](0)

    async def send(self, line: bytes) -> None:
        with contextlib.suppress(trio.BrokenResourceError):  # `watch` says what became of it
            await self._child.stdin.send_all(line)

    async def watch(self) -> str:
        """Carry its lines until it is of no more use, and say why that is."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_errors)
            nursery.start_soon(self._stop_reading_after_exit)
            overlong = await self._read()
            with trio.move_on_after(_GRACE_SECONDS):
                await self._incoming.send(b"")  # taken once its last answer has been handed on
            with trio.move_on_after(_GRACE_SECONDS):
                await self._child.wait()
            nursery.cancel_scope.cancel()
        self.log(children.receive_waiting(self._child.stderr))
        code = self._child.returncode
        if overlong:
            return f"It sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB."
        if code is None:
            return "It closed its standard output."
        return f"It was killed by signal {-code}." if code < 0 else f"It exited with code {code}."

    async def _read(self) -> bool:
        """Pass on its messages to their end. Return True if an overlong line ended them."""
        splitter = LineSplitter(MAX_MESSAGE_BYTES)
        with self._reading:
            while True:
                chunk = await self._child.stdout.receive_some()
                for line in splitter.feed(chunk):
                    if len(line) > MAX_MESSAGE_BYTES:
                        return True
                    if line.lstrip(b"\xef\xbb\xbf \t\r").startswith(b"{"):
                        await self._incoming.send(line)
                    else:
                        self.log(line + b"\n")
                if not chunk:
                    break
        return False

    async def _stop_reading_after_exit(self) -> None:
        # What it started may hold the pipe open.
        await self._child.wait()
        self._reading.relative_deadline = _GRACE_SECONDS

    async def _keep_errors(self) -> None:
        async for chunk in self._child.stderr:
            self.log(bytes(chunk))


@contextlib.asynccontextmanager
async def open_process(
    server: McpServer, root: Path, log: Callable[[bytes], None]
) -> AsyncIterator[Process]:
    env = child_environment("mcp") | server.get("env", {})
    env |= {"CLAUDE_PROJECT_DIR": str(root), "LURUS_PROJECT_DIR": str(root)}
    argv = [server["command"], *server.get("args", ())]
    cwd = root / server.get("cwd", "")
    async with children.spawn(argv, cwd=cwd, env=env, stdin=True) as child:
        try:
            yield Process(child, log)
        finally:
            # The protocol's way to stop a server is the end of its input; signals follow.
            child.stdin.close()
            with trio.move_on_after(_GRACE_SECONDS, shield=True):
                await child.wait()
