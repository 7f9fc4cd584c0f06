"""Makes a command's IP sockets for it, so that they reach loopback only.

A seccomp filter hands each `socket()` to us. A TCP socket comes back bound to `lo`, which the
command lacks the capability to undo. A UDP socket could name another interface in each message, so
it comes back shut for sending; Java, Gradle and others still need one to list the interfaces.

`connect()` is handed over too, so that a foreign address fails at once and not after two minutes.
A second thread can change the address after we have read it. So the binding is what holds.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import ipaddress
import os
import select
import socket
import struct
from typing import TYPE_CHECKING

import trio

from lurus_server.sandbox.linux import listen_to_filter
from lurus_server.sandbox.seccomp import SOCKET_CALLS, network_filter

if TYPE_CHECKING:
    from collections.abc import Callable

    # Takes an address and a port, and tells whether a command may connect there.
    MayConnect = Callable[[ipaddress.IPv4Address | ipaddress.IPv6Address, int], bool]

_CALLS = SOCKET_CALLS.get(os.uname().machine)
_FILTER = network_filter(_CALLS) if _CALLS else b""
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103  # SECCOMP_IOCTL_NOTIF_*
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_GO_ON = 1  # the kernel runs the call itself
_AS_RESULT = 2  # the added descriptor is the call's result
_SO_BINDTODEVICE = 25
_TYPE_MASK = 0xF
_PROTOCOLS: dict[int, int] = {
    socket.SOCK_STREAM: socket.IPPROTO_TCP,
    socket.SOCK_DGRAM: socket.IPPROTO_UDP,
}


def hand_over_sockets() -> int | None:
    """Has the sockets of this thread and its children made by a listener, and returns that.

    It is None within another lurus's sandbox, whose listener does the work.
    """
    cause = "lurus has no filter for this processor"
    if _CALLS:
        try:
            return listen_to_filter(_CALLS.seccomp, _FILTER)
        except OSError as error:
            if error.errno == errno.EBUSY and _is_held_already():
                return None
            cause = f"seccomp: {os.strerror(error.errno or 0)}"
    remedy = "The user can leave it open with --allow-host '*'"
    raise OSError(f"No command can run, since the network cannot be closed ({cause}). {remedy}")


async def serve(listener: int, may_connect: MayConnect) -> None:
    """Serves a command's calls until the last of its processes has gone. Closes `listener`."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    try:
        while True:
            await trio.lowlevel.wait_readable(listener)
            events = dict(waiting.poll(0)).get(listener, 0)
            if events & select.POLLIN:  # receiving would otherwise block
                with contextlib.suppress(OSError):  # the caller was killed or interrupted
                    _answer(listener, may_connect)
            elif events:
                return
    finally:
        os.close(listener)


def _answer(listener: int, may_connect: MayConnect) -> None:
    received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
    id_, pid, _, call, _, _, *arguments = _NOTIFICATION.unpack(received)
    try:
        if _CALLS and call == _CALLS.socket:
            _give_socket(listener, id_, *(each & 0x7FFFFFFF for each in arguments[:3]))
            return
        target = _address_at(pid, *arguments[1:3])
        code = 0 if target is None or may_connect(*target) else errno.ENETUNREACH
    except OSError as error:
        code = error.errno or errno.EPERM
    fcntl.ioctl(listener, _SEND, struct.pack("QqiI", id_, 0, -code, 0 if code else _GO_ON))


def _give_socket(listener: int, id_: int, family: int, type_: int, protocol: int) -> None:
    kind = type_ & _TYPE_MASK
    if kind not in _PROTOCOLS or protocol not in (0, _PROTOCOLS[kind]):
        raise OSError(errno.EPROTONOSUPPORT, "only TCP and UDP are known to be held")
    with socket.socket(family, kind) as made:
        made.setsockopt(socket.SOL_SOCKET, _SO_BINDTODEVICE, b"lo")
        if kind == socket.SOCK_DGRAM:
            with contextlib.suppress(OSError):  # it says "not connected", and takes effect
                made.shutdown(socket.SHUT_WR)
        made.setblocking(not type_ & os.O_NONBLOCK)
        request = struct.pack("QIIII", id_, _AS_RESULT, made.fileno(), 0, type_ & os.O_CLOEXEC)
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)


def _address_at(
    pid: int, pointer: int, length: int
) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int] | None:
    """Reads a sockaddr from a process. It is None if that holds no IP address or is unreadable."""
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), min(length, 24), pointer)
    except (OSError, OverflowError):
        return None
    family = struct.unpack_from("H", data)[0] if len(data) >= 8 else None
    port = int.from_bytes(data[2:4], "big")
    if family == socket.AF_INET:
        return ipaddress.IPv4Address(data[4:8]), port
    if family == socket.AF_INET6 and len(data) == 24:
        address = ipaddress.IPv6Address(data[8:])
        return address.ipv4_mapped or address, port
    return None


def _is_held_already() -> bool:
    with socket.socket() as probe:
        return probe.getsockopt(socket.SOL_SOCKET, _SO_BINDTODEVICE, 16).rstrip(b"\0") == b"lo"
