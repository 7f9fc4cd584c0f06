"""A system call filter for what Landlock leaves open in `ask` and `plan` modes.

That is every kind of socket but TCP and UDP, and a file's mode, owner, times and attributes.
A filter cannot see paths, so these are refused in TMPDIR too.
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

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EPERM)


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
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
