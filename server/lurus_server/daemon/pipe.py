"""The bytes of the connection. Either end may be a pipe, a socket, a terminal or a file."""

from __future__ import annotations

import os
import select
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from lurus_protocol.results import Output

BACKLOG_BYTES = 256 * 1024
_READ_BYTES = 256 * 1024


class Pipe:
    """A connection's two descriptors, which do not block while its `with` block lasts."""

    def __init__(self, stdin: int, stdout: int, encode: Callable[[Output], bytes]) -> None:
        self._encode = encode
        self._stdin, self._stdout = stdin, stdout
        self._was_blocking = {fd: os.get_blocking(fd) for fd in (stdin, stdout)}
        self._unsent = bytearray()
        self._broken = False
        self._writer = trio.lowlevel.ParkingLot()
        self._waiters = trio.lowlevel.ParkingLot()

    def __enter__(self) -> Pipe:
        for fd in self._was_blocking:
            os.set_blocking(fd, False)
        return self

    def __exit__(self, *exc_info: object) -> None:
        for fd, blocking in self._was_blocking.items():
            os.set_blocking(fd, blocking)

    def read_nowait(self) -> bytes | None:
        """Return what has come: None if nothing has yet, and no bytes at the end."""
        try:
            return os.read(self._stdin, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # a reset socket, or a terminal that was hung up
            return b""

    async def read(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while (data := self.read_nowait()) is None:
            await trio.lowlevel.wait_readable(self._stdin)
        return data

    def emit(self, event: Output) -> None:
        if not self._broken:  # encoding would keep large values for nobody
            self.write(self._encode(event))

    def write(self, line: bytes) -> None:
        if not self._broken:
            self._unsent += line
            self._writer.unpark()

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    @property
    def is_behind(self) -> bool:
        return len(self._unsent) > BACKLOG_BYTES

    async def drained(self, backlog: int = BACKLOG_BYTES) -> None:
        while len(self._unsent) > backlog:
            await self._waiters.park()

    async def write_until_closed(self) -> None:
        """Send all that is waiting in one call, which halves the cost of a fast stream."""
        try:
            while True:
                if not self._unsent:
                    await self._writer.park()
                try:
                    del self._unsent[: os.write(self._stdout, self._unsent)]
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(self._stdout)
                except OSError:
                    return
                self._waiters.unpark_all()
        finally:  # also when cancelled, or `drained` would wait for ever
            self._broken = True
            self._unsent.clear()
            self._waiters.unpark_all()

    def reader_is_gone(self) -> bool:
        poller = select.poll()
        poller.register(self._stdout, select.POLLOUT)
        return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0))
