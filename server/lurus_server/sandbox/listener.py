"""Answers the system calls that a seccomp filter hands over to the daemon.

Until we have received a call, a signal interrupts it with EINTR, which no program expects of
`socket()`. From then on only a fatal one does. So the calls are not left to wait for the event
loop: threads wait for them inside the kernel, which needs no turn at the interpreter. There are
two, so that one is waiting while the other is still answering.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from lurus_server.core.errors import log
from lurus_server.sandbox import linux

# SECCOMP_IOCTL_NOTIF_*
_RECEIVE, _SEND, _ID_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_SAME_PROCESSOR = 1  # the caller's processor goes straight to us, from Linux 6.6
_GO_ON = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RECEIVERS = 2
_PATH_MAX = 4096
CURRENT_FOLDER = -100  # AT_FDCWD
# These lead each process to itself, so we would find our own files there and not the caller's.
_OWN_NAMES = {
    "/proc/self": "",
    "/proc/thread-self": "",
    "/dev/fd": "/fd",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


class UnreadableError(OSError):
    """The caller's memory is closed to us, so its call cannot be judged."""


class Call:
    """A system call whose thread waits for our answer."""

    def __init__(self, listener: int, notification: bytes) -> None:
        self._listener = listener
        self._id, self.thread, _, self.number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        self.arguments: list[int] = arguments

    def integer(self, index: int) -> int:
        """Return an argument as the C `int` that the kernel takes it for."""
        return (self.arguments[index] + (1 << 31) & 0xFFFFFFFF) - (1 << 31)

    def read(self, index: int, length: int) -> bytes:
        """Return up to `length` bytes from where an argument points."""
        try:
            memory = self._open("mem", os.O_RDONLY)
        except OSError:
            # A caller that was killed has no memory either, and then this raises.
            fcntl.ioctl(self._listener, _ID_VALID, struct.pack("Q", self._id))
            raise UnreadableError(errno.EACCES, "its memory cannot be read") from None
        try:
            return os.pread(memory, length, self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "a bad pointer") from None
        finally:
            os.close(memory)

    def path(self, index: int) -> str:
        return os.fsdecode(self.read(index, _PATH_MAX).partition(b"\0")[0])

    @contextlib.contextmanager
    def resolve(self, path: str, folder: int = CURRENT_FOLDER) -> Iterator[tuple[int, str]]:
        """Follow a path as the caller would. Give a handle on what it names, and its real path."""
        for name, meaning in _OWN_NAMES.items():
            if path == name or path.startswith(f"{name}/"):
                path = f"/proc/{self.thread}{meaning}{path.removeprefix(name)}"
        start = "cwd" if folder == CURRENT_FOLDER else f"fd/{folder}"
        with contextlib.ExitStack() as cleanup:
            base = self._open("root" if path.startswith("/") else start, os.O_PATH)
            cleanup.callback(os.close, base)
            handle = os.open(path.lstrip("/") or ".", os.O_PATH, dir_fd=base)
            cleanup.callback(os.close, handle)
            real = os.readlink(f"/proc/self/fd/{handle}")
            if not os.path.samestat(os.lstat(real), os.fstat(handle)):
                raise OSError(errno.EACCES, "it lies in another mount namespace")
            yield handle, real

    def go_on(self) -> None:
        """Have the kernel run the call itself."""
        self._send(0, _GO_ON)

    def finish(self, error: int = 0) -> None:
        """End the call with an errno, or with success. It raises if the caller no longer waits."""
        self._send(error, 0)

    def give(self, descriptor: int, flags: int) -> None:
        """End the call with a copy of one of our descriptors as its result."""
        linux.give_descriptor(self._listener, self._id, descriptor, flags)

    def _send(self, error: int, flags: int) -> None:
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, -error, flags))

    def _open(self, name: str, flags: int) -> int:
        try:
            return os.open(f"/proc/{self.thread}/{name}", flags)
        except PermissionError:
            # In a container, root may look into another user's process only as that user.
            owner = os.stat(f"/proc/{self.thread}")
            with linux.opening_files_as(owner.st_uid, owner.st_gid):
                return os.open(f"/proc/{self.thread}/{name}", flags)


Handler = Callable[[Call], None]  # answers the call, or raises the OSError that it is to fail with


class Listener:
    """A thread whose descendants hand calls over, and the threads that answer them."""

    def __init__(
        self, starter: ThreadPoolExecutor, descriptor: int, handlers: Mapping[int, Handler]
    ) -> None:
        self.starter, self._handlers = starter, handlers
        self._is_closed = False
        with contextlib.suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _SAME_PROCESSOR)
        for _ in range(_RECEIVERS):
            own = os.dup(descriptor)
            threading.Thread(target=self._serve, args=(own,), name="listener", daemon=True).start()
        os.close(descriptor)

    def close(self) -> None:
        """Stop answering. Before Linux 6.11, nothing but a call wakes a thread that waits."""
        self._is_closed = True
        for _ in range(_RECEIVERS):
            self.starter.submit(socket.socket, socket.AF_UNSPEC)
        self.starter.shutdown(wait=False)

    def _serve(self, descriptor: int) -> None:
        while not self._is_closed:
            try:
                notification = fcntl.ioctl(descriptor, _RECEIVE, bytes(_NOTIFICATION.size))
            except (FileNotFoundError, InterruptedError):  # a signal came first, there or here
                continue
            except OSError:
                log.exception("commands' system calls can no longer be received")
                break
            with contextlib.suppress(OSError):  # the caller was killed or interrupted
                self._answer(Call(descriptor, notification))
        os.close(descriptor)

    def _answer(self, call: Call) -> None:
        try:
            self._handlers[call.number](call)
        except OSError as error:
            call.finish(error.errno or errno.EPERM)
        except Exception:  # the caller must not wait for ever
            log.exception("a command's system call could not be judged")
            call.finish(errno.EPERM)
