"""System call filters for what Landlock leaves open.

In `ask` and `plan` modes that is every kind of socket but TCP and UDP, and a file's mode, owner,
times and attributes. A filter cannot see paths, so these are refused in TMPDIR too. In `agent` mode
it is the network, since Landlock knows ports but no addresses. On older kernels it is also the
ways to empty a file without opening it for writing.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple


class Truncating(NamedTuple):
    """The calls that can empty a file by its path."""

    truncate: tuple[int, ...]
    opens: dict[int, int]  # each call's number, and which of its arguments holds the flags


class Narrow(NamedTuple):
    """The 32-bit programs that a processor also runs."""

    architecture: int
    sockets: tuple[int, ...]  # the calls that make them
    truncating: Truncating


class SystemCalls(NamedTuple):
    """The numbers of the system calls on one kind of processor."""

    architecture: int  # AUDIT_ARCH_*
    seccomp: int
    socket: int
    socketpair: int
    connect: int
    utimensat: int
    metadata: tuple[int, ...]  # the chmod, chown, utime, setxattr and removexattr families
    sends: dict[int, int]  # sendto, sendmsg and sendmmsg, and which argument holds the flags
    moves: dict[int, str]
    truncating: Truncating
    narrow: Narrow | None = None

    def number_of(self, move: str) -> int:
        return next(number for number, name in self.moves.items() if name == move)


_X86_64 = SystemCalls(
    architecture=0xC000003E,
    seccomp=317,
    socket=41,
    socketpair=53,
    connect=42,
    utimensat=280,
    metadata=(90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 188, 189, 190, 197, 198, 199),
    sends={44: 3, 46: 2, 307: 3},
    moves={82: "rename", 264: "renameat", 316: "renameat2", 86: "link", 265: "linkat"},
    truncating=Truncating((76,), {2: 1, 257: 2}),
    narrow=Narrow(0x40000003, (102, 359, 360), Truncating((92, 193), {5: 1, 295: 2})),
)
_ARM64 = SystemCalls(
    architecture=0xC00000B7,
    seccomp=277,
    socket=198,
    socketpair=199,
    connect=203,
    utimensat=88,
    metadata=(52, 53, 54, 55, 5, 6, 7, 14, 15, 16),
    sends={206: 3, 211: 2, 269: 3},
    moves={38: "renameat", 276: "renameat2", 37: "linkat"},
    truncating=Truncating((45,), {56: 2}),
    narrow=Narrow(0x40000028, (281, 288), Truncating((92, 193), {5: 1, 322: 2})),
)
CALLS = {
    "x86_64": _X86_64,
    "aarch64": _ARM64,
    "riscv64": _ARM64._replace(architecture=0xC00000F3, narrow=None),
}.get(os.uname().machine)
_NEWER_METADATA = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat, file_setattr
_X32_BIT = 0x40000000
_IO_URING_SETUP = 425  # a ring does what a filter refuses, without a system call
_OPENAT2 = 437  # its flags lie in memory, which a filter cannot read
# Spelled out, since this module is loaded before `socket`. Netlink tells of interfaces; changing
# them takes a capability that commands lack.
_AF_UNSPEC, _AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 0, 1, 2, 10, 16
_SOCK_STREAM, _IPPROTO_TCP, _MSG_FASTOPEN = 1, 6, 0x20000000
SOCKET_TYPE_MASK = 0xF

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EPERM)
_NO_SUCH_FAMILY = (_RETURN, 0, 0, 0x00050000 | errno.EAFNOSUPPORT)
_NO_SUCH_PROTOCOL = (_RETURN, 0, 0, 0x00050000 | errno.EPROTONOSUPPORT)
_NO_SUCH_CALL = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)
_UNSUPPORTED = (_RETURN, 0, 0, 0x00050000 | errno.EOPNOTSUPP)
_HAND_OVER = (_RETURN, 0, 0, 0x7FC00000)

# An operation, how many instructions to skip if true, how many if false, and an operand.
Instruction = tuple[int, int, int, int]

_LOAD_CALL = [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_BIT), _REFUSE]
ALLOW_ALL = struct.pack("HBBI", *_ALLOW)


def read_only_filter(calls: SystemCalls, *, unix_sockets: bool, guard_truncation: bool) -> bytes:
    """Return the program of the read-only modes."""
    refused = [_IO_URING_SETUP, *_NEWER_METADATA, *calls.metadata, *calls.truncating.truncate]
    if not unix_sockets:
        refused.append(calls.socket)
    # Without a path, it is `touch` on a file that it has opened for writing.
    unless_named = [_argument(1), *_when(0, (_LOAD, 0, 0, _ARGUMENTS + 12), *_when(0, _ALLOW))]
    native = [
        *_LOAD_CALL,
        *_refusing(*refused),
        *(_refusing_truncation(calls.truncating) if guard_truncation else ()),
        *_when(calls.socket, _argument(0), *_when(_AF_UNIX, _ALLOW), _REFUSE),
        *_when(calls.utimensat, *unless_named, _REFUSE),
        _ALLOW,
    ]
    return _assemble(_when(calls.architecture, *native))


def listener_filter(calls: SystemCalls, others: Iterable[int], *, ip_sockets: bool) -> bytes:
    """Return the program that hands calls to a listener, and with `ip_sockets` their making."""
    # A socket of no family fails anyway, so it serves to wake the listener.
    handed = [step for call in others for step in _when(call, _HAND_OVER)]
    waking = _when(_AF_UNSPEC, _HAND_OVER)
    if ip_sockets:
        return _network_filter(calls, handed, [*waking, *_for_ip(_HAND_OVER)])
    native = [*_LOAD_CALL, *handed, *_when(calls.socket, _argument(0), *waking, _ALLOW), _ALLOW]
    return _both_widths(calls, native, [_ALLOW])


def plain_tcp_filter(calls: SystemCalls) -> bytes:
    """Return the program that leaves only what Landlock's port rule sees: no UDP or MPTCP."""
    tcp = [_argument(2), *_when(0, _ALLOW), *_when(_IPPROTO_TCP, _ALLOW), _NO_SUCH_PROTOCOL]
    stream = [*_masked(1, SOCKET_TYPE_MASK), *_when(_SOCK_STREAM, *tcp), _NO_SUCH_PROTOCOL]
    return _network_filter(calls, (), _for_ip(*stream))


