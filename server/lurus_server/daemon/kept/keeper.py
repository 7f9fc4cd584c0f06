"""The life of a keeper, from its first client to the end of its session.

Theory of operation
-------------------

The front that started it is its first connection, and opens the session. If that fails, or the
front goes first, the keeper exits. Otherwise it lets go of that front's stderr, and takes
connections until one of these happens:

    cause                                   open work       `cancelledBy`
    a client closes or deletes the session  is cancelled    client
    it is left alone for too long           is cancelled    shutdown
    a stop signal                           is cancelled    signal

Then it takes no more requests, answers those that it has, and tells the attached clients.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trio

from lurus_protocol import VERSION, codec
from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.files import storing
from lurus_server.core.validation import validator
from lurus_server.daemon.flags import parse_flags
from lurus_server.daemon.kept.audience import Audience
from lurus_server.daemon.kept.connection import KeeperConnection
from lurus_server.daemon.kept.questions import AttachedClients
from lurus_server.daemon.kept.sockets import listen_at, pipe_of, read_message
from lurus_server.daemon.kept.solitude import Solitude
from lurus_server.daemon.lifetime import Lifetime
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.daemon.pipe import Pipe
from lurus_server.daemon.second_stage import import_all
from lurus_server.daemon.services import Services
from lurus_server.process.orphans import is_in_a_command
from lurus_server.session.session import Session
from lurus_server.storage.activity import LOG_SUFFIX, ActivityBoard, KeeperAddress
from lurus_server.storage.leftovers import held_folder
from lurus_server.storage.store import Store

MAX_CONNECTIONS = 64
_GREETING_SECONDS = 5
_FLUSH_SECONDS = 60  # a client that does not read must not keep the process


class KeeperLifetime(Lifetime):
    """A keeper's root task."""

    def __init__(self, first: int) -> None:
        """`first` is the descriptor of the connection to the front that started it."""
        super().__init__()
        self._first = socket.socket(fileno=first)

    async def _serve(self, arguments: list[str], nursery: trio.Nursery) -> None:
        pipe = pipe_of(self._first)
        nursery.start_soon(pipe.write_until_closed)
        if not (hello := await read_message(pipe)):
            return
        with contextlib.ExitStack() as held:
            try:
                listener, address = held.enter_context(_listening())
                keeper = _Keeper(arguments, hello, address, nursery, self)
            except Exception as error:
                pipe.emit(to_lurus_error(error).event({"id": None, "sessionId": None}))
                await _flush(pipe)
                return
            await keeper.serve(self._first, pipe, hello, listener)


@contextlib.contextmanager
def _listening() -> Iterator[tuple[socket.socket, KeeperAddress]]:
    """Listen in lurus's own state, where no command can put a socket of its own in our place."""
    home = Home()
    scratch = Store(home.sessions, home.transient).scratch
    with contextlib.ExitStack() as held:
        with storing(scratch):
            path = str(held.enter_context(held_folder(scratch)) / "keeper")
            listener = held.enter_context(listen_at(path))
        tag, token = f"@{os.urandom(6).hex()}", os.urandom(32).hex()
        yield listener, {"pid": os.getpid(), "socket": path, "tag": tag, "token": token}


