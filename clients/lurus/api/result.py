"""The outcomes of a prompt: `Result` for a success, and `PromptError` for anything else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.common import Denial, Failure, Usage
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


class PromptError(LurusError):
    """A prompt that failed or was cancelled. Its `done` says what it had done and cost by then."""

    def __init__(self, failure: Failure, done: Done) -> None:
        super().__init__(failure["code"], failure["message"], retryable=failure["retryable"])
        self.done = done


def result_of(done: Done, output: Value) -> Result[Value]:
    return Result(
        text=done["text"],
        output=output,
        session_id=done["sessionId"] or "",
        turns=done["turns"],
        usage=done["usage"],
        cost_usd=done["costUsd"],
        changed_files=done["changedFiles"],
        denied_actions=done["deniedActions"],
    )
