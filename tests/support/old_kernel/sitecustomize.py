"""Shows Python programs an older Landlock, or a /proc in which no process's memory can be read.

A seccomp filter cannot make a call return a positive number, so the version is changed where ctypes
makes the call. A ruleset that names only old rights is enforced as the old kernel would, and one
that names a newer right is rejected as it would be there.
"""

import ctypes
import errno
import os
import runpy
import struct

_CREATE_RULESET, _VERSION = 444, 1
# For the rights over files, the rights over ports, and the scopes: the ABI that brought each bit.
_SINCE = ([1] * 13 + [2, 3, 5, 9], [4, 4, 10, 10], [6, 6])
_function, _open = ctypes.CDLL.__getitem__, os.open


class OldSyscall:
    def __init__(self, real):
        vars(self)["real"] = real

    def __setattr__(self, name, value):
        setattr(self.real, name, value)

    def __call__(self, *arguments):
        abi = int(os.environ["LURUS_TEST_ABI"])
        values = [getattr(each, "value", each) for each in arguments]
        if values[0] != _CREATE_RULESET:
            return self.real(*arguments)
        if values[3] == _VERSION:
            return abi
        fields = struct.unpack(
            "3Q", ctypes.string_at(arguments[1], values[2]).ljust(24, b"\0")[:24]
        )
        for field, since in zip(fields, _SINCE, strict=True):
            if field >> sum(first <= abi for first in since):
                ctypes.set_errno(errno.EINVAL)
                return -1
        return self.real(*arguments)


def function(library, name):
    found = _function(library, name)
    return OldSyscall(found) if name == "syscall" else found


def open_but_memory(path, *arguments, **options):
    if isinstance(path, str) and path.startswith("/proc/") and path.endswith("/mem"):
        raise PermissionError(errno.EACCES, "Permission denied", path)
    return _open(path, *arguments, **options)


if "LURUS_TEST_ABI" in os.environ:
    ctypes.CDLL.__getitem__ = function
if "LURUS_TEST_NO_MEMORY" in os.environ:
    os.open = open_but_memory
_tap = runpy.run_path(os.path.join(os.path.dirname(__file__), "../tap/sitecustomize.py"))