def truncation_filter(calls: SystemCalls, *, is_served: bool) -> bytes:
    """Return the program for a Landlock that does not know truncation.

    If `truncate` `is_served` by a listener, it is left alone, since a refusal would outrank that.
    """
    truncating = calls.truncating._replace(truncate=()) if is_served else calls.truncating
    native = [*_LOAD_CALL, *_refusing_truncation(truncating), _ALLOW]
    narrow = _refusing_truncation(calls.narrow.truncating) if calls.narrow else []
    return _both_widths(calls, native, [*narrow, _ALLOW])


def _network_filter(
    calls: SystemCalls, others: Iterable[Instruction], by_family: Iterable[Instruction]
) -> bytes:
    """Return a program that allows only local sockets, and those that `by_family` decides."""
    unix = [_argument(0), *_when(_AF_UNIX, _ALLOW)]
    native = [
        *_LOAD_CALL,
        *_refusing(_IO_URING_SETUP),
        *others,
        *_when(calls.socketpair, *unix, _NO_SUCH_FAMILY),
        *_when(calls.socket, *unix, *_when(_AF_NETLINK, _ALLOW), *by_family, _NO_SUCH_FAMILY),
    ]
    for call, flags in calls.sends.items():  # TCP Fast Open connects without `connect`
        native += _when(call, *_masked(flags, _MSG_FASTOPEN), *_when(0, _ALLOW), _UNSUPPORTED)
    sockets = calls.narrow.sockets if calls.narrow else ()
    return _both_widths(calls, [*native, _ALLOW], [*_refusing(_IO_URING_SETUP, *sockets), _ALLOW])


def _refusing_truncation(calls: Truncating) -> list[Instruction]:
    """Refuse to empty a file without opening it for writing, which Landlock does judge."""
    steps = [*_refusing(_IO_URING_SETUP, *calls.truncate), *_when(_OPENAT2, _NO_SUCH_CALL)]
    # The access mode 3 opens for neither reading nor writing.
    unwritten = _refusing(os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | 3)
    for call, flags in calls.opens.items():
        steps += _when(call, *_masked(flags, os.O_TRUNC | 3), *unwritten, _ALLOW)
    return steps


def _for_ip(*steps: Instruction) -> list[Instruction]:
    return [*_when(_AF_INET, *steps), *_when(_AF_INET6, *steps)]


def _argument(index: int) -> Instruction:
    """Load the low half of an argument."""
    return (_LOAD, 0, 0, _ARGUMENTS + 8 * index)


def _masked(index: int, mask: int) -> list[Instruction]:
    return [_argument(index), (_AND, 0, 0, mask)]


def _both_widths(calls: SystemCalls, native: list[Instruction], narrow: list[Instruction]) -> bytes:
    branches = _when(calls.architecture, *native)
    if calls.narrow:
        branches += _when(calls.narrow.architecture, (_LOAD, 0, 0, _NUMBER), *narrow)
    return _assemble(branches)


def _when(value: int, *steps: Instruction) -> list[Instruction]:
    """Return `steps`, to be skipped unless what was loaded last equals `value`."""
    return [(_IF_EQUAL, 0, len(steps), value), *steps]


def _refusing(*calls: int) -> list[Instruction]:
    return [step for call in calls for step in _when(call, _REFUSE)]


def _assemble(by_architecture: list[Instruction]) -> bytes:
    """Return a whole program, which refuses every architecture that has no branch."""
    program = [(_LOAD, 0, 0, _ARCHITECTURE), *by_architecture, _REFUSE]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
