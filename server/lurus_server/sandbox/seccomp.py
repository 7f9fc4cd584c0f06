"""System call filters for what Landlock leaves open.

In `ask` and `plan` modes that is every kind of socket but TCP and UDP, and a file's mode, owner,
times and attributes. A filter cannot see paths, so these are refused in TMPDIR too. In `agent` mode
it is the network, since Landlock knows ports but no addresses.
"""

from __future__ import annotations

import errno
import socket
import struct
from typing import NamedTuple


class _Calls(NamedTuple):
    architecture: int  # AUDIT_ARCH_*
    socket: int
    utimensat: int
    refused: tuple[int, ...]


# io_uring_setup, which could do the rest unseen; fchmodat2, setxattrat, removexattrat, file_setattr
_EVERYWHERE = (425, 452, 463, 466, 469)
_MACHINES = {
    # truncate, then the chmod, chown, utime, setxattr and removexattr families
    "x86_64": _Calls(
        0xC000003E,
        41,
        280,
        (76, 90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 188, 189, 190, 197, 198, 199),
    ),
    "aarch64": _Calls(0xC00000B7, 198, 88, (45, 52, 53, 54, 55, 5, 6, 7, 14, 15, 16)),
}
_X32_BIT = 0x40000000


class SocketCalls(NamedTuple):
    architecture: int
    seccomp: int
    socket: int
    socketpair: int
    connect: int
    # The 32-bit programs that the processor also runs, and their calls that make sockets.
    narrow: tuple[int, tuple[int, ...]] = (0, ())


SOCKET_CALLS = {
    "x86_64": SocketCalls(0xC000003E, 317, 41, 53, 42, (0x40000003, (102, 359, 360))),
    "aarch64": SocketCalls(0xC00000B7, 277, 198, 199, 203, (0x40000028, (281, 288))),
    "riscv64": SocketCalls(0xC00000F3, 277, 198, 199, 203),
}
_IO_URING_SETUP = 425  # a ring makes sockets without a system call
_AF_NETLINK = 16  # tells of interfaces; changing them takes a capability that commands lack

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EPERM)
_NO_SUCH_FAMILY = (_RETURN, 0, 0, 0x00050000 | errno.EAFNOSUPPORT)
_HAND_OVER = (_RETURN, 0, 0, 0x7FC00000)

Instruction = tuple[int, int, int, int]


def read_only_filter(machine: str, *, unix_sockets: bool) -> bytes | None:
    """Returns the seccomp program of the read-only modes, or None for an unlisted processor."""
    calls = _MACHINES.get(machine)
    if calls is None:
        return None
    # Each instruction is (operation, how many to skip if true, how many if false, operand).
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, calls.architecture),
        _REFUSE,
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_BIT),
        _REFUSE,
    ]
    for number in (*_EVERYWHERE, *calls.refused, *([] if unix_sockets else [calls.socket])):
        program += [(_IF_EQUAL, 0, 1, number), _REFUSE]
    program += [
        (_IF_EQUAL, 0, 4, calls.socket),
        (_LOAD, 0, 0, _ARGUMENTS),
        (_IF_EQUAL, 0, 1, socket.AF_UNIX),
        _ALLOW,
        _REFUSE,
        # Without a path, it is `touch` on a file that it has opened for writing.
        (_IF_EQUAL, 0, 4, calls.utimensat),
        (_LOAD, 0, 0, _ARGUMENTS + 8),
        (_IF_EQUAL, 0, 3, 0),
        (_LOAD, 0, 0, _ARGUMENTS + 12),
        (_IF_EQUAL, 0, 1, 0),
        _ALLOW,
        _REFUSE,
    ]
    return _assembled(program)


def network_filter(calls: SocketCalls) -> bytes:
    """Returns the program that hands the making and connecting of IP sockets to a listener."""
    narrow, narrow_calls = calls.narrow
    family = (_LOAD, 0, 0, _ARGUMENTS)
    native = [
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32_BIT),
        _REFUSE,
        *_when(_IO_URING_SETUP, _REFUSE),
        *_when(calls.connect, _HAND_OVER),
        *_when(calls.socketpair, family, *_when(socket.AF_UNIX, _ALLOW), _NO_SUCH_FAMILY),
        *_when(
            calls.socket,
            family,
            *_when(socket.AF_UNIX, _ALLOW),
            *_when(_AF_NETLINK, _ALLOW),
            *_when(socket.AF_INET, _HAND_OVER),
            *_when(socket.AF_INET6, _HAND_OVER),
            _NO_SUCH_FAMILY,
        ),
        _ALLOW,
    ]
    refusals = [step for call in (_IO_URING_SETUP, *narrow_calls) for step in _when(call, _REFUSE)]
    return _assembled(
        [
            (_LOAD, 0, 0, _ARCHITECTURE),
            *_when(calls.architecture, *native),
            *_when(narrow, (_LOAD, 0, 0, _NUMBER), *refusals, _ALLOW),
            _REFUSE,
        ]
    )


def _when(value: int, *steps: Instruction) -> list[Instruction]:
    """Returns `steps`, to be skipped unless what was loaded last equals `value`."""
    return [(_IF_EQUAL, 0, len(steps), value), *steps]


def _assembled(program: list[Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
