"""The outcomes of a prompt: `Result` for a success, and `PromptError` for anything else."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from lurus.client.core import error_in
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from lurus_protocol.common import Canceller, Denial, ModelTotals, SkippedFile, Usage
    from lurus_protocol.events import Done

Value = TypeVar("Value")


@dataclass(frozen=True)
class Result(Generic[Value]):
    """A prompt that succeeded."""

    text: str
    output: Value
    """An instance of the `output` type, the JSON that `json_schema` asked for, or None."""
    session_id: str
    turns: int
    usage: Usage
    cost_usd: float | None
    changed_files: list[str]
    denied_actions: list[Denial]
    session_cost_usd: float | None = None
    """What the whole session has cost so far, with earlier prompts and compactions."""
    uncertain_changes: list[SkippedFile] = field(default_factory=list)
    """The doubtful and unknown changes, which only a forced rewind takes back."""
    side_model: ModelTotals | None = None
    """The side model's part of `usage` and `cost_usd`, if it was asked."""


class PromptError(LurusError):
    """A prompt that failed or was cancelled. Its `done` says what it had done and cost by then."""

    def __init__(self, error: LurusError, done: Done) -> None:
        super().__init__(error.code, error.message, retryable=error.retryable, cause=error.cause)
        self.retry_after, self.done = error.retry_after, done

    @property
    def cancelled_by(self) -> Canceller | None:
        """Why the prompt was cancelled: `client`, `shutdown` or `signal`. None if it failed."""
        return self.done.get("cancelledBy")


def adapter_of(output_type: Any) -> TypeAdapter[Any] | None:
    """Return the validator of an `output` type. Without one, pydantic is not loaded."""
    if output_type is None:
        return None
    from pydantic import TypeAdapter

    return TypeAdapter(output_type)


def result_of(done: Done, adapter: TypeAdapter[Any] | None) -> Result[Any]:
    """Return the result of a prompt that succeeded, or raise PromptError."""
    if error := error_in(done):
        raise PromptError(error, done)
    return Result(
        text=done["text"],
        output=done["structuredOutput"] if adapter is None else _validated(done, adapter),
        session_id=done["sessionId"] or "",
        turns=done["turns"],
        usage=done["usage"],
        cost_usd=done["costUsd"],
        session_cost_usd=done.get("sessionCostUsd"),
        changed_files=done["changedFiles"],
        uncertain_changes=done.get("uncertainChanges", []),
        side_model=done.get("sideModel"),
        denied_actions=done["deniedActions"],
    )


def _validated(done: Done, adapter: TypeAdapter[Any]) -> Any:
    try:
        return adapter.validate_json(done["text"])
    except ValueError as error:  # by a validator that no JSON Schema can express
        raise PromptError(LurusError("schema_violation", str(error)), done) from error
