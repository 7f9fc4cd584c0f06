"""How a front reaches a keeper, and what they say before the protocol begins.

The front sends the keeper's token, and right after it a line with its choice of a `sandbox` and the
`defaults` that its flags give to sessions. The keeper answers with one line, a `welcome` or an
`error`. A new keeper's first connection is its stdin, and has no token. Keepers outlive upgrades,
so this exchange may only gain fields.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

from lurus_protocol import codec
from lurus_server.daemon.pipe import Pipe

_PATH_BYTES = 100  # the shortest limit among systems is 103


def pipe_of(connection: socket.socket) -> Pipe:
    connection.setblocking(False)
    return Pipe(connection.fileno(), connection.fileno(), codec.encode)


def listen_at(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _short_form(path) as address:
        listener.bind(address)
    listener.listen()
    listener.setblocking(False)
    return listener


def connect_to(path: str) -> socket.socket:
    """Connect without waiting. Raise BlockingIOError if the keeper takes no more connections."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with _short_form(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


async def read_message(pipe: Pipe, start: bytes = b"") -> Any:
    """Read the one line that the peer sends before it waits. Return None if none comes."""
    data = bytearray(start)
    while not data.endswith(b"\n"):
        if not (more := await pipe.read()):
            return None
        data += more
    return codec.loads(bytes(data))


@contextlib.contextmanager
def _short_form(path: str) -> Iterator[str]:
    """Yield a name for the socket that fits in an address, as Linux can give one for any folder."""
    if len(os.fsencode(path)) <= _PATH_BYTES or sys.platform != "linux":
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
