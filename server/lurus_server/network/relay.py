"""Carries bytes between a command and a server."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys

import trio

BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)
_CHUNK_BYTES = 1 << 20


async def relay(client: trio.SocketStream, server: trio.abc.Stream) -> None:
    """Carries both directions until each has ended, or one breaks."""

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
    """Copies `source` to its end. A bulk transfer between sockets stays in the kernel."""
    carried = 0
    while data := await source.receive_some(1 << 16):
        await sink.send_all(data)
        carried += len(data)
        bulk = sys.platform == "linux" and carried > _CHUNK_BYTES
        if bulk and isinstance(source, trio.SocketStream) and isinstance(sink, trio.SocketStream):
            await _splice(source.socket.fileno(), sink.socket.fileno())
            return


async def _splice(source: int, sink: int) -> None:
    if sys.platform != "linux":
        raise NotImplementedError
    out, into = os.pipe()
    try:
        with contextlib.suppress(OSError):  # a user's pipes have a quota
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _CHUNK_BYTES)
        while True:
            try:
                held = os.splice(source, into, _CHUNK_BYTES, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                await trio.lowlevel.wait_readable(source)
                continue
            if not held:
                return
            while held:
                try:
                    held -= os.splice(out, sink, held, flags=os.SPLICE_F_NONBLOCK)
                except BlockingIOError:
                    await trio.lowlevel.wait_writable(sink)
            await trio.lowlevel.checkpoint()
    finally:
        os.close(out)
        os.close(into)
