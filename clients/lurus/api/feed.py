"""The events that wait for one reader."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio

if TYPE_CHECKING:
    from lurus_protocol.results import Output

is_in_on_event = contextvars.ContextVar("is_in_on_event", default=False)


@dataclass(frozen=True, slots=True)
class Arrival:
    """A message on its way to the user's code."""

    message: Output
    caller: Feed | None = None
    """The feed of the request of ours that caused it."""
    told: anyio.Event | None = None
    """Set once `on_event` has had it, which comes before all else."""

    async def wait_until_told(self) -> None:
        # What `on_event` itself awaits cannot wait for it in turn.
        if self.told and not self.told.is_set() and not is_in_on_event.get():
            await self.told.wait()


class Feed:
    """An iterator over messages as they arrive. Unlike a generator, it survives a cancelled loop.

    It is open until `end`, after which its reader still gets what is unread, or until `fail`.
    It needs no limit, since the daemon limits what each turn and each command may send.
    """

    def __init__(self) -> None:
        self.context = contextvars.copy_context()
        """The reader's, in which the callbacks run that its request causes."""
        self.is_read = True
        """False once the reader has gone."""
        self.has_failed = False
        self._is_open = True
        self._unread: deque[tuple[Arrival, Callable[[], object] | None]] = deque()
        self._failure: BaseException | None = None
        self._changed = anyio.Event()

    def put(self, arrival: Arrival, on_read: Callable[[], object] | None = None) -> None:
        """Add a message. `on_read` is called once the reader has it, or will never get it."""
        if self._is_open:
            self._unread.append((arrival, on_read))
            self._changed.set()
        elif on_read:
            on_read()

    def put_first(self, messages: Sequence[Output]) -> None:
        if not self.has_failed:
            self._unread.extendleft((Arrival(each), None) for each in reversed(messages))

    def end(self, failure: BaseException | None = None) -> None:
        if self._is_open:
            self._is_open, self._failure = False, failure
            self._changed.set()

    def fail(self, failure: BaseException) -> None:
        """Have the reader's next step raise, even if the feed has ended. The first one counts."""
        if not self.has_failed:
            self._discard()
            self.has_failed, self._failure = True, failure

    def close(self) -> None:
        self._discard()
        self.is_read = False

    def raise_failure(self) -> None:
        """Raise the failure, if there is one that has not been raised."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __aiter__(self) -> Feed:
        return self

    async def __anext__(self) -> Any:
        while self._unread or self._is_open:
            if self._unread:
                first, _ = self._unread[0]
                await first.wait_until_told()
                if self._unread and self._unread[0][0] is first:  # or it went meanwhile
                    return self._take()
            else:
                if self._changed.is_set():
                    self._changed = anyio.Event()
                await self._changed.wait()
        self.raise_failure()
        raise StopAsyncIteration

    def _take(self) -> Output:
        arrival, on_read = self._unread.popleft()
        if on_read:
            on_read()
        return arrival.message

    def _discard(self) -> None:
        self.end()
        while self._unread:
            self._take()
