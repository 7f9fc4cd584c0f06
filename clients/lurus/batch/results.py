"""Holds the result of each prompt, and the report of the whole batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from typing_extensions import TypedDict

if TYPE_CHECKING:
    from lurus.batch.prompts import Prompt
    from lurus_protocol.common import Denial, Failure
    from lurus_protocol.errors import LurusError

_TITLE_CHARS = 80


class Result(TypedDict):
    index: int
    prompt: str
    status: Literal["success", "error"]
    response: str
    structuredOutput: Any
    attachmentNotices: list[str]
    tokens: int
    costUsd: float | None
    durationSeconds: float
    sessionId: str | None
    error: Failure | None
    deniedActions: list[Denial]
    reused: bool
    patch: str | None  # None without a worktree, and empty if nothing changed in it
    patchFile: str | None
    # Only a state file holds `applying`.
    patchStatus: Literal["unapplied", "applying", "applied", "conflict"] | None
    checkout: str | None


def new_result(prompt: Prompt) -> Result:
    return {
        "index": prompt.number,
        "prompt": prompt.text,
        "status": "success",
        "response": "",
        "structuredOutput": None,
        "attachmentNotices": [],
        "tokens": 0,
        "costUsd": None,
        "durationSeconds": 0,
        "sessionId": None,
        "error": None,
        "deniedActions": [],
        "reused": False,
        "patch": None,
        "patchFile": None,
        "patchStatus": None,
        "checkout": None,
    }


def fail(result: Result, error: LurusError) -> None:
    result["status"] = "error"
    result["error"] = error.failure()


def title(text: str) -> str:
    """Return the start of a prompt, on one line."""
    words = " ".join(text[: 10 * _TITLE_CHARS].split())
    return words if len(words) <= _TITLE_CHARS else f"{words[: _TITLE_CHARS - 1]}…"


class Report:
    """The batch's report. It is filled in along the way, so it is ready however the batch ends."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.prompts: list[Prompt] = []  # of this shard
        self.results: dict[int, Result] = {}  # by index
        self.error: LurusError | None = None  # what ended the batch as a whole

    def ordered(self) -> list[Result]:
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
        costs = [r["costUsd"] for r in self.results.values() if r["tokens"] or r["response"]]
        return None if None in costs else round(sum(cost or 0 for cost in costs), 10)

    def as_json(self) -> dict[str, object]:
        return {
            "file": self.file,
            "totalPrompts": len(self.prompts),
            "processed": len(self.results),
            "succeeded": len(self.results) - self.failed,
            "failed": self.failed,
            "totalTokens": self.tokens,
            "totalCostUsd": self.cost,
            "error": self.error.failure() if self.error else None,
            "results": self.ordered(),
        }
