"""Holds the result of each prompt, and the report of the whole batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from typing_extensions import TypedDict

from lurus.batch.prompts import BatchPrompt
from lurus.client.core import error_in
from lurus.shared.attempts import describe_attempts
from lurus.shared.changes import describe_uncertain
from lurus.shared.progress import describe_denial
from lurus.shared.usage import sum_costs, sum_parts
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.common import AttemptReport, Denial, Failure, ModelTotals, SkippedFile
    from lurus_protocol.events import Done

_TITLE_CHARS = 80


class PromptResult(TypedDict):
    """The outcome of one prompt, as the report and the state file hold it."""

    index: int
    id: str | int | None
    prompt: str
    status: Literal["success", "error"]
    response: str
    structuredOutput: Any
    attachmentNotices: list[str]
    tokens: int
    costUsd: float | None
    sideModel: ModelTotals | None
    durationSeconds: float
    sessionId: str | None
    error: Failure | None
    deniedActions: list[Denial]
    changedFiles: list[str]
    uncertainChanges: list[SkippedFile]
    attempts: list[AttemptReport] | None
    reused: bool
    patch: str | None  # None if the prompt could not write, and empty if nothing changed
    patchFile: str | None
    # Only a state file holds `applying`. `in_place` is for work that was done in the checkout.
    patchStatus: Literal["unapplied", "applying", "applied", "conflict", "in_place"] | None
    checkout: str | None


def new_result(prompt: BatchPrompt) -> PromptResult:
    return {
        "index": prompt.number,
        "id": prompt.id,
        "prompt": prompt.text,
        "status": "success",
        "response": "",
        "structuredOutput": None,
        "attachmentNotices": [],
        "tokens": 0,
        "costUsd": None,
        "sideModel": None,
        "durationSeconds": 0,
        "sessionId": None,
        "error": None,
        "deniedActions": [],
        "changedFiles": [],
        "uncertainChanges": [],
        "attempts": None,
        "reused": False,
        "patch": None,
        "patchFile": None,
        "patchStatus": None,
        "checkout": None,
    }


def take_outcome(result: PromptResult, done: Done) -> None:
    result["response"] = done["text"]
    result["structuredOutput"] = done["structuredOutput"]
    result["tokens"] = done["usage"]["totalTokens"]
    result["costUsd"] = done["costUsd"]
    result["sideModel"] = done.get("sideModel")
    result["deniedActions"] = done["deniedActions"]
    result["changedFiles"] = done["changedFiles"]
    result["uncertainChanges"] = done.get("uncertainChanges", [])
    result["attempts"] = done.get("attempts")
    if error := error_in(done):
        fail(result, error)


def fail(result: PromptResult, error: LurusError) -> None:
    result["status"] = "error"
    result["error"] = error.failure()


def notes_of(result: PromptResult) -> list[str]:
    return [
        *result["attachmentNotices"],
        *map(describe_denial, result["deniedActions"]),
        *describe_uncertain(result["uncertainChanges"]),
        *describe_attempts(result["attempts"] or ()),
    ]


def title(text: str, id_: str | int | None) -> str:
    """Return a prompt's id or else its start, on one line."""
    text = text if id_ is None else str(id_)
    words = " ".join(text[: 10 * _TITLE_CHARS].split())
    return words if len(words) <= _TITLE_CHARS else f"{words[: _TITLE_CHARS - 1]}…"


class BatchReport:
    """The batch's report. It is filled in along the way, so it is ready however the batch ends."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.prompts: list[BatchPrompt] = []  # of this shard
        self.results: dict[int, PromptResult] = {}  # by index
        self.error: LurusError | None = None  # what ended the batch as a whole

    def ordered(self) -> list[PromptResult]:
        return [self.results[index] for index in sorted(self.results)]

    @property
    def failed(self) -> int:
        return sum(result["status"] == "error" for result in self.results.values())

    @property
    def tokens(self) -> int:
        return sum(result["tokens"] for result in self.results.values())

    @property
    def cost(self) -> float | None:
        """Return the total cost, or None if the cost of any answer is unknown."""
        results = self.results.values()
        return sum_costs((each["costUsd"], each["tokens"] or each["response"]) for each in results)

    @property
    def side_model(self) -> ModelTotals | None:
        return sum_parts(result["sideModel"] for result in self.results.values())

    def as_json(self) -> dict[str, object]:
        return {
            "file": self.file,
            "totalPrompts": len(self.prompts),
            "processed": len(self.results),
            "succeeded": len(self.results) - self.failed,
            "failed": self.failed,
            "totalTokens": self.tokens,
            "totalCostUsd": self.cost,
            "sideModel": self.side_model,
            "error": self.error.failure() if self.error else None,
            "results": self.ordered(),
        }
