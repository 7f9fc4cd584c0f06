"""A connection under trio or asyncio. Any number of tasks may share it.

    async with Connection(Daemon(["--no-session"])) as connection:
        started = await connection.request({"type": "session_start"})
        prompt = {"type": "prompt", "sessionId": started["sessionId"], "text": "Hello"}
        async for event in connection.stream(prompt):
            if event["type"] == "approval_request":
                connection.send(connection.core.unattended(event))

There is no background task: whichever task is waiting reads the pipe for all. So a client that
stops reading slows the daemon down, and exceptions leave `async with` as they are, in no group.
To follow everything in one ordered loop, use only `send` and `events`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread

from lurus.client.core import Core, Request, error_of, response_to
from lurus.client.process import STOP_SECONDS, Daemon
from lurus_protocol import codec
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.results import Output


class PageReader:
    """The reading of paged results, for a class that supplies `request`."""

    async def request(self, request: Request) -> Any:
        raise NotImplementedError

    async def paged(self, request: Request, field: str) -> list[Any]:
        """Return the items under `field` on every page of the result."""
        items: list[Any] = []
        while True:
            page = await self.request(request)
            items += page[field]
            if page["nextCursor"] is None:
                return items
            request = {**request, "cursor": page["nextCursor"]}

    async def value(self, handle: str) -> Any:
        """Read the value behind a handle, such as an approval's `before` and `after`."""
        pages, offset = [], 0
        while offset is not None:
            page = await self.request({"type": "value_read", "handle": handle, "offset": offset})
            pages.append(page["text"])
            offset = page["nextOffset"]
        return codec.loads("".join(pages))


class Connection(PageReader):
    """A connection that owns `daemon`. Leaving `async with` ends it, at once if it is busy."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.core = Core()
        self._has_reader = False  # some task has the pipes
        self._sleepers: dict[anyio.Event, Callable[[], object]] = {}  # the others' conditions
        self._waiting: anyio.CancelScope | None = None

    async def __aenter__(self) -> Connection:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def send(self, request: Request) -> str | None:
        """Send without waiting, as `Core.send` does. What follows comes from `events`."""
        id_ = self.core.send(request)
        self.flush()
        return id_

    def answer(self, question: Question, fields: Mapping[str, object]) -> None:
        """Send the response to a question, unless it has closed."""
        if self.core.questions.is_open(question):
            self.send(response_to(question, fields))

    def events(self) -> AsyncIterator[Output]:
        """Iterate over the messages that no `stream` or `request` claims, until the daemon ends.

        They are kept until read, so a long-lived client reads them or clears `core.unclaimed`.
        """
        return _Messages(self, self.core.unclaimed, lambda: self.core.ended is not None)

    def stream(self, request: Request) -> AsyncIterator[Output]:
        """Send a request now, and iterate over its messages up to `done`, `result` or `error`."""
        exchange = self.core.open(request)
        self.flush()
        return _Messages(self, exchange.messages, lambda: exchange.finished)

    async def request(
        self, request: Request, on_event: Callable[[Output], Awaitable[None]] | None = None
    ) -> Any:
        """Send any request but a prompt, and return its `result`. Raises LurusError.

        `on_event` gets the events on the way and must answer approvals. Without it, they are
        answered as unattended and the events are left for `events`.
        """
        async for message in self.stream(request):
            if message["type"] == "result":
                return message
            if message["type"] == "error":
                raise error_of(message)
            await (on_event or self._unattended)(message)
        raise TypeError("A prompt has no result. Use `stream`.")

    def flush(self) -> None:
        """Send what `Core.open` has prepared, as far as the pipe takes it now."""
        self.daemon.write(self.core.outgoing)
        if self.core.outgoing and self._waiting:
            self._waiting.cancel()  # it starts again, and then waits for room to write as well

    async def until(self, condition: Callable[[], object]) -> None:
        """Read and write until `condition` holds, which only what is read may bring about."""
        try:
            while not condition():
                await (self._sleep_until(condition) if self._has_reader else self._read_for_all())
        finally:
            if self._sleepers and not self._has_reader:
                next(iter(self._sleepers)).set()  # it reads in our place, or passes that on

    async def aclose(self) -> None:
        closed = LurusError("shutting_down", "The connection is closed. Open a new one.")
        self.core.cause = self.core.cause or closed
        try:
            if not (self.core.busy or self.core.ended):
                await self.until(lambda: not self.core.outgoing)
                self.daemon.end_input()
                await self.until(lambda: self.daemon.is_gone)
        finally:
            with anyio.CancelScope(shield=True):
                for force in (False, True):
                    if not self.daemon.is_gone:
                        self.daemon.stop(force=force)
                        with anyio.move_on_after(STOP_SECONDS):
                            await self.until(lambda: self.daemon.is_gone)
                await anyio.to_thread.run_sync(self.daemon.reap)

    async def _unattended(self, event: Output) -> None:
        if event["type"] == "approval_request":
            self.send(self.core.unattended(event))
        self.core.unclaimed.append(event)
        self._wake_served()

    async def _sleep_until(self, condition: Callable[[], object]) -> None:
        self._sleepers[woken := anyio.Event()] = condition
        try:
            await woken.wait()
        finally:
            del self._sleepers[woken]

    async def _read_for_all(self) -> None:
        """Transfer once, and wake only the tasks that this has served."""
        self._has_reader = True
        try:
            await self._transfer()
        finally:
            self._has_reader, self._waiting = False, None
            self._wake_served()

    def _wake_served(self) -> None:
        for woken, condition in self._sleepers.items():
            if condition():
                woken.set()

    async def _transfer(self) -> None:
        # Both directions at once, or a large prompt and a large answer could wait for each other.
        if self.core.outgoing:
            async with anyio.create_task_group() as group:
                self._waiting = group.cancel_scope
                group.start_soon(self._wake_on, anyio.wait_writable, self.daemon.stdin)
                group.start_soon(self._wake_on, anyio.wait_readable, self.daemon.stdout)
        else:
            with anyio.CancelScope() as self._waiting:
                await anyio.wait_readable(self.daemon.stdout)
        if (data := self.daemon.read()) is not None:
            self.core.receive(data)
        self.daemon.write(self.core.outgoing)

    async def _wake_on(self, wait: Callable[[int], Awaitable[None]], pipe: int) -> None:
        await wait(pipe)
        if self._waiting:
            self._waiting.cancel()


class _Messages:
    """An iterator over a queue of messages. Unlike a generator, it survives a cancelled loop."""

    def __init__(
        self, connection: Connection, messages: deque[Output], finished: Callable[[], bool]
    ) -> None:
        self._connection = connection
        self._messages = messages
        self._finished = finished

    def __aiter__(self) -> _Messages:
        return self

    async def __anext__(self) -> Output:
        await self._connection.until(lambda: self._messages or self._finished())
        if not self._messages:
            raise StopAsyncIteration
        return self._messages.popleft()