class _Keeper:
    """One kept session, and the connections to it."""

    def __init__(
        self,
        arguments: list[str],
        hello: Any,
        address: KeeperAddress,
        nursery: trio.Nursery,
        lifetime: Lifetime,
    ) -> None:
        flags = parse_flags(arguments)
        self._address, self._lifetime = address, lifetime
        self._board = ActivityBoard(address)
        self._audience = Audience(self._board.changed)
        self._clients = AttachedClients(
            self._audience, OverflowStore(address["tag"]), self._board, flags.approval_timeout
        )
        self._daemon = Services(
            flags, hello["defaults"], None, self._clients, nursery, None, lifetime.shut_down
        )
        self._decided = trio.Event()
        self._connections: set[socket.socket] = set()
        self._closing = trio.Event()

    async def serve(
        self, first: socket.socket, pipe: Pipe, hello: Any, listener: socket.socket
    ) -> None:
        registry = self._daemon.registry
        with contextlib.ExitStack() as held:
            async with trio.open_nursery() as connections:
                connections.start_soon(self._converse, first, pipe, hello)
                with self._lifetime.serving:
                    await self._decided.wait()
                    if session := registry.find({}):
                        held.enter_context(_logging_beside(session.journal.path))
                        await self._keep(session, listener, connections)
                listener.close()
                if not self._decided.is_set():
                    connections.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await registry.close_all(self._lifetime.cause)
                self._closing.set()
                for connection in self._connections:
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RD)

    async def _keep(
        self, session: Session, listener: socket.socket, connections: trio.Nursery
    ) -> None:
        """Take connections until the session has closed, or has been alone for too long."""

        async def expire() -> None:
            await Solitude(session, self._board, self._audience, self._clients).until_expired()
            session.cancel("shutdown")
            session.close_when_idle()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, _load_ahead)
            nursery.start_soon(expire)
            nursery.start_soon(self._accept, listener, connections)
            await session.closed.wait()
            nursery.cancel_scope.cancel()

    async def _accept(self, listener: socket.socket, connections: trio.Nursery) -> None:
        while True:
            await trio.lowlevel.wait_readable(listener)
            try:
                connections.start_soon(self._admit, listener.accept()[0])
            except OSError:  # as when no descriptor is left
                await trio.sleep(0.1)

    async def _admit(self, connection: socket.socket) -> None:
        pipe, hello = pipe_of(connection), None
        with connection:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pipe.write_until_closed)
                with trio.move_on_after(_GREETING_SECONDS), contextlib.suppress(ValueError):
                    hello = await self._read_greeting(pipe)
                if hello and (refusal := self._refusal(connection)):
                    pipe.emit(refusal.event({"id": None, "sessionId": None}))
                    await _flush(pipe)
                elif hello and not self._closing.is_set():
                    await self._converse(connection, pipe, hello)
                nursery.cancel_scope.cancel()

    async def _read_greeting(self, pipe: Pipe) -> Any:
        """Return the greeting's message, or None if the token is wrong."""
        token, data = self._address["token"].encode(), b""
        while len(data) < len(token) and (more := await pipe.read()):
            data += more
        if not hmac.compare_digest(data[: len(token)], token):
            return None
        return await read_message(pipe, data[len(token) :])

    def _refusal(self, connection: socket.socket) -> LurusError | None:
        if sys.platform == "linux":  # the token is enough, unless commands run with no sandbox
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            pid, user, _ = struct.unpack("iII", credentials)
            if user != os.geteuid() or is_in_a_command(pid):
                problem = "A kept session lets in no other user, and no command that lurus runs."
                return LurusError("session_locked", f"{problem} Use a terminal of your own.")
        if len(self._connections) >= MAX_CONNECTIONS:
            problem = (
                f"The kept session has {MAX_CONNECTIONS} connections. End some of its clients."
            )
            return LurusError("busy", problem, retryable=True)
        return None

    async def _converse(self, connection: socket.socket, pipe: Pipe, hello: Any) -> None:
        pipe.write(
            codec.encode({"type": "welcome", "version": VERSION, "tag": self._address["tag"]})
        )
        self._connections.add(connection)
        served = KeeperConnection(
            self._daemon, pipe, hello, self._audience, self._clients, self._decided
        )
        reason, message = "closed", "The session was closed."
        try:
            await served.serve()
        except Exception as error:  # one connection's failure must not end the session
            reason, message = "died", to_lurus_error(error).message
        finally:
            self._connections.remove(connection)
        for client in [each for each in self._audience.clients if each.pipe is pipe]:
            self._audience.dismiss(client, reason, message)
        await _flush(pipe)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _load_ahead() -> None:
    """Load what requests and tools will need, since an upgrade may replace it on the disk."""
    import_all()
    validator("record")


async def _flush(pipe: Pipe) -> None:
    with trio.move_on_after(_FLUSH_SECONDS):
        await pipe.drained(0)


@contextlib.contextmanager
def _logging_beside(journal: Path) -> Iterator[None]:
    """Write stderr to a file, since a shell or ssh would wait for us to close the client's."""
    path = journal.with_suffix(LOG_SUFFIX)
    try:
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:
        log = os.open(os.devnull, os.O_WRONLY)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    yield
    with contextlib.suppress(OSError):
        if not path.stat().st_size:
            path.unlink()
