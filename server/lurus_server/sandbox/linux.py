"""The system calls that confine a thread, and with it every process that it starts.

They are made directly because each start of the daemon runs the self-check, and landlockpy takes
several milliseconds to load.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")

_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446  # on every architecture
_READ_DIR, _REFER = 1 << 3, 1 << 13
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38
_SECCOMP_MODE_FILTER, _SECCOMP_SET_MODE_FILTER = 2, 1
# SPEC_ALLOW, without which some kernels slow the command down; NEW_LISTENER; and
# WAIT_KILLABLE_RECV, so that no signal interrupts a call that is being served.
_LISTENER_FLAGS = 1 << 2 | 1 << 3 | 1 << 5
_CAPABILITY_VERSION_3 = 0x20080522
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE, which builds in
# containers rely on. With SYS_ADMIN or PERFMON, root reads any /proc/PID/environ despite Landlock.
_KEPT_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10))

_libc = ctypes.CDLL(None, use_errno=True)


def landlock_works() -> bool:
    # Kernels before 5.19 reject REFER. They would refuse every move from one folder to another,
    # which no build tool survives.
    handled = struct.pack("Q", _READ_DIR | _REFER)
    try:
        ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
        try:
            return _can_open("/") and run_confined(ruleset, None, lambda: not _can_open("/"))
        finally:
            os.close(ruleset)
    except OSError:
        return False


def restrict_thread(ruleset: int) -> None:
    """Puts this thread under the ruleset, for good."""
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)


def run_confined(ruleset: int, seccomp: bytes | None, function: Callable[[], T]) -> T:
    """Calls `function` under the ruleset and the filter.

    Confinement cannot be lifted, so it gets a thread that is then thrown away.
    """
    results: list[T] = []
    errors: list[BaseException] = []

    def confined() -> None:
        try:
            restrict_thread(ruleset)
            if seccomp:
                code = ctypes.create_string_buffer(seccomp)
                program = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(code))
                _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)
            results.append(function())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=confined)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]


def listen_to_filter(seccomp_call: int, seccomp: bytes) -> int:
    """Puts this thread under a filter, and returns the descriptor that gets what it hands over."""
    code = ctypes.create_string_buffer(seccomp)
    program = struct.pack("HP", len(seccomp) // 8, ctypes.addressof(code))
    return _call("syscall", seccomp_call, _SECCOMP_SET_MODE_FILTER, _LISTENER_FLAGS, program)


def erase_variable(name: bytes) -> None:
    """Erases a variable from our environment's memory.

    /proc/PID/environ shows the memory that we were started with, which `unsetenv` leaves.
    """
    _libc.getenv.restype = ctypes.c_void_p
    if address := _libc.getenv(name):
        _libc.unsetenv(name)
        ctypes.memset(address, 0, len(ctypes.string_at(address)))


def forbid_inspection() -> None:
    """Closes our memory and descriptors to the user's other processes, though not to root's."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def _drop_capabilities() -> None:
    """Drops the capabilities that builds do not need.

    Under NO_NEW_PRIVS, not even root gets them back by starting a program.
    """
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    sets = ctypes.create_string_buffer(24)
    _call("capget", header, sets)
    if any(sets.raw):
        kept = [bits & _KEPT_CAPABILITIES for bits in struct.unpack_from("3I", sets.raw)]
        _call("capset", header, struct.pack("6I", *kept, 0, 0, 0))


def _can_open(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return False
    return True


def _call(name: str, *arguments: object) -> int:
    # ctypes would pass a number as a C int, and these calls read whole registers.
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*widened)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"The sandbox could not be applied: {os.strerror(code)}")
    return result
