"""Finds the names in a folder whose stamps have changed, on several cores if they are many.

Threads would gain nothing, since half of an `lstat` is Python's own work. So this file also runs
as a program, for which it imports as little as it can.
"""

import marshal
import os
import sys

_NAMES_FOR_A_PROCESS = 20_000  # starting one costs as much as 5,000 names
_MAX_PROCESSES = 8

Stamps = list[tuple[int, int, int] | None]


def find_changed(root: str, names: list[str], stamps: Stamps) -> list[str]:
    """Return the names whose inode, size or time of change differs. This blocks."""
    import contextlib
    import subprocess

    count = min(os.cpu_count() or 1, len(names) // _NAMES_FOR_A_PROCESS, _MAX_PROCESSES) or 1
    share, command, pipe = len(names) // count, [sys.executable, "-IS", __file__], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        others = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd="/", env={}))
            for _ in range(count - 1)
        ]
        for number, other in enumerate(others):
            assert other.stdin
            part = slice(number * share, (number + 1) * share)
            other.stdin.write(marshal.dumps((root, names[part], stamps[part]), 2))
            other.stdin.close()
        own = slice(len(others) * share, None)
        last = _compare(root, names[own], stamps[own])
        outputs = [other.stdout.read() for other in others if other.stdout]
    if any(other.returncode for other in others):
        raise OSError("a process that compared its files has failed.")
    return [name for output in outputs for name in marshal.loads(output)] + last


def _compare(root: str, names: list[str], stamps: Stamps) -> list[str]:
    changed = []
    top, lstat = os.open(root, os.O_RDONLY), os.lstat
    try:
        for name, stamp in zip(names, stamps, strict=True):
            try:
                status = lstat(name, dir_fd=top)
            except OSError:
                changed.append(name)
            else:
                if (status.st_ino, status.st_size, status.st_ctime_ns) != stamp:
                    changed.append(name)
    finally:
        os.close(top)
    return changed


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(_compare(*marshal.loads(sys.stdin.buffer.read()))))
