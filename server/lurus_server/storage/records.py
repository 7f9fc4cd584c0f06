"""The lines of a journal. Import this under `TYPE_CHECKING` only.

`prompt` is the number of the prompt that a record belongs to. Numbers are never reused, so a
rewind is one more record, which hides the earlier ones in a range of numbers.
"""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lurus_protocol.common import Json, Permissions, Settings
from lurus_protocol.events import AttachmentEntry, Outcome, Todo
from lurus_protocol.requests import RunOptions
from lurus_server.core.messages import Message, ShownEdit, ToolCallBlock, ToolResultBlock, ToolSpec


class Header(TypedDict):
    """The first line."""

    kind: Literal["session"]
    version: int
    cwd: str
    createdAt: float


class TitleRecord(TypedDict):
    """The title until a rename. It stands before the first prompt, where a listing finds it."""

    kind: Literal["title"]
    text: str


class SettingsRecord(TypedDict):
    kind: Literal["settings"]
    settings: Settings


class SavedOptions(RunOptions, total=False):
    mcpServers: dict[str, Json]  # each is checked when it starts


class OptionsRecord(TypedDict):
    """The options of the run, from here on."""

    kind: Literal["options"]
    options: SavedOptions


class RulesRecord(TypedDict):
    """All the rules that the user has added during the session, from here on."""

    kind: Literal["rules"]
    permissions: Permissions


class MadeRecord(TypedDict):
    """New entries of /tmp, each with its inode, and secret files, each with its stamp."""

    kind: Literal["made"]
    paths: dict[str, list[int]]


class ScriptsRecord(TypedDict):
    """The version of each project script that hooks and MCP servers may run, from here on."""

    kind: Literal["scripts"]
    versions: dict[str, str]


class CostRecord(TypedDict):
    """What all of the session's requests to models have cost so far."""

    kind: Literal["cost"]
    totalUsd: float


Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
NoteTopic = Literal["secrets", "hookVariables", "heldHooks", "pullRequest", "jobs"]


class NoteRecord(TypedDict):
    """Names the file in the session's folder that holds a topic's value, from here on."""

    kind: Literal["note"]
    topic: NoteTopic
    digest: Digest


FileMode = Annotated[int, Field(ge=0, le=0o177777)]


class StoredEdit(TypedDict):
    """A change of one path. A digest names a content in the session's folder; null is no file."""

    path: Annotated[str, Field(pattern=r"^/[^\x00]*$")]
    pathBytes: NotRequired[Annotated[str, Field(pattern=r"^2f(0[1-9a-f]|[1-9a-f][0-9a-f])*$")]]
    before: Digest | None
    after: Digest | None
    modes: NotRequired[Annotated[list[FileMode], Field(min_length=2, max_length=2)]]
    linked: NotRequired[bool]  # it was written in place, for the sake of its other names
    doubt: NotRequired[Literal["job", "unseen", "session", "saved", "origin"]]
    unsure: NotRequired[bool]  # how version 3 spells the doubt `job`
    byCommand: NotRequired[bool]
    headStayed: NotRequired[bool]  # in a worktree, that command neither stashed nor switched
    byCheck: NotRequired[bool]  # nothing ran but the `verify` command
    project: NotRequired[str]  # the root of the one that the session then worked in


class RewindRecord(TypedDict):
    kind: Literal["rewind"]
    first: int
    last: int
    edits: NotRequired[list[StoredEdit]]  # what it did to files
    undo: NotRequired[bool]  # it cancels the last rewind that stands
    hasRest: NotRequired[bool]  # as an undo, it left out some files


class ApplyRecord(TypedDict):
    """The session's patch was applied to a checkout."""

    kind: Literal["apply"]
    checkout: str
    edits: list[StoredEdit]
    tree: NotRequired[Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]]  # the worktree's, then


class UndoRecord(TypedDict):
    """The files of a rewind, an apply or an undo came back, and the conversation stayed as it was.

    Those three kinds of record are numbered together, from 1, in the order of the journal.
    """

    kind: Literal["undo"]
    of: Annotated[int, Field(ge=1)]
    checkout: NotRequired[str]  # where an apply was made
    edits: list[StoredEdit]
    hasRest: NotRequired[bool]


