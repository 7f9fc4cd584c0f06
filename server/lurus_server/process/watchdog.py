"""A few lines of shell that end our children if we die before we can.

The watchdog reads process group ids from a pipe that only this process writes to. However we
end, the pipe closes. `PR_SET_PDEATHSIG` would miss grandchildren, and macOS lacks it.
"""

from __future__ import annotations

import os
import subprocess

_SCRIPT = """
trap '' HUP INT TERM
groups=' '
while read -r change group; do
    case $change in
        +) groups="$groups-$group " ;;
        -) groups="${groups%% -$group *} ${groups#* -$group }" ;;
    esac
done
[ "$groups" = ' ' ] && exit
marked() { grep -ls -e "$1" /proc/[0-9]*/limits | cut -d / -f 3; }
kill -s TERM -- $groups $(marked "$1")
sleep 0.1
kill -s KILL -- $groups $(marked "$1")
"""


class Watchdog:
    """Our end of the watchdog process, which starts with the first group that it is given."""

    def __init__(self, mark: str) -> None:
        """It also ends each process whose limits match the pattern `mark`; see `orphans.py`."""
        self._mark = mark
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        self._groups.add(group)
        if not self._tell(b"+ %d\n" % group):
            self._start()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._tell(b"- %d\n" % group)

    def _tell(self, line: bytes) -> bool:
        if not self._process or not self._process.stdin:
            return False
        try:
            self._process.stdin.write(line)
        except BrokenPipeError:  # somebody killed it
            self._process.communicate()
            self._process = None
            return False
        return True

    def _start(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "lurus-watchdog", self._mark],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        for group in self._groups:
            self._tell(b"+ %d\n" % group)
