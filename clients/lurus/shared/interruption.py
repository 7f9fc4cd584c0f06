"""Catches the signals that interrupt an unattended run."""

import os
import signal
from collections.abc import Callable

from lurus_protocol.errors import LurusError

_LAST_SECONDS = 40  # longer than all that a fleet waits for after a signal


def on_first_signal(react: Callable[[LurusError], None]) -> None:
    """Call `react` on the first signal only, so that a second Ctrl-C loses no work."""
    arrived = False

    def handle(number: int, _frame: object) -> None:
        nonlocal arrived
        if not arrived:
            arrived = True
            react(LurusError("interrupted", f"Interrupted by {signal.Signals(number).name}."))

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, handle)


def raise_on_signal() -> None:
    """Have the first signal raise its error, for a command that has nothing to save."""

    def react(error: LurusError) -> None:
        raise error

    on_first_signal(react)


def exit_after(seconds: int) -> None:
    """Exit with 1 if we are still here by then, as when nobody reads our stdout."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
    signal.alarm(seconds)


class Interruption:
    """The first signal, kept for an event loop that may not be running yet."""

    def __init__(self) -> None:
        self.error: LurusError | None = None
        self.descriptor, self._writing_end = os.pipe()
        """Becomes readable once `error` is set."""
        on_first_signal(self._keep)

    def _keep(self, error: LurusError) -> None:
        self.error = error
        exit_after(_LAST_SECONDS)
        os.write(self._writing_end, b"!")
