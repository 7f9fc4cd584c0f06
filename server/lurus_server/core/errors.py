"""Failures for the model, and turning any exception into one for the client."""

from lurus_protocol.errors import LurusError
from lurus_server.core.logs import log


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