RestoreRecord = RewindRecord | ApplyRecord | UndoRecord


class _OfPrompt(TypedDict):
    prompt: int


class PromptRecord(_OfPrompt):
    """A prompt that was accepted, and is perhaps still queued."""

    kind: Literal["prompt"]
    id: str
    text: str
    attachments: NotRequired[list[AttachmentEntry]]
    shell: NotRequired[bool]
    cwd: NotRequired[str]  # a resumed session may work elsewhere than its header says


class CommandRecord(_OfPrompt):
    """What came of a `shell` prompt. The model gets it as a message of the user's."""

    kind: Literal["command"]
    call: ToolCallBlock
    result: ToolResultBlock


class RemovedRecord(_OfPrompt):
    """The prompt was taken out of the queue before it began."""

    kind: Literal["removed"]


class SteerRecord(_OfPrompt):
    """Steering as it was sent. A message with the origin `steer` follows if the model gets it."""

    kind: Literal["steer"]
    text: str
    attachments: NotRequired[list[AttachmentEntry]]


class EpochRecord(_OfPrompt):
    kind: Literal["epoch"]
    model: str
    date: str
    orientation: NotRequired[str]  # like `date`, a part of `system` that later epochs keep
    system: str
    tools: list[ToolSpec]
    keepsThinking: NotRequired[bool]  # that of unfinished work, for this model's next epoch


# Without one, a user message is a note of ours and an assistant message is plain text.
Origin = Literal["prompt", "steer", "draft"]


class MessageRecord(_OfPrompt):
    kind: Literal["message"]
    message: Message
    origin: NotRequired[Origin]
    edit: NotRequired[ShownEdit]
    tokens: NotRequired[int]  # on an answer: the provider's count of the conversation so far


class SubagentRecord(_OfPrompt):
    """A message of the subagent that the call `toolUseId` started. No model is sent it again."""

    kind: Literal["subagent"]
    toolUseId: str
    message: Message
    edit: NotRequired[ShownEdit]


class PartialRecord(_OfPrompt):
    """Streamed text. The assistant message that follows replaces it."""

    kind: Literal["partial"]
    text: str


class ClearingRecord(_OfPrompt):
    """The results of these calls leave the model's context."""

    kind: Literal["clearing"]
    toolUseIds: list[str]


class CompactionRecord(_OfPrompt):
    """A summary, which replaces all messages but the last `keep`."""

    kind: Literal["compaction"]
    summary: str
    carried: NotRequired[list[str]]  # the skills and instructions that stay word for word
    keep: Annotated[int, Field(ge=0)]
    tokensBefore: int
    tokensAfter: int


class TodosRecord(_OfPrompt):
    """The model's whole list of steps."""

    kind: Literal["todos"]
    todos: list[Todo]


class EditRecord(_OfPrompt, StoredEdit):
    """An edit. That of an editing tool is recorded before it is made."""

    kind: Literal["edit"]


class CheckpointRecord(_OfPrompt):
    """The prompt is about to change files, or we have lost sight of what it changes."""

    kind: Literal["checkpoint"]
    head: str | None
    commands: bool
    problem: str
    path: NotRequired[str]  # what the problem concerns, if not the project as a whole
    ignored: NotRequired[list[str]]  # paths that commands changed, of which nothing is kept


class DoneRecord(_OfPrompt):
    kind: Literal["done"]
    outcome: Outcome


Record = Annotated[
    CheckpointRecord | ApplyRecord | UndoRecord |
    OptionsRecord | RulesRecord | CommandRecord
    | Header | TitleRecord | SettingsRecord | RewindRecord | PromptRecord | EpochRecord
    | MessageRecord | SubagentRecord | PartialRecord | ClearingRecord
    | CompactionRecord | EditRecord | DoneRecord
    | TodosRecord | RemovedRecord | MadeRecord | ScriptsRecord | CostRecord | NoteRecord
    | SteerRecord,
    Field(discriminator="kind"),
]  # fmt: skip
