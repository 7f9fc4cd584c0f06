"""The files that the bot's steps hand to each other."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from lurus_protocol.common import ErrorCode
from lurus_protocol.errors import LurusError

MAX_FILE_BYTES = 32 << 20

Commit = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Pull(BaseModel):
    """Where a pull request stands."""

    head: Commit
    base: Commit
    base_branch: str
    is_fork: bool
    is_open: bool


class Task(BaseModel):
    """What one event asks of the bot."""

    kind: Literal["mention", "issue", "check", "review", "prompt"]
    key: str
    """The same each time that this event is handled."""
    number: int | None = None
    """Of the issue or pull request. Only a prompt can have none."""
    title: str = ""
    description: str = ""
    pull: Pull | None = None
    branch: str
    """The branch to work from: the pull request's, or else the one that a new one goes into."""
    request: str = ""
    """The words of the person who started it."""
    asked_at: AwareDatetime | None = None
    thread: int | None = None
    """The first comment of the review thread in which to answer."""
    run: int | None = None
    """The workflow run that failed."""
    has_comment: bool = True
    is_literal: bool = True

    @property
    def is_read_only(self) -> bool:
        return bool(self.pull and (self.pull.is_fork or not self.pull.is_open))


class Finding(BaseModel):
    path: str
    line: int
    severity: Literal["error", "warning", "note"]
    message: str


class ReviewState(BaseModel):
    """What a whole review leaves for the next. It is stored in the review, on the forge."""

    version: Literal[1] = 1
    series: str
    """A digest of what was asked, since two jobs may review one pull request differently."""
    commit: Commit
    findings: list[Finding]
    """Its own, and the earlier ones that are not mended."""


class Bundle(BaseModel):
    """All that the model's step needs of the forge. With no task, there is nothing to do."""

    version: Literal[1] = 1
    task: Task | None = None
    commit: Commit | None = None
    """The commit to work on. With none, it is the checkout as it stands."""
    material: str = ""
    """Other people's text: the thread, or a failed check's log."""
    earlier: list[ReviewState] = []
    """Oldest first."""


class LineComment(BaseModel):
    path: str
    body: str
    line: int
    side: Literal["LEFT", "RIGHT"]
    start_line: int | None = None
    start_side: Literal["LEFT", "RIGHT"] | None = None


class Review(BaseModel):
    """A review as `lurus review -o github` prints it."""

    event: Literal["COMMENT"] = "COMMENT"
    commit_id: Commit
    body: str
    comments: Annotated[list[LineComment], Field(max_length=1000)]


class Failure(BaseModel):
    code: ErrorCode
    message: str


class Result(BaseModel):
    """What the model's step has made. Its patch lies beside it."""

    version: Literal[1] = 1
    key: str
    commit: Commit | None = None
    """The commit that was worked on."""
    ended_at: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    reply: str = ""
    has_patch: bool = False
    verified_by: str | None = None
    review: Review | None = None
    review_state: ReviewState | None = None
    cost_usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = 0
    failure: Failure | None = None


Stored = TypeVar("Stored", Bundle, Result)


class Folder:
    """The folder that the three steps share."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.bundle, self.result = self.path / "bundle.json", self.path / "result.json"
        self.patch = self.path / "change.patch"

    def write(self, path: Path, data: BaseModel | bytes) -> None:
        content = data if isinstance(data, bytes) else data.model_dump_json(indent=1).encode()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a link must not be followed
            path.write_bytes(content)
        except OSError as error:
            problem = f"Cannot write {path}: {error.strerror}. Name another folder."
            raise LurusError("storage_failed", problem) from None

    def load(self, path: Path, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate_json(self.read(path))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
            remedy = "Run every step with the same version of lurus."
            raise LurusError("storage_corrupt", f"Cannot use {path}: {cause}. {remedy}") from None

    def read(self, path: Path) -> bytes:
        # Through a link, the model's step could have a file of the publishing machine published.
        if os.path.islink(path) or not os.path.isfile(path):
            step = "fetch" if path == self.bundle else "run"
            problem = f"There is no {path.name} in {self.path}, so `lurus bot {step}` did not end."
            raise LurusError("not_found", f"{problem} Its log may say why.")
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise LurusError("storage_failed", f"Cannot read {path}: {error.strerror}.") from None
        if len(data) > MAX_FILE_BYTES:
            problem = f"{path.name} has over {MAX_FILE_BYTES >> 20} MiB. Ask for a smaller change."
            raise LurusError("publish_refused", problem)
        return data
