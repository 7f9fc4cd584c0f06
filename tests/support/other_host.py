"""Runs a program as another Linux would: `python other_host.py TRAIT... -- PROGRAM ARGUMENT...`.

Each trait is a function here. The numbers of the system calls are those of x86-64.
"""

import ctypes
import errno
import os
import struct
import sys

_PRCTL, _SECCOMP, _CLONE3, _PIDFD_OPEN, _LANDLOCK_CREATE_RULESET = 157, 317, 435, 434, 444
_NEW_LISTENER, _WAIT_KILLABLE_RECV = 1 << 3, 1 << 5
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
# What Docker's default profile refuses to a container with the default capabilities: mounts,
# namespaces, keys, modules, clocks, BPF, perf, io_uring, kcmp, pidfd_getfd and their like. A
# profile also refuses all that is newer than itself.
_DOCKER_REFUSES = (
    103, 134, 136, 139, 153, 155, 156, 163, 164, 165, 166, 167, 168, 169, 170, 171, 172, 173, 175,
    176, 179, 212, 227, 237, 238, 239, 246, 248, 249, 250, 256, 272, 279, 298, 300, 304, 308, 312,
    313, 320, 321, 323, 425, 426, 427, 428, 429, 430, 431, 432, 433, 438, 440, 442, 443, 450,
)  # fmt: skip
_DOCKER_UNKNOWN = (_CLONE3, *range(451, 480))
_DOCKER_CAPABILITIES = (0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 27, 29, 31)

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name, *arguments):
    result = getattr(_libc, name)(*(ctypes.c_long(a) if type(a) is int else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def _filter(steps, flags=0):
    steps = [(_LOAD, 0, 0, 0), *steps, _ALLOW]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", 38, 1, 0, 0, 0)
    return _call(
        "syscall", _SECCOMP, 1, flags, struct.pack("HP", len(steps), ctypes.addressof(code))
    )


def _failure(code):
    return (_RETURN, 0, 0, 0x50000 | code)


def _refuse(code, *calls):
    _filter([step for call in calls for step in ((_IF_EQUAL, 0, 1, call), _failure(code))])


def _refuse_if(call, argument, test, value):
    load = (_LOAD, 0, 0, 16 + 8 * argument)
    _filter([(_IF_EQUAL, 0, 3, call), load, (test, 0, 1, value), _failure(errno.EINVAL)])


def no_landlock():
    _refuse(errno.ENOSYS, _LANDLOCK_CREATE_RULESET)


def no_pidfd():
    _refuse(errno.ENOSYS, _PIDFD_OPEN)


def no_killable_wait():
    """As RHEL 9, and every kernel before 5.19."""
    _refuse_if(_SECCOMP, 1, _IF_ANY_BIT, _WAIT_KILLABLE_RECV)


def no_seccomp():
    _refuse_if(_PRCTL, 0, _IF_EQUAL, 22)
    _refuse(errno.ENOSYS, _SECCOMP)


def foreign_listener():
    """As WSL with mirrored networking. It is taken for as long as somebody holds it open."""
    listener = _filter([], _NEW_LISTENER)
    if child := os.fork():
        os.closerange(0, 3)
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.close(listener)


def docker():
    if os.geteuid() == 0:
        for capability in set(range(41)) - set(_DOCKER_CAPABILITIES):
            _libc.prctl(24, ctypes.c_long(capability))
    _refuse(errno.EPERM, *_DOCKER_REFUSES)
    _refuse(errno.ENOSYS, *_DOCKER_UNKNOWN)


def unprivileged():
    """Root becomes user 1000 of a namespace, who has no capability and still owns the checkout."""
    if os.geteuid() == 0:
        _call("unshare", 0x10000000)
        for name, text in (("setgroups", "deny"), ("uid_map", "1000 0 1"), ("gid_map", "1000 0 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


if __name__ == "__main__":
    split = sys.argv.index("--")
    for trait in sys.argv[1:split]:
        globals()[trait]()
    os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
