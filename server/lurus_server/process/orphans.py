"""Finds the processes that have left a child's group, as a database does when it detaches.

Theory of operation

On Linux we ask to be the parent of every descendant whose own parent has gone. To tell whose such
an orphan is, each child gets a mark that all its descendants inherit: a number in the soft limit on
file locks, which the kernel has not enforced since version 2.4. A variable would not do, since
PostgreSQL and nginx overwrite their environment.

`su` resets the limits. So an unmarked orphan of another user is taken for the latest command's.

Being their parent, we must also collect the orphans that have exited. Elsewhere than on Linux,
none of this happens, and a child is only its process group.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

_RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36
_PID_DIGITS = 7
_LEAST_PREFIX = 10**8
_NOBODY = 0


class Orphans:
    """The orphans of this process's children. A child is known by its process id."""

    def __init__(self) -> None:
        self._prefix = str(_LEAST_PREFIX + int.from_bytes(os.urandom(3)))
        self._children: dict[int, bool] = {}  # whether each owns its orphans; the oldest first
        self._owners: dict[int, int] = {}  # of each orphan
        self._is_parent = False
        self._pauses = 0

    @property
    def pattern(self) -> str:
        """Return a basic regular expression for the line of /proc/PID/limits that has our mark."""
        return rf"^Max file locks *{self._prefix}[0-9]\{{{_PID_DIGITS}\}} "

    def add_child(self, pid: int, *, owns: bool) -> None:
        """Mark a child that has started nothing yet. Unless it `owns` them, its orphans go on."""
        self._children[pid] = owns
        if sys.platform != "linux":
            return
        mark = int(f"{self._prefix}{pid:0{_PID_DIGITS}}" if owns else self._prefix)
        with contextlib.suppress(OSError, ValueError):  # as under a hard limit on locks
            resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
            if owns and not self._is_parent and os.path.exists(_own_children()):
                self._is_parent = _adopt(not self._pauses)

    @contextlib.contextmanager
    def not_adopting(self) -> Iterator[None]:
        """Leave the orphans of a short block to the system, for one that is to outlive us."""
        self._pause(1)
        try:
            yield
        finally:
            self._pause(-1)

    def _pause(self, change: int) -> None:
        self._pauses += change
        if self._is_parent:
            _adopt(not self._pauses)

    def remove_child(self, pid: int) -> None:
        del self._children[pid]
        self._owners = {k: _NOBODY if v == pid else v for k, v in self._owners.items()}

    def of(self, child: int) -> list[int]:
        """Return a child's living orphans. Their ids stay theirs until the next call."""
        while self._is_parent and self._collect():  # whose exit may have left new orphans
            pass
        return [pid for pid, owner in self._owners.items() if owner == child]

    def _collect(self) -> bool:
        """Take in new orphans, and return whether any had exited."""
        for pid in map(int, Path(_own_children()).read_bytes().split()):
            is_new = pid not in self._children and pid not in self._owners
            if is_new and (owner := self._owner_of(pid)) is not None:
                self._owners[pid] = owner
        exited = [pid for pid in self._owners if _has_exited(pid)]
        for pid in exited:
            del self._owners[pid]
        return bool(exited)

    def _owner_of(self, pid: int) -> int | None:
        """Return None for a process that we started in another way, and that has its own waiter."""
        try:
            found = re.search(r"Max file locks *(\S+)", Path(f"/proc/{pid}/limits").read_text())
            has_switched_user = os.geteuid() == 0 and os.stat(f"/proc/{pid}").st_uid != 0
        except OSError:
            return None
        mark = found[1].replace("unlimited", str(resource.RLIM_INFINITY)) if found else ""
        if mark[:-_PID_DIGITS] == self._prefix:
            child = int(mark[-_PID_DIGITS:])
            return child if self._children.get(child) and child != pid else _NOBODY
        if has_switched_user and mark != self._prefix:
            commands = [each for each, owns in self._children.items() if owns and each < pid]
            return commands[-1] if commands else _NOBODY
        return None if mark in ("", str(resource.getrlimit(_RLIMIT_LOCKS)[0])) else _NOBODY


def is_in_a_command(pid: int) -> bool:
    """Tell whether a process stems from a command of some lurus, other than one that runs us."""
    if sys.platform != "linux":
        return False
    try:
        theirs, ours = (str(resource.prlimit(each, _RLIMIT_LOCKS)[0]) for each in (pid, 0))
    except OSError:  # it is in another namespace of processes
        return False
    is_marked = len(theirs) == len(str(_LEAST_PREFIX)) + _PID_DIGITS
    return is_marked and theirs[:-_PID_DIGITS] != ours[:-_PID_DIGITS]


def command_lines(roots: list[int]) -> Iterator[list[str]]:
    """Yield the arguments of these processes and of their descendants. It needs Linux."""
    waiting = list(roots)
    while waiting:
        folder = Path(f"/proc/{waiting.pop()}")
        with contextlib.suppress(OSError):
            yield os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
            for thread in (folder / "task").iterdir():
                waiting += map(int, (thread / "children").read_bytes().split())


def _adopt(is_on: bool) -> bool:
    arguments = map(ctypes.c_long, (_PR_SET_CHILD_SUBREAPER, is_on, 0, 0, 0))
    return bool(ctypes.CDLL(None).prctl(*arguments) == 0)


def _own_children() -> str:
    return f"/proc/self/task/{os.getpid()}/children"  # orphans go to the main thread


def _has_exited(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True
