"""The exception that crosses the pipe, and the `done` of a prompt that never ran."""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` itself is too slow for a client's start-up path
if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, ErrorCode, Failure, FailureCause, Usage
    from lurus_protocol.events import Address, Done, Error, Outcome

MAX_MESSAGE_CHARS = 4000


class LurusError(Exception):
    """A failure with a stable `code` and a `message` that names the cause and the remedy.

    `retry_after` is the wait that a model's provider asked for, in seconds.
    """

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        retryable: bool = False,
        cause: FailureCause | None = None,
        retry_after: float | None = None,
    ) -> None:
        if len(message) > MAX_MESSAGE_CHARS:
            message = f"{message[: MAX_MESSAGE_CHARS // 2]}…{message[-MAX_MESSAGE_CHARS // 4 :]}"
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.retryable = retryable
        self.cause = cause
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[object, ...]:
        """Support pickling, as for a process pool. The default would call `__init__` wrongly."""
        return type(self).__new__, (type(self), *self.args), self.__dict__

    def failure(self) -> Failure:
        failure: Failure = {"code": self.code, "message": self.message, "retryable": self.retryable}
        if self.cause:
            failure["cause"] = self.cause
        if self.retry_after:
            failure["retryAfterSeconds"] = self.retry_after
        return failure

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


def empty_done(address: Address, error: LurusError) -> Done:
    return {"type": "done", **address, **empty_outcome(error)}


def empty_outcome(cause: LurusError | Canceller, session_cost: float | None = None) -> Outcome:
    """Return the outcome of a prompt that never ran, since it failed or was cancelled."""
    error = cause if isinstance(cause, LurusError) else None
    return {
        "status": "error" if error else "cancelled",
        "text": "",
        "turns": 0,
        "usage": no_usage(),
        "costUsd": None,
        "sessionCostUsd": session_cost,
        "deniedActions": [],
        "changedFiles": [],
        "structuredOutput": None,
        "error": error.failure() if error else None,
        "cancelledBy": None if isinstance(cause, LurusError) else cause,
    }
