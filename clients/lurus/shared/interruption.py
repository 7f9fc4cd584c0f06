"""Catches the signals that interrupt an unattended run."""

from __future__ import annotations

import signal

from lurus_protocol.errors import LurusError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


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
