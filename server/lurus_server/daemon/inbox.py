"""The requests that have been read and not yet served, and the order in which they are.

Theory of operation
-------------------

A request whose `Order` is `AT_ONCE` is served as it is read. Every other line, even an invalid one,
waits in the inbox, so that answers come in the order of the requests.

The connection takes one request at a time and `start`s it. It takes the next when that one is
answered, or has called `step_aside` because it is about to wait for something slow:

    order        after step_aside()                   after step_aside(keep_order=False)
    IN_SESSION   requests of other sessions go on     all go on
    NO_SESSION   all still wait                       all go on

While a session's request runs, the session is *held*: its later requests are set aside as their
turn comes, and go back to the front when it is released. A request of no session stays in the way,
since any later one may depend on its login or its trust.

A prompt is pending from the moment that it is read, because `cancel` and `steer` may overtake it.
Its turn only hands it to its session, which has a queue of its own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.codec import LineSplitter
from lurus_protocol.errors import LurusError
from lurus_server.core.reporter import Reporter
from lurus_server.core.waiting import on_step_aside
from lurus_server.daemon.parser import Rejected, RequestParser
from lurus_server.daemon.pipe import Pipe
from lurus_server.session.pending import PendingPrompt

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, Json
    from lurus_server.core.client import Sink

Waiting = dict[str, Any] | PendingPrompt | Rejected

# Beyond either we stop reading, so that a client that floods us waits instead of filling memory.
MAX_WAITING_BYTES = 64 * 1024 * 1024
MAX_UNREAD_BYTES = 16 * 1024 * 1024
_BYTES_PER_REQUEST = 2048  # roughly what a waiting request costs beyond its text
_LINES_AT_ONCE = 256


class Inbox:
    """The queue of requests. It exists before the flags are read, to answer a failed start."""

    def __init__(self, pipe: Pipe, sink: Sink) -> None:
        """Read from `pipe`. The events of prompts go to `sink`."""
        self.pipe, self._sink = pipe, sink
        self._splitter = LineSplitter()
        self._parser = RequestParser()
        self._lines: deque[bytes] = deque()  # read, and not yet parsed
        self._ready: deque[tuple[Waiting, int]] = deque()
        self._held: dict[str, list[tuple[Waiting, int]]] = {}  # by session
        self._bytes = 0
        self._ended = False
        self._changed = trio.lowlevel.ParkingLot()

    async def read(self, serve_at_once: Callable[[Json | Rejected], bool]) -> None:
        """Read stdin to its end, and queue each request for which `serve_at_once` returns False."""
        while True:
            data = await self.pipe.read()
            self._lines += self._splitter.feed(data)
            while self._lines:
                for _ in range(min(len(self._lines), _LINES_AT_ONCE)):
                    line = self._lines.popleft()
                    if not serve_at_once(request := self._parser.parse(line)):
                        self._put(request, len(line))
                await self.pipe.drained(MAX_UNREAD_BYTES)
                while self._bytes > MAX_WAITING_BYTES:
                    await self._changed.park()
                if self._lines:
                    await trio.lowlevel.checkpoint()
            if not data:
                break
        self._ended = True
        self._changed.unpark_all()

    async def take(self, session_of: Callable[[Waiting], str | None]) -> Waiting | None:
        """Wait for the next request. Return None once there will be no more."""
        while self._ready or self._held or not self._ended:
            if not self._ready:
                await self._changed.park()
                continue
            item, size = entry = self._ready.popleft()
            if self._held and (session := session_of(item)) in self._held:
                self._held[session].append(entry)
                continue
            self._bytes -= size
            self._changed.unpark_all()
            return item
        return None

    async def start(
        self, nursery: trio.Nursery, session: str | None, work: Callable[[], Awaitable[None]]
    ) -> None:
        """Run `work` in a task of its own, and return once the next request may be taken."""
        out_of_the_way = trio.Event()
        if session is not None:
            self._held[session] = []

        def step_aside(keep_order: bool) -> None:
            nonlocal session
            if session is not None or not keep_order:
                out_of_the_way.set()
            if session is not None and not keep_order:
                self._ready.extendleft(reversed(self._held.pop(session)))
                session = None
                self._changed.unpark_all()

        async def run() -> None:
            on_step_aside.set(step_aside)
            await work()
            step_aside(False)

        nursery.start_soon(run)
        await out_of_the_way.wait()

    @property
    def has_backlog(self) -> bool:
        return bool(self._ready)

    def prompts(self) -> list[PendingPrompt]:
        return [item for item in self._waiting() if isinstance(item, PendingPrompt)]

    def refuse(self, rejected: Rejected) -> None:
        reporter = Reporter(self.pipe, {"id": rejected.id, "sessionId": None})
        failure = rejected.failure
        error = LurusError(failure["code"], failure["message"], retryable=failure["retryable"])
        if rejected.type == "prompt" and rejected.id:
            reporter.refused(error)
        else:
            reporter.emit(error.event(reporter.address))

    def refuse_all(self, failed_start: LurusError | None, cause: Canceller) -> None:
        """Answer what was never served, with what the client wrote before it could know."""
        for line in (*self._lines, *self._splitter.feed(self.pipe.read_nowait() or b" ")):
            self._put(self._parser.parse(line), 0)
        exiting = LurusError("shutting_down", "The daemon is exiting. Start a new one.")
        for item in self._waiting():
            if isinstance(item, PendingPrompt):
                item.refuse(failed_start or cause)
            elif isinstance(item, Rejected):
                self.refuse(item)
            elif "id" in item:
                self.refuse(Rejected((failed_start or exiting).failure(), item["type"], item["id"]))

    def _put(self, request: Any, size: int) -> None:
        item: Waiting = request
        if isinstance(request, Rejected):
            size = len(request.failure["message"])  # the line itself is not kept
        elif request["type"] == "prompt":
            reporter = Reporter(self._sink, {"id": request["id"], "sessionId": None})
            item = PendingPrompt(request, reporter)
        self._ready.append((item, size + _BYTES_PER_REQUEST))
        self._bytes += size + _BYTES_PER_REQUEST
        self._changed.unpark_all()

    def _waiting(self) -> Iterator[Waiting]:
        return (item for entries in (*self._held.values(), self._ready) for item, _ in entries)
