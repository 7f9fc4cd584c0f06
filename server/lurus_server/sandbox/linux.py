"""The system calls that confine a thread, and with it every process that it starts.

They are made directly because each start of the daemon runs the self-check, and landlockpy takes
several milliseconds to load.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446  # on every architecture
_LANDLOCK_VERSION = 1
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38
_SECCOMP_MODE_FILTER, _SECCOMP_SET_MODE_FILTER = 2, 1
# SPEC_ALLOW, without which some kernels slow the command down, and NEW_LISTENER. From Linux 5.19,
# WAIT_KILLABLE_RECV keeps signals from interrupting a call that we have received.
LISTENER_FLAGS = (1 << 2 | 1 << 3 | 1 << 5, 1 << 2 | 1 << 3)
_ADD_DESCRIPTOR, _AS_RESULT = 0x40182103, 2
SO_BINDTODEVICE = 25
_CAPABILITY_VERSION_3 = 0x20080522
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE, which builds in
# containers rely on. With SYS_ADMIN or PERFMON, root reads any /proc/PID/environ despite Landlock.
_KEPT_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10))

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_abi() -> int:
    return _call("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, _LANDLOCK_VERSION)


def create_ruleset(attributes: bytes) -> int:
    return _call("syscall", _LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)


def forbid_new_privileges() -> None:
    """Keep this thread's descendants from gaining rights, as Landlock and seccomp require."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def restrict_thread(ruleset: int) -> None:
    """Put this thread under the ruleset, for good."""
    forbid_new_privileges()
    _drop_capabilities()
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)


def run_confined(ruleset: int, seccomp: bytes, function: Callable[[], T]) -> T:
    """Call `function` under the ruleset and the filter.

    Confinement cannot be lifted, so it gets a thread that is then thrown away.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def confined() -> None:
        try:
            restrict_thread(ruleset)
            if seccomp:
                set_filter(seccomp)
            results.append(function())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=confined)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]


def set_filter(seccomp: bytes) -> None:
    """Put this thread under a filter, for good."""
    code = ctypes.create_string_buffer(seccomp)
    program = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(code))
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def listen_to_filter(seccomp_call: int, seccomp: bytes, flags: int) -> int:
    """Put this thread under a filter, and return the descriptor that gets what it hands over."""
    code = ctypes.create_string_buffer(seccomp)
    program = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(code))
    return _call("syscall", seccomp_call, _SECCOMP_SET_MODE_FILTER, flags, program)


def give_descriptor(listener: int, call_id: int, descriptor: int, flags: int) -> None:
    """End a call that was handed over, with a copy of a descriptor as its result."""
    request = struct.pack("QIIII", call_id, _AS_RESULT, descriptor, 0, flags)
    fcntl.ioctl(listener, _ADD_DESCRIPTOR, request)


def can_give_descriptors(listener: int) -> bool:
    """Tell whether `give_descriptor` works: the kernel then gets as far as looking for the call."""
    try:
        give_descriptor(listener, 0, listener, 0)
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def move(call: int, source: int, old: str, target: int, new: str, flags: int) -> None:
    """Make the system call `renameat2` or `linkat`."""
    _call("syscall", call, source, os.fsencode(old), target, os.fsencode(new), flags)


@contextlib.contextmanager
def opening_files_as(user: int, group: int) -> Iterator[None]:
    """Have this thread open files as another user. Without the right to, nothing changes."""
    own_group, own_user = _libc.setfsgid(group), _libc.setfsuid(user)
    try:
        yield
    finally:
        _libc.setfsuid(own_user)
        _libc.setfsgid(own_group)


def erase_variable(name: bytes) -> None:
    """Erase a variable from our environment's memory.

    /proc/PID/environ shows the memory that we were started with, which `unsetenv` leaves.
    """
    _libc.getenv.restype = ctypes.c_void_p
    if address := _libc.getenv(name):
        _libc.unsetenv(name)
        ctypes.memset(address, 0, len(ctypes.string_at(address)))


def forbid_inspection() -> None:
    """Close our memory and descriptors to the user's other processes, though not to root's."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def _drop_capabilities() -> None:
    """Drop the capabilities that builds do not need.

    Under NO_NEW_PRIVS, not even root gets them back by starting a program.
    """
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    sets = ctypes.create_string_buffer(24)
    _call("capget", header, sets)
    if any(sets.raw):
        kept = [bits & _KEPT_CAPABILITIES for bits in struct.unpack_from("3I", sets.raw)]
        _call("capset", header, struct.pack("6I", *kept, 0, 0, 0))


def _call(name: str, *arguments: object) -> int:
    # ctypes would pass a number as a C int, and these calls read whole registers.
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"The sandbox could not be applied: {os.strerror(code)}")
    return result
