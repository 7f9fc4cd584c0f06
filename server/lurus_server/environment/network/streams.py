"""Reads a command's connections, and carries bytes between them and servers."""

from __future__ import annotations

import trio

BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
MAX_HEAD_BYTES = 64 << 10
_CHUNK_BYTES = 1 << 20


class Reader:
    """A stream that is read up to a mark, with what came after that."""

    def __init__(self, stream: trio.abc.ReceiveStream) -> None:
        self._stream = stream
        self.rest = b""

    async def until(self, mark: bytes) -> bytes:
        data, start = bytearray(self.rest), 0
        while (end := data.find(mark, start)) < 0:
            if len(data) > MAX_HEAD_BYTES:
                raise ValueError(f"it is over {MAX_HEAD_BYTES >> 10} KiB long")
            start = max(0, len(data) - len(mark))
            data += await self._more()
        self.rest = bytes(data[end + len(mark) :])
        return bytes(data[:end])

    async def copy(self, count: int, sink: trio.abc.SendStream) -> None:
        while count:
            data = self.rest or await self._more()
            await sink.send_all(data[:count])
            self.rest, count = data[count:], max(0, count - len(data))

    async def _more(self) -> bytes:
        if not (data := await self._stream.receive_some()):
            raise trio.BrokenResourceError("the connection was closed")
        return bytes(data)


async def relay(client: trio.SocketStream, server: trio.abc.Stream) -> None:
    """Carry both directions until each has ended, or one breaks."""

    async def direction(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
        try:
            await carry(source, sink)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                await sink.send_eof()
        except BROKEN:
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(direction, client, server)
        await direction(server, client)


async def carry(source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
    """Copy `source` to its end."""
    while data := await source.receive_some(_CHUNK_BYTES):
        await sink.send_all(data)


async def drain(client: trio.SocketStream) -> None:
    """Read what is left, since closing on unread input would reset, and lose our answer."""
    with trio.move_on_after(1):
        async for _ in client:
            pass
