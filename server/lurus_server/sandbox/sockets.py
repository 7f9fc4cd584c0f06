"""Makes a command's IP sockets for it, so that they reach loopback only, and checks its `connect`.

A TCP socket comes back bound to `lo`, which the command lacks the capability to undo. A UDP socket
could name another interface in each message, so it comes back shut for sending; Java, Gradle and
others still need one to list the interfaces.

`connect()` is checked so that a foreign address fails at once and not after two minutes, and for
what neither the binding nor an older Landlock holds: ports on loopback that lead out, and Unix
sockets. A second thread can change the address after we have read it, so that check stops
ordinary programs, and not one that is written to get past it.
"""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
import struct
from pathlib import Path

from lurus_server.sandbox import host
from lurus_server.sandbox.linux import SO_BINDTODEVICE
from lurus_server.sandbox.listener import Call, UnreadableError
from lurus_server.sandbox.profile import ClosedNetwork, SandboxProfile
from lurus_server.sandbox.seccomp import SOCKET_TYPE_MASK

# Name services and databases count as network. Docker's socket and D-Bus would lead out.
_SERVICES = ("/run/systemd/userdb", "/var/lib/sss/pipes", "/run/postgresql", "/run/mysqld")
_RESOLVERS = ("/run/systemd/resolve", "/run/nscd")  # a name that is looked up can carry a secret
_ADDRESS_BYTES = 110  # of the longest that is judged, a sockaddr_un
_PROTOCOLS: dict[int, int] = {
    socket.SOCK_STREAM: socket.IPPROTO_TCP,
    socket.SOCK_DGRAM: socket.IPPROTO_UDP,
}


def service_folders(network: ClosedNetwork | None) -> tuple[str, ...]:
    """Return the folders whose Unix sockets commands may reach, though they cannot write there."""
    return _SERVICES if network else (*_SERVICES, *_RESOLVERS)


def abstract_sockets() -> set[bytes]:
    """Return the names of the abstract Unix sockets that exist now, as the kernel lists them."""
    with contextlib.suppress(OSError):
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        return {row[7] for row in rows if len(row) == 8 and row[7].startswith(b"@")}
    return set()


class Sockets:
    """The answers to `socket` and `connect` for the commands of one profile."""

    def __init__(
        self, profile: SandboxProfile, network: ClosedNetwork | None, foreign: set[bytes]
    ) -> None:
        self._profile, self._network = profile, network
        self._foreign = foreign  # the abstract sockets that no command of the session made

    def make(self, call: Call) -> None:
        family, type_, protocol = map(call.integer, range(3))
        kind = type_ & SOCKET_TYPE_MASK
        if not self._network or family not in (socket.AF_INET, socket.AF_INET6):
            raise OSError(errno.EAFNOSUPPORT, "no such family")
        if kind not in _PROTOCOLS or protocol not in (0, _PROTOCOLS[kind]):
            raise OSError(errno.EPROTONOSUPPORT, "only TCP and UDP are known to be held")
        with socket.socket(family, kind | type_ & os.O_NONBLOCK) as made:
            made.setsockopt(socket.SOL_SOCKET, SO_BINDTODEVICE, b"lo")
            if kind == socket.SOCK_DGRAM:
                self._network.note_udp()
                with contextlib.suppress(OSError):  # it says "not connected", and takes effect
                    made.shutdown(socket.SHUT_WR)
            call.give(made.fileno(), type_ & os.O_CLOEXEC)

    def connect(self, call: Call) -> None:
        try:
            address = call.read(1, max(0, min(call.integer(2), _ADDRESS_BYTES)))
        except UnreadableError:
            if self._network:
                self._network.note_unreadable()
            raise
        family = struct.unpack_from("H", address)[0] if len(address) >= 2 else None
        if family == socket.AF_UNIX and not self._may_reach(call, address[2:]):
            raise OSError(errno.EACCES, "a socket outside the sandbox")
        target = _ip_target(family, address)
        if target and self._network and not self._network.may_connect(*target):
            raise OSError(errno.ENETUNREACH, "an address outside the sandbox")
        call.go_on()

    def _may_reach(self, call: Call, name: bytes) -> bool:
        """Judge a Unix socket as a newer Landlock would."""
        if name.startswith(b"\0"):
            return name.replace(b"\0", b"@") not in self._foreign
        if host.this_host().abi >= host.UNIX_SOCKETS:
            return True
        with call.resolve(os.fsdecode(name.partition(b"\0")[0])) as (_, real):
            is_service = any(map(Path(real).is_relative_to, service_folders(self._network)))
            return is_service or self._profile.may_write(Path(real))


def _ip_target(
    family: int | None, address: bytes
) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int] | None:
    """Return the host and port in a sockaddr, or None if the kernel would find none there."""
    port = int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET and len(address) >= 8:
        return ipaddress.IPv4Address(address[4:8]), port
    if family == socket.AF_INET6 and len(address) >= 24:
        long = ipaddress.IPv6Address(address[8:24])
        return long.ipv4_mapped or long, port
    return None
