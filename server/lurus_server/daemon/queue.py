"""The requests that wait to be served, and their order."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Generic, TypeVar

import trio

from lurus_server.core.waiting import on_step_aside

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator

MAX_WAITING_BYTES = 64 * 1024 * 1024
_BYTES_PER_REQUEST = 2048  # roughly what a waiting request costs beyond its text

Item = TypeVar("Item")


class RequestQueue(Generic[Item]):
    """Hands out requests in order, passing over a session whose request has stepped aside."""

    def __init__(self) -> None:
        self._ready: deque[tuple[Item, int]] = deque()
        self._held: dict[str, list[tuple[Item, int]]] = {}  # by session
        self._bytes = 0
        self._ended = False
        self._changed = trio.lowlevel.ParkingLot()

    def __iter__(self) -> Iterator[Item]:
        return (item for entries in (*self._held.values(), self._ready) for item, _ in entries)

    def __bool__(self) -> bool:
        return bool(self._ready)

    def put(self, item: Item, size: int) -> None:
        self._ready.append((item, size + _BYTES_PER_REQUEST))
        self._bytes += size + _BYTES_PER_REQUEST
        self._changed.unpark_all()

    def end(self) -> None:
        self._ended = True
        self._changed.unpark_all()

    async def wait_for_room(self) -> None:
        while self._bytes > MAX_WAITING_BYTES:
            await self._changed.park()

    async def take(self, session_of: Callable[[Item], str | None]) -> Item | None:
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
        """Run `work` in a task of its own, and return once it has ended or stepped aside.

        Work that concerns no session stays in the way while order matters, since any later
        request may depend on a login or on trust.
        """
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
