"""Logs: JSON lines on stderr."""

from __future__ import annotations

import contextlib
import logging
import os
import select
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

log = logging.getLogger("lurus")


class _Stderr(logging.Handler):
    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._mask = mask

    def emit(self, record: logging.LogRecord) -> None:
        if self.formatter is None:  # most runs log nothing, and need not pay for the import
            from pythonjsonlogger.json import JsonFormatter

            names = {"levelname": "level", "name": "logger"}
            self.formatter = JsonFormatter(
                ["levelname", "name", "message"], rename_fields=names, timestamp=True
            )
        line = f"{self._mask(self.format(record))}\n".encode()
        # A client that never reads stderr loses logs; it must not stall the daemon.
        with contextlib.suppress(OSError):
            while line and select.select([], [2], [], 0)[1]:
                line = line[os.write(2, line[: select.PIPE_BUF]) :]


def start_logging(level: str | None, mask: Callable[[str], str]) -> None:
    logging.getLogger().handlers[:] = [_Stderr(mask)]
    logging.captureWarnings(True)
    log.setLevel((level or "warning").upper())
