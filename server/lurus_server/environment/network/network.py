"""Leads a session's commands to the proxy, and to the stand-ins that lend credentials."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address

import trio

from lurus_server.core.errors import log
from lurus_server.environment.base import BaseEnvironment
from lurus_server.environment.network import proxy
from lurus_server.environment.network.access import DNS_PORT, HostAccess, relay_ports
from lurus_server.environment.network.credentials import Lending
from lurus_server.environment.network.netrc_file import NetrcLoans
from lurus_server.environment.network.streams import BROKEN
from lurus_server.environment.network.variables import lead_to_proxy, lead_to_stand_ins
from lurus_server.sandbox.kinds import holds_to_ports, sandbox_kind
from lurus_server.sandbox.profile import ClosedNetwork

Serve = Callable[[trio.SocketStream], Awaitable[None]]

_UNPROXIED = (
    "[The network is closed but for the HTTP proxy in $HTTPS_PROXY, and a program tried {}. Have "
    "it use the proxy, or tell the user that it needs --allow-host '*'.]"
)
_NO_UDP = (
    "[The sandbox lets no UDP be sent, even on loopback, which a program sees as a broken pipe or "
    "an unsupported protocol. If it needs UDP, tell the user that this takes --allow-host '*'.]"
)
_UNREADABLE = (
    "[The sandbox refused a connection, since the program keeps its memory from being read and so "
    "the address could not be checked.]"
)
_PORTS_ONLY = (
    "[On this machine the sandbox lets commands connect only to the HTTP proxy in $HTTP_PROXY, "
    "which also serves localhost, and to Unix sockets. If a program needs more, tell the user that "
    "this takes --allow-host '*'.]"
)
_INTERRUPTED = (
    "[The sandbox may be the cause: there a signal can interrupt socket() and connect(), if its "
    "handler lacks SA_RESTART. Run it again, or use signal.siginterrupt(number, False) in Python.]"
)
_UDP_SHUT = r"broken pipe|\bepipe"
_UDP_REFUSED = r"protocol not supported|eprotonosupport"
_SOCKET_INTERRUPTED = r"(?s)(socket|connect).{0,300}Interrupted system call"
_CONNECT_FAILED = r"(?s)connect.{0,200}(denied|eacces)|(n't|not) (connect|resolve)|name resolution"


class Network:
    """The listeners through which one session's commands reach hosts and credentials."""

    def __init__(self, environment: BaseEnvironment) -> None:
        self._home, self._nursery = environment.workspace.user_home, environment.nursery
        self._rules = environment.rules
        self.hosts = HostAccess(environment)
        self._netrc = NetrcLoans(self.hosts, environment.workspace.temp / "netrc")
        self._unproxied = ""  # what a program tried without the proxy, since the last result
        self.ports: tuple[int, ...] = ()
        self.relays: frozenset[int] = frozenset()
        self._outage = ""
        self._has_udp = self._was_unreadable = False

    @property
    def is_open(self) -> bool:
        """Say whether commands may connect anywhere, and so need no proxy."""
        return self._rules.policy.allows_every_host()

    async def prepare(self, env: dict[str, str], command: str) -> None:
        """Lead a command that is about to start to the proxy and to the user's credentials."""
        await self.hosts.lock_files.hosts()
        if not self.is_open:
            lead_to_proxy(env, self._proxy_port, for_loopback=holds_to_ports())
        lead_to_stand_ins(env, self._credentials_address, self._home)
        if os.path.exists(f"{self._home}/.netrc"):
            await self._netrc.prepare(env, command)

    def for_sandbox(self) -> ClosedNetwork | None:
        """Open our ports and return what a sandbox is to close, or None if the network is open."""
        if self.is_open:
            return None
        self.ports = self._proxy_port, int(self._credentials_address.partition(":")[0])
        self.relays = relay_ports()
        return self

    def take_notes(self, output: str, *, failed: bool) -> list[str]:
        """Return what the model should know of the refusals since the last result."""
        notes = [f"[Refused: {reason}]" for reason in self.hosts.questions.take_refusals()]
        if failed and self._unproxied and not notes:
            notes.append(_UNPROXIED.format(self._unproxied))
        elif failed and not notes:
            notes += self._netrc.notes_on_failure(self.hosts.contacted)
        notes += filter(None, [self._outage, "" if notes else self._explain(output, failed)])
        self._has_udp = self._was_unreadable = False
        self._unproxied, self._outage, self.hosts.contacted = "", "", set()
        return notes

    def note_udp(self) -> None:
        self._has_udp = True

    def note_unreadable(self) -> None:
        self._was_unreadable = True

    def _explain(self, output: str, failed: bool) -> str:
        """Name a limit that the output points to. Many programs open UDP sockets and send none."""
        if self._was_unreadable:
            return _UNREADABLE
        if self._has_udp and re.search(_UDP_SHUT, output, re.IGNORECASE):
            return _NO_UDP
        if not failed or not self.ports or self.is_open or sandbox_kind() != "landlock":
            return ""
        if not holds_to_ports():
            return _INTERRUPTED if re.search(_SOCKET_INTERRUPTED, output) else ""
        if re.search(_UDP_REFUSED, output, re.IGNORECASE):
            return _NO_UDP
        return _PORTS_ONLY if re.search(_CONNECT_FAILED, output, re.IGNORECASE) else ""

    def _note_outage(self, problem: str) -> None:
        self._outage = f"[{problem}.]"

    def may_connect(self, address: IPv4Address | IPv6Address, port: int) -> bool:
        local = address.is_loopback or address.is_unspecified
        if local and port not in self.relays:
            return True
        self._unproxied = "to look up a name" if port == DNS_PORT else f"to connect to {address}"
        return False

    @functools.cached_property
    def _proxy_port(self) -> int:
        return self._listen(
            lambda client: proxy.serve(client, self.hosts.refusal, self._note_outage)
        )

    @functools.cached_property
    def _credentials_address(self) -> str:
        token = os.urandom(16).hex()
        port = self._listen(lambda client: Lending(self.hosts, client).serve(token))
        return f"{port}:{token}"

    def _listen(self, serve: Serve) -> int:
        listener = trio.socket.from_stdlib_socket(socket.create_server(("127.0.0.1", 0)))
        self._nursery.start_soon(self._accept, trio.SocketListener(listener), serve)
        return int(listener.getsockname()[1])

    async def _accept(self, listener: trio.SocketListener, serve: Serve) -> None:
        async with listener:
            while True:
                try:
                    self._nursery.start_soon(_guarded, serve, await listener.accept())
                except OSError:  # out of descriptors, until some connection ends
                    await trio.sleep(0.1)


async def _guarded(serve: Serve, client: trio.SocketStream) -> None:
    try:
        with client.socket, contextlib.suppress(*BROKEN):
            await serve(client)
    except Exception:  # one connection must not end the session
        log.exception("a command's connection failed")
