"""Chooses the bash that runs commands.

The policy reads a command as bash 4 and later do. macOS ships 3.2, so a later one is looked for
there. Elsewhere no time is spent on asking a bash for its version.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from lurus_server.process.children import run_blocking
from lurus_server.process.programs import find_program

SYSTEM_SHELLS_ARE_OLD = sys.platform == "darwin"  # there /bin/sh is bash 3.2 as well
# Homebrew's and MacPorts', which an editor that was started from the Dock does not have on PATH.
PACKAGE_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin")


class Bash(NamedTuple):
    """A bash that no command can replace."""

    path: str
    is_old: bool  # older than version 4


def find_bash() -> Bash | None:
    """Return the first bash of version 4 or later, or else the system's own."""
    old = None
    for path in _candidates():
        if not SYSTEM_SHELLS_ARE_OLD or _is_recent(path):
            return Bash(path, False)
        old = Bash(path, True)
    return old


def bash_is_old() -> bool:
    """Tell whether commands are run by bash 3.2."""
    return SYSTEM_SHELLS_ARE_OLD and (bash := find_bash()) is not None and bash.is_old


def _candidates() -> Iterator[str]:
    packaged = PACKAGE_FOLDERS if SYSTEM_SHELLS_ARE_OLD else ()
    for folder in (*os.get_exec_path(), *packaged, *os.defpath.split(":")):
        with contextlib.suppress(OSError):
            yield find_program("bash", "/", {"PATH": folder}, for_lurus=True)


@functools.cache
def _is_recent(path: str) -> bool:
    try:
        return run_blocking([path, "-c", "((BASH_VERSINFO >= 4))"], cwd="/", env={}).code == 0
    except OSError:
        return False
