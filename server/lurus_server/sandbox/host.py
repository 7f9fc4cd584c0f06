"""Finds out what this Linux can enforce, by confining one real command.

A version number would not tell: distributions backport some features and not others, containers
refuse system calls, and a process can have only one seccomp listener, which WSL may hold already.
"""

from __future__ import annotations

import _socket  # `socket` takes milliseconds to load
import contextlib
import functools
import os
import struct
import threading
from typing import NamedTuple

from lurus_server.sandbox import linux, seccomp

# The first Landlock ABI that governs each of these.
MOVES, TRUNCATION, PORTS, SCOPES, UNIX_SOCKETS = 2, 3, 4, 6, 9

_WRITE_FILE = 1 << 1
# It says whether it could write, and lives until we close its input, so that we can inspect it.
_COMMAND = ["/bin/sh", "-c", "true 2>&- >/dev/null && echo yes || echo no; read -r _"]
_lock = threading.Lock()


class Host(NamedTuple):
    """The means of confinement that work here."""

    abi: int = 0  # Landlock's, or 0 if it refuses nothing
    filters: bool = False  # seccomp filters can be set
    listener_flags: int = 0  # those with which a filter can hand calls to us, or 0 if it cannot
    inspects: bool = False  # the addresses and paths in such calls can be read
    on_loopback: bool = False  # an outer sandbox, such as another lurus's, binds each socket to it

    @property
    def holds_to_loopback(self) -> bool:
        return bool(self.listener_flags) or self.on_loopback

    @property
    def holds_to_ports(self) -> bool:
        """Say whether Landlock's port rule has to stand in for a listener."""
        return self.abi >= PORTS and not self.holds_to_loopback


def begin_trial() -> None:
    """Find out in the background, so that the answer is there when the daemon has loaded."""
    threading.Thread(target=this_host, name="trial", daemon=True).start()


def this_host() -> Host:
    """Return what works here. Landlock counts only once it has refused something."""
    with _lock:
        return _trial()


@functools.cache
def _trial() -> Host:
    with contextlib.ExitStack() as cleanup:
        try:
            ruleset = linux.create_ruleset(struct.pack("Q", _WRITE_FILE))
            cleanup.callback(os.close, ruleset)
            filters, flags, pid = linux.run_confined(ruleset, b"", lambda: _start(cleanup))
        except OSError:
            return Host()
        # Outside the confined thread, as the listener will be. With no command, assume the usual.
        inspects = bool(flags) and (pid is None or _can_open(f"/proc/{pid}/mem", os.O_RDONLY))
    return Host(linux.landlock_abi(), filters, flags, inspects, not flags and _is_on_loopback())


def _start(cleanup: contextlib.ExitStack) -> tuple[bool, int, int | None]:
    """Set the strongest filter, and run the command under it. Raise OSError if nothing holds it.

    Return whether a filter was set, its listener's flags, and the command, which waits for cleanup.
    """
    flags = _listener_flags()
    filters = bool(flags)
    if seccomp.CALLS and not filters:
        with contextlib.suppress(OSError):
            linux.set_filter(seccomp.ALLOW_ALL)
            filters = True
    try:
        pid, is_held = _run_command(cleanup)
    except OSError:  # as at a limit on processes, which must not leave later commands unconfined
        pid, is_held = None, not _can_open(os.devnull, os.O_WRONLY)
    if not is_held:
        raise OSError("Landlock refuses nothing")
    return filters, flags, pid


def _run_command(cleanup: contextlib.ExitStack) -> tuple[int, bool]:
    """Start the command, and tell whether it was refused."""
    ours, theirs = _socket.socketpair()
    try:
        streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), number) for number in (0, 1, 2)]
        pid = os.posix_spawn(_COMMAND[0], _COMMAND, {}, file_actions=streams)
        cleanup.callback(_reap, pid)
    finally:
        theirs.close()
        cleanup.callback(ours.close)
    return pid, ours.recv(1) == b"n"


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):  # our parent had SIGCHLD ignored
        os.waitpid(pid, 0)


def _listener_flags() -> int:
    for flags in linux.LISTENER_FLAGS if seccomp.CALLS else ():
        with contextlib.suppress(OSError):
            assert seccomp.CALLS
            listener = linux.listen_to_filter(seccomp.CALLS.seccomp, seccomp.ALLOW_ALL, flags)
            usable = linux.can_give_descriptors(listener)
            os.close(listener)
            return flags if usable else 0
    return 0


def _can_open(path: str, flags: int) -> bool:
    try:
        os.close(os.open(path, flags))
    except OSError:
        return False
    return True


def _is_on_loopback() -> bool:
    with contextlib.suppress(OSError), contextlib.closing(_socket.socket()) as probe:
        return probe.getsockopt(_socket.SOL_SOCKET, linux.SO_BINDTODEVICE, 16) == b"lo\0"
    return False
