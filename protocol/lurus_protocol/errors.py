"""Defines the exception that crosses the pipe, and the `done` of a prompt that never ran."""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` itself is too slow for a client's start-up path
if TYPE_CHECKING:
    from lurus_protocol.common import ErrorCode, Failure, Usage
    from lurus_protocol.events import Address, Done, Error, Outcome

MAX_MESSAGE_CHARS = 4000


class LurusError(Exception):
    """A failure with a stable `code` and a `message` that names the cause and the remedy."""

    def __init__(self, code: ErrorCode, message: str, *, retryable: bool = False) -> None:
        if len(message) > MAX_MESSAGE_CHARS:
            message = f"{message[: MAX_MESSAGE_CHARS // 2]}…{message[-MAX_MESSAGE_CHARS // 4 :]}"
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.retryable = retryable

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, as for a process pool. The default would call `__init__` wrongly."""
        return type(self).__new__, (type(self), *self.args), self.__dict__

    def failure(self) -> Failure:
        return {"code": self.code, "message": self.message, "retryable": self.retryable}

    def event(self, address: Address) -> Error:
        return {"type": "error", **address, **self.failure()}


def no_usage() -> Usage:
    return {
        "inputTokens": 0,
        "outputTokens": 0,
        "cacheReadTokens": 0,
        "cacheWriteTokens": 0,
        "totalTokens": 0,
    }


def empty_done(address: Address, error: LurusError | None) -> Done:
    return {"type": "done", **address, **empty_outcome(error)}


def empty_outcome(error: LurusError | None) -> Outcome:
    """Return the outcome of a prompt that never ran: failed with `error`, or cancelled if None."""
    return {
        "status": "error" if error else "cancelled",
        "text": "",
        "turns": 0,
        "usage": no_usage(),
        "costUsd": None,
        "deniedActions": [],
        "changedFiles": [],
        "structuredOutput": None,
        "error": error.failure() if error else None,
    }
