"""Waiting for the outside without holding up the requests of other sessions."""

from __future__ import annotations

import fcntl
from collections.abc import Callable
from contextvars import ContextVar

_POLL_SECONDS = 0.02

# The daemon sets this in the task that serves a request. It takes `step_aside`'s argument.
on_step_aside: ContextVar[Callable[[bool], None]] = ContextVar("on_step_aside")


def step_aside(*, keep_order: bool = True) -> None:
    """Let later requests be served, because this one is about to wait for something slow.

    With `keep_order`, those for the same session still wait until this one is answered.
    """
    if notify := on_step_aside.get(None):
        notify(keep_order)


def try_lock(descriptor: int) -> bool:
    """Lock an open file if nobody else has. The lock ends when the file is closed."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(descriptor: int) -> bool:
    """Tell whether somebody else holds the file's lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


async def lock(descriptor: int, seconds: float) -> bool:
    """Lock an open file, and return False if its holder does not let go in time."""
    import trio  # the settings are read before it is loaded

    with trio.move_on_after(seconds):
        while not try_lock(descriptor):
            step_aside()
            await trio.sleep(_POLL_SECONDS)
        return True
    return False
