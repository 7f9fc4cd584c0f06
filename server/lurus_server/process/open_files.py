"""Raises the daemon's soft limit on open files, while its children keep the user's own.

A Mac's 256 are too few for a batch. But a program that passes its tests only under our limit would
fail for the user, and `select` cannot watch a descriptor above 1023.
"""

from __future__ import annotations

import contextlib
import resource

WANTED = 10_240  # the most that every Mac grants

_users_limit: int | None = None  # once ours differs


def raise_limit() -> None:
    global _users_limit
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED if hard == resource.RLIM_INFINITY else min(hard, WANTED)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            _users_limit = soft


def with_users_limit(script: str) -> str:
    """Make a shell's script go back to the user's limit first. macOS cannot set it from outside."""
    return script if _users_limit is None else f"ulimit -Sn {_users_limit}; {script}"
