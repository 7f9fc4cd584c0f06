"""Catches the signals that interrupt a batch."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from lurus.shared.interruption import on_first_signal
from lurus_protocol.errors import LurusError

# If we are still here after that, it is our own stdout that nobody reads.
_LAST_SECONDS = 40


class Signals:
    def __init__(self) -> None:
        self.error: LurusError | None = None
        self.notify: Callable[[], None] = lambda: None  # called inside the handler
        on_first_signal(self._handle)

    def _handle(self, error: LurusError) -> None:
        self.error = error
        signal.signal(signal.SIGALRM, lambda *_: os._exit(1))
        signal.alarm(_LAST_SECONDS)
        self.notify()
