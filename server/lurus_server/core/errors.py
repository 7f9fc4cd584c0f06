"""Where failures go: to the model, to the client, or to the log, as JSON lines on stderr."""

from __future__ import annotations

import contextlib
import logging
import os
import select
from collections.abc import Callable

from lurus_protocol.errors import LurusError

log = logging.getLogger("lurus")


class ToolError(Exception):
    """A failure that goes back to the model. Its text says what to do next."""


def to_lurus_error(error: Exception) -> LurusError:
    """Return `error` in the form that clients get. One that we did not foresee is logged."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, LurusError):
        return error
    log.error("unexpected failure", exc_info=error)
    problem = f"lurus failed unexpectedly ({type(error).__name__})."
    return LurusError("internal", f"{problem} Please report it, with the log from stderr.")


class _Stderr(logging.Handler):
    """A handler that masks each line, and drops what stderr cannot take at once."""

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
