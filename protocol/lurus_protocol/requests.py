"""Every request that a client may send, each followed by the fields of its result.

A class here that has a `type` and an `id` is a request. One that no class names in `_result_of`
has a result without fields of its own. `scripts/generate.py` makes the schema by these two rules,
and adds to each result the fields of `results.Result`.
"""

from collections.abc import Callable
from typing import Annotated, Literal, NotRequired, TypeVar

from pydantic import Field

from lurus_protocol.common import (
    Activity,
    Approvals,
    Closed,
    ContextSize,
    Count,
    Decision,
    Effort,
    Failure,
    FallbackModels,
    FileChange,
    FilePath,
    HostPattern,
    Id,
    ImageType,
    Json,
    Large,
    McpServer,
    McpState,
    ModelName,
    ModelTotals,
    Open,
    Permissions,
    Positive,
    Prices,
    ProjectPart,
    SandboxGap,
    SandboxKind,
    SessionCost,
    Settings,
    SettingsChange,
    SideModel,
    SkippedFile,
    Usage,
)
from lurus_protocol.events import Event, JobEntry

Text = Annotated[str, Field(pattern=r"\S")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
GitName = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")]

RESULTS: dict[type, type] = {}
"""The fields of the result of each request that has any."""

_Fields = TypeVar("_Fields", bound=type)


def _result_of(request: type) -> Callable[[_Fields], _Fields]:
    def declare(fields: _Fields) -> _Fields:
        RESULTS[request] = fields
        return fields

    return declare


class _Answered(Closed):
    id: Id
    """The request's id, chosen by the client and never used twice with one daemon."""


class _OfSession(_Answered):
    sessionId: NotRequired[Id]
    """The session that the request is for. Default: the session named by the flags."""


class _OfProject(_Answered):
    cwd: NotRequired[FilePath]
    """A folder of the project. Default: the daemon's working folder."""


class _Signal(Closed):
    id: NotRequired[Id]
    """With an id the request gets a `result`; without, only a failure is reported."""


class _Page(Open):
    nextCursor: str | None
    """The `cursor` to send for the next page, or null on the last."""


class FileAttachment(Closed):
    """A file, image or folder listing, under the same policy as the Read tool."""

    type: Literal["file"]
    path: FilePath
    startLine: NotRequired[Count]
    """The first line to attach, counted from 1."""
    endLine: NotRequired[Count]
    """The last line to attach."""


class TextAttachment(Closed):
    type: Literal["text"]
    name: FilePath
    text: str


class ImageAttachment(Closed):
    type: Literal["image"]
    mediaType: ImageType
    data: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]+={0,2}$")]
    """The image's bytes in Base64."""


Attachment = Annotated[
    FileAttachment | TextAttachment | ImageAttachment, Field(discriminator="type")
]


class PromptOptions(Closed, total=False):
    attachments: list[Attachment]
    literal: bool
    """No `/command` or `@path` in `text` is expanded. Set it for text that others wrote."""
    maxTurns: Count
    """Caps the main agent's model requests, retries included."""
    maxCostUsd: Positive
    timeoutSeconds: Positive
    """Caps the prompt's running time, counted from when it starts to run."""
    jsonSchema: Json | bool
    schemaMode: Literal["enforce", "guide"]
    """`guide` only shows the schema to the model. Default: `enforce`."""
    verify: Text
    """A shell command that must pass before the prompt counts as a success."""
    verifyTries: Annotated[int, Field(ge=0, le=2**53 - 1)]
    """How often a failed `verify` goes back to the model. Default: 3."""


class Prompt(_OfSession, PromptOptions):
    type: Literal["prompt"]
    text: Text
    shell: NotRequired[bool]
    """`text` is a command that the user typed, to run unasked and unconfined. No model is asked."""


class Cancel(_Signal):
    """A request to end the session's running and queued prompts."""

    type: Literal["cancel"]
    sessionId: NotRequired[Id]
    promptId: NotRequired[Id]
    """End only the prompt with this `id`. One that is still queued leaves no trace."""
    promptNumber: NotRequired[Count]
    """The same by number, which also reaches another client's prompt in a kept session."""


class Steer(_Signal):
    """A message for the running prompt, added at its next turn boundary."""

    type: Literal["steer"]
    sessionId: NotRequired[Id]
    text: Text
    attachments: NotRequired[list[Attachment]]
    literal: NotRequired[bool]
    """As in `prompt`. Default: that of the running prompt."""


class ApprovalResponse(_Signal):
    type: Literal["approval_response"]
    requestId: Id
    decision: Decision
    message: NotRequired[str]
    """A message that is passed on to the model."""
    input: NotRequired[Json]
    """Replaces the tool's input, and is judged afresh."""
    hunks: NotRequired[Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1)]]
    """Allows only these of the hunks in the request's `changes`, counted from 0."""


class QuestionResponse(_Signal):
    type: Literal["question_response"]
    requestId: Id
    answer: str


class ClientToolResponse(_Signal):
    type: Literal["client_tool_response"]
    requestId: Id
    output: str
    isError: NotRequired[bool]
    images: NotRequired[Annotated[list[ImageAttachment], Field(max_length=20)]]


class BufferResponse(_Signal):
    type: Literal["buffer_response"]
    requestId: Id
    text: NotRequired[str]
    """The whole buffer, only if it is unsaved. After a `save`, this makes the edit fail."""


class Shutdown(_Signal):
    type: Literal["shutdown"]


class ValueRead(_Answered):
    type: Literal["value_read"]
    handle: Id
    offset: NotRequired[Annotated[int, Field(ge=0)]]
    """The `nextOffset` of the previous page."""


@_result_of(ValueRead)
class ValuePage(Open):
    text: str
    """One page of the value. A handle's pages, joined, are the value as JSON."""
    nextOffset: int | None


class ClientTool(Closed):
    """A tool that the client runs. It needs no approval, since the client sees every call."""

    name: Name
    description: str
    inputSchema: Json
    readOnly: NotRequired[bool]
    """Whether the tool changes nothing. Only such tools are offered in `ask` and `plan` modes."""
    optional: NotRequired[bool]
    """In a kept session, a call does not wait for its client, and fails while none is there."""


class RunOptions(Closed, total=False):
    """The options that a resumed or forked session keeps unless given anew, like `mcpServers`."""

    addDirs: list[FilePath]
    permissions: Permissions
    """Rules beside those of the settings."""
    builtinTools: list[str]
    """The built-in tools on offer. Default: all."""
    systemPrompt: str
    """Replaces lurus's own instructions, but not the project's or the facts of the session."""
    appendSystemPrompt: str
    allowHosts: list[HostPattern]
    """Hosts that may be reached unasked: `example.com`, `*.example.com`, or `*` for all."""
    passEnv: list[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]]
    """Variables of the daemon's that commands get too."""
    approvals: Approvals
    """`sandboxed` runs edits and confined commands unasked. Default: the user's, or `ask`."""
    webSearch: bool
    """Offer the provider's own tool for searching the web, where it has one."""
    worktree: bool
    """Work in a copy of the checkout, which lasts until the session is deleted."""
    setup: Text
    """With `worktree`: a command that prepares a new one, outside the sandbox."""
    fallbackModels: FallbackModels
    """The models to ask, in order, while the chosen one cannot answer. Default: the user's."""
    sideModel: SideModel
    """The model for summaries and the `Explore` agent. Default: the user's. Empty for none."""


class SessionOptions(RunOptions, total=False):
    """A session's options. The daemon's flags fill in any left out, but not the session to open."""

    cwd: FilePath
    resume: Id
    resumeLatest: bool
    """Resume the project's most recently used session, as `--continue` does."""
    fork: Id
    """Start a new session from a copy of this one."""
    forkBefore: Count
    """With `fork`: leave out the prompt with this `promptNumber`, and all later ones."""
    newSessionId: Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]
    """An unused UUID for a new session or a fork, if you must name it before it opens."""
    settings: Settings
    persist: bool
    """Whether a new session saves `settings` as the user's defaults. Default: true."""
    trust: bool
    """Trust the project for this session only."""
    projectConfig: bool
    """Whether to load the project's configuration. False loads nothing from the project."""
    configCwd: FilePath
    """Take trust, consent and configuration from this checkout, for work in a copy of it.

    All that changes in the copy during a prompt counts as the prompt's.
    """
    setupTimeoutSeconds: Positive
    """Caps the running time of `setup`."""
    save: bool
    """False leaves nothing of the session on disk once it is closed. Default: true."""
    keepJobs: bool
    """Leave background jobs running when the session closes. It needs `--sandbox external`."""
    keepAlive: bool
    """Keep the session in a daemon of its own, so that it outlives its clients."""
    attachOnly: bool
    """With `resume` or `resumeLatest`: fail with `not_running` unless the session is kept."""
    requireSandbox: bool
    fromPr: Count
    base: GitName
    unattended: bool
    """No person sees approval requests, so the model is offered nothing that needs one."""
    canAnswer: bool
    """The client answers `question_request`, so the model may ask."""
    buffers: bool
    """The client answers `buffer_request`, so the file tools respect unsaved text."""
    tools: list[ClientTool]
    mcpServers: dict[Name, McpServer]


class SessionStart(_Answered, SessionOptions):
    type: Literal["session_start"]


@_result_of(SessionStart)
class SessionStarted(Open):
    sessionId: str


class SettingsUpdate(_OfSession):
    type: Literal["settings_update"]
    settings: SettingsChange
    persist: NotRequired[bool]


class ToolsUpdate(_OfSession):
    """A request to replace the session's client tools."""

    type: Literal["tools_update"]
    tools: list[ClientTool]


class PermissionsChange(_OfSession):
    """A request for the session's rules, after any change. A change applies at once."""

    type: Literal["permissions"]
    add: NotRequired[Permissions]
    """Rules for the rest of this session."""
    remove: NotRequired[list[str]]
    """Rules whose `source` is `session` or `always`."""


RuleSource = Literal["user", "project", "run", "always", "session"]


class RuleEntry(Open):
    rule: str
    effect: Literal["deny", "ask", "allow"]
    source: RuleSource
    """Settings files, the run's options, `allow_always`, or a decision for this session."""


@_result_of(PermissionsChange)
class RuleReport(Open):
    rules: Large[list[RuleEntry]]


class DirAdd(_OfSession):
    """A request to count a folder as the project, like `addDirs`. The session must be idle."""

    type: Literal["dir_add"]
    path: FilePath
    """Absolute, or relative to the session's folder."""


class Commands(_OfSession):
    """A request for the commands that a prompt may start with, as `/name arguments`."""

    type: Literal["commands"]


class CommandEntry(Open):
    name: str
    """The command's name, without the `/`."""
    description: str
    argumentHint: str
    """What to type after the name, such as `[issue]`. It may be empty."""


@_result_of(Commands)
class CommandList(Open):
    commands: Large[list[CommandEntry]]


class SessionList(_OfProject):
    """A request for the stored sessions that hold a prompt, most recently used first."""

    type: Literal["session_list"]
    allProjects: NotRequired[bool]
    query: NotRequired[Annotated[str, Field(max_length=1000)]]
    """Words that must all stand in the title, the user's messages or the answers, in any case."""
    cursor: NotRequired[Id]


class SessionEntry(Open):
    sessionId: str
    cwd: str
    title: str
    createdAt: float
    """When the session was created, in seconds since 1970, like `updatedAt`."""
    updatedAt: float
    state: Activity
    """`waiting` is for an answer, `idle` is open with no prompt, and `closed` is open nowhere."""
    keepAlive: NotRequired[bool]
    """True while it is kept, so that a resume attaches to it."""
    worktree: NotRequired[bool]
    """True if it works in a worktree."""
    match: NotRequired[str]
    """The passage in which a `query` was found, unless the title holds all its words."""


@_result_of(SessionList)
class SessionPage(_Page):
    sessions: Large[list[SessionEntry]]


class SessionRename(_OfSession):
    """A new title for a session. The session may be closed, or open in any process."""

    type: Literal["session_rename"]
    title: Annotated[str, Field(pattern=r"\S", max_length=200)]


@_result_of(SessionRename)
class SessionRenamed(Open):
    title: str
    """The title as it is stored: on one line."""


class SessionHistory(_OfSession):
    """A request for a session's past events. The session need not be open."""

    type: Literal["session_history"]
    before: NotRequired[Count]
    """Leave out the prompt with this number and all later ones, as for a `liveFrom`."""
    cursor: NotRequired[Id]


@_result_of(SessionHistory)
class HistoryPage(_Page):
    events: Large[list[Event]]


class SessionExport(_OfSession):
    type: Literal["session_export"]
    format: NotRequired[Literal["markdown", "jsonl"]]
    """The export's format; `jsonl` is the journal itself. Default: `markdown`."""


@_result_of(SessionExport)
class SessionExported(Open):
    text: Large[str]


class SessionClose(_OfSession):
    type: Literal["session_close"]
    packWorktree: NotRequired[bool]
    """Remove the worktree's files. A resume brings back those that git does not ignore."""


class SessionDetach(_OfSession):
    """A request to leave a kept session, which goes on."""

    type: Literal["session_detach"]


class SessionDelete(_OfSession):
    type: Literal["session_delete"]
    force: NotRequired[bool]
    """Delete it even if its worktree has changes that were never applied."""


class SessionApply(_OfSession):
    """A request to merge a worktree's changes into its checkout. The session need not be open."""

    type: Literal["session_apply"]


@_result_of(SessionApply)
class Applied(Open):
    checkout: str
    files: Large[list[str]]
    """Those that changed, relative to `checkout`: none, if all was there already."""
    deleted: Large[list[str]]
    """Those of `files` that it deleted."""
    keptPaths: Large[list[str]]
    """Where the user's work stays, though a stash or a switch took it out of the worktree."""
    otherRefs: Large[list[str]]
    """The worktree's branches and stashes that hold changes which no apply brings."""
    undoNumber: int | None
    """The number by which `rewind` undoes it. Null if no file changed."""
    needsTrust: NotRequired[bool]
    """True if no trust in the checkout is stored, so that a resume must give `trust`."""


class Context(_OfSession):
    """A request for what fills the main agent's window. It asks no model and changes nothing."""

    type: Literal["context"]


class ContextItem(Open):
    label: str
    """One line of plain text, for people."""
    tokens: int


class ContextPart(ContextItem):
    items: list[ContextItem]
    """Up to five of the largest things in this part, the largest first."""


@_result_of(Context)
class ContextReport(ContextSize):
    compactsAtTokens: int
    """The size above which older messages are summarised."""
    parts: list[ContextPart]
    """In the order to show them. Their tokens are estimates that add up to `contextTokens`."""


class Compact(_OfSession):
    type: Literal["compact"]
    instructions: NotRequired[str]


@_result_of(Compact)
class CompactReport(SessionCost):
    usage: Usage
    """The tokens that the summary took, which no prompt's `done` counts."""
    costUsd: float | None
    sideModel: NotRequired[ModelTotals]
    """As in `done`."""


class Rewind(_OfSession):
    """A request to return the session to before a prompt, or with `undo` to before its rewind."""

    type: Literal["rewind"]
    promptNumber: NotRequired[Count]
    undo: NotRequired[bool]
    """Take back the latest rewind or apply that stands. After later prompts, only its files."""
    undoNumber: NotRequired[Count]
    """With `undo`: take back the rewind, apply or undo that has this number."""
    files: NotRequired[bool]
    """Whether to restore files as well. Default: true."""
    dryRun: NotRequired[bool]
    """Change nothing, and report what would change."""
    force: NotRequired[bool]
    """Also take back uncertain changes, and overwrite later ones. `undo` brings them back."""


class UndoEntry(Open):
    undoNumber: int
    kind: Literal["rewind", "apply", "undo"]
    promptNumber: NotRequired[int]
    """The first prompt that a rewind took back."""
    fileCount: int
    stands: bool
    """Whether it is a rewind or an apply that has not been wholly undone."""
    withConversation: bool
    """Whether undoing it also brings back prompts, as it does until the conversation goes on."""


@_result_of(Rewind)
class Rewound(ContextSize):
    text: Large[str]
    """The prompt that was taken back, to edit and send again."""
    restored: Large[list[str]]
    """Every file that it changed."""
    deleted: Large[list[str]]
    """Those of `restored` that it deleted."""
    byCommands: Large[list[str]]
    """Those of `restored` that changed while a command ran. Show them to a person beforehand."""
    undoNumber: int
    """The number by which it can be undone."""
    undone: NotRequired[UndoEntry]
    """With `undo`: what was taken back."""
    skipped: Large[list[SkippedFile]]
    ignoredPaths: Large[list[str]]
    """What commands changed that git ignores, and that is left out. Up to 100 for each prompt."""
    headMoved: bool
    """Whether git's `HEAD` has moved since. A rewind restores files, and leaves commits."""


class UndoList(_OfSession):
    """A request for the rewinds and applies that can be undone. The session may be closed."""

    type: Literal["undo_list"]


@_result_of(UndoList)
class UndoReport(Open):
    entries: Large[list[UndoEntry]]
    """Oldest first. A plain `undo` takes the last that `stands`."""


class UserSaved(_Signal):
    """The news that the user has saved, created or deleted a file, which no prompt then claims.

    It reaches every session that has the same lurus home, in any process.
    """

    type: Literal["user_saved"]
    sessionId: NotRequired[Id]
    path: FilePath
    """Absolute, or relative to the session's folder."""


class Diff(_OfSession):
    """A request for what a prompt did to files. The session need not be open."""

    type: Literal["diff"]
    promptNumber: NotRequired[Count]
    """Default: the whole session."""
    ignored: NotRequired[bool]
    """Whether to show edits to files that existed already and that git ignores. Default: true."""
    checkOutput: NotRequired[bool]
    """Whether to show files that only `verify` changed. Default: true, and never in a worktree."""
    changes: NotRequired[bool]
    """Whether to add `changes` to the result. Default: false."""
    asFile: NotRequired[bool]
    """For the whole diff of a worktree: leave `diff` empty, and give `patchFile`."""
    summary: NotRequired[bool]
    """Leave `diff` empty, and count the lines of each of the `files`."""


class ChangedFile(Open):
    path: str
    """Relative to the project's root, as in the diff."""
    change: Literal["added", "modified", "deleted"]
    added: NotRequired[int]
    """With `summary`: the number of added lines. A binary file has none, nor `removed`."""
    removed: NotRequired[int]
    binaryLines: NotRequired[int]
    """With `summary`, for a binary file: the number of the patch's lines that encode it."""


@_result_of(Diff)
class DiffReport(Open):
    root: NotRequired[str]
    """With `summary`, if there are `files`: the folder from which their paths start."""
    files: Large[list[ChangedFile]]
    diff: Large[str]
    """A patch that `git apply` takes at the project's root."""
    changes: NotRequired[Large[list[FileChange]]]
    """What `diff` says, for each of its files."""
    skipped: Large[list[SkippedFile]]
    """The changes that `diff` lacks."""
    patchFile: NotRequired[str]
    """With `asFile`: the patch, which lasts until the next such request or the session's end."""
    keptPaths: NotRequired[Large[list[str]]]
    """Where a worktree's patch keeps the user's work, which a stash or a switch took away."""
    otherRefs: NotRequired[Large[list[str]]]
    """A worktree's branches and stashes that hold changes which its patch lacks."""
    ignoredPaths: Large[list[str]]
    """What commands changed that git ignores, and that is left out. Up to 100 for each prompt.

    For a worktree, also its folders of dependencies and the files that only `verify` changed.
    """


class DiffFile(_OfSession):
    """A request for a file's texts before and after a prompt. The session need not be open."""

    type: Literal["diff_file"]
    path: FilePath
    """Absolute, or relative to the project's root."""
    promptNumber: NotRequired[Count]
    """Default: the whole session."""


@_result_of(DiffFile)
class FileTexts(Open):
    before: NotRequired[Large[str]]
    """Absent for a new file, as `after` is for a deleted one."""
    after: NotRequired[Large[str]]
    problem: NotRequired[str]
    """Why there are no texts, as for a binary file."""


class ReviewDiff(_OfSession):
    """A request for a change to review: by default the uncommitted one, with untracked files."""

    type: Literal["review_diff"]
    fromPr: NotRequired[Count]
    base: NotRequired[GitName]
    """Without `fromPr`: take the commits since the branch left this one."""
    head: NotRequired[GitName]
    """With `base` or `since`, and no `fromPr`: the last of those commits. Default: `HEAD`."""
    since: NotRequired[GitName]
    """Take only what is new since this commit. Without `base` or `fromPr`, it is the base too."""


class BranchDiff(_OfProject):
    """A request for what `review_diff` gives of a branch, with no session, hook or MCP server."""

    type: Literal["branch_diff"]
    base: GitName
    head: GitName


class ReviewFile(Open):
    path: str
    """Relative to `root`. In git's quotes if it is not UTF-8."""
    header: str
    """Git's lines that say it is new, deleted, renamed or of another mode."""
    hunks: str


class ReviewScope(Open):
    """What a review takes. Null stands for what is unknown, or does not apply."""

    uncommitted: bool
    base: str | None
    """The name of what the change is to be merged into."""
    fork: str | None
    """The commit at which the change leaves its base."""
    head: str | None
    since: str | None
    """The commit after which the review begins, unless it takes the whole change."""
    commits: int | None
    files: int
    """The changed files, with those that are left out."""


class BaseInstructions(Open):
    path: str
    text: str


@_result_of(BranchDiff)
@_result_of(ReviewDiff)
class ReviewFiles(Open):
    root: str
    source: str
    """Where the diff is from, and whether that was confirmed."""
    commit: str | None
    """The commit whose lines the new side shows, if it is committed and known."""
    contextWindow: int
    files: Large[list[ReviewFile]]
    skipped: Large[list[SkippedFile]]
    """The changed files that are secret, binary, generated or too large."""
    scope: ReviewScope
    notes: Large[list[str]]
    """What a reader must know of the scope, such as why `since` could not be used."""
    wholeFiles: NotRequired[Large[list[ReviewFile]]]
    """If `files` has only what is new: the whole change, on whose lines a forge takes comments."""
    description: Large[str]
    """A pull request's title and text, if `gh` gave them."""
    baseInstructions: Large[list[BaseInstructions]]
    """The base's `AGENTS.md` files that apply to `files`, the outermost first."""


class SessionPrune(_OfProject):
    """A request to delete the closed sessions that have not been used for some time."""

    type: Literal["session_prune"]
    olderThanDays: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    allProjects: NotRequired[bool]
    dryRun: NotRequired[bool]
    force: NotRequired[bool]
    """Also delete the sessions that are `unapplied`."""


@_result_of(SessionPrune)
class SessionsPruned(Open):
    sessionIds: Large[list[str]]
    unapplied: Large[list[str]]
    """The old sessions whose worktrees have changes that were never applied."""


class FileList(_OfProject):
    """A request for the files under `cwd` that git tracks or does not ignore."""

    type: Literal["file_list"]
    cursor: NotRequired[Id]


@_result_of(FileList)
class FilePage(_Page):
    files: Large[list[str]]
    """Relative to `cwd`, and sorted."""


class CheckoutCopy(_OfProject):
    """A request to copy the project's listed files, with a repository that borrows the objects."""

    type: Literal["checkout_copy"]
    path: FilePath
    """The folder to make."""


class PatchApply(_OfProject):
    """A request to merge a patch into the project's files, whole or not at all."""

    type: Literal["patch_apply"]
    patch: NotRequired[Text]
    patchFile: NotRequired[Text]
    """In place of `patch`, the absolute path of one that is too long for a line."""
    sessionId: NotRequired[Id]
    """The session whose `diff` it is, which holds the merge's base and can undo the apply."""
    maybeApplied: NotRequired[bool]
    """An earlier request may have applied it."""


@_result_of(PatchApply)
class PatchApplied(Open):
    files: Large[list[str]]
    """Those that changed: none, if the patch was there already."""


class Verify(_OfProject):
    """A request to run a check in `cwd`, confined as a prompt's `verify` is. No model is asked."""

    type: Literal["verify"]
    command: Text
    settings: NotRequired[Settings]
    """Those of the prompt whose check it is."""
    timeoutSeconds: NotRequired[Positive]


@_result_of(Verify)
class CheckReport(Open):
    passed: bool
    output: Large[str]


class PatchSecrets(_OfProject):
    """A request to find the files to which a patch adds a secret."""

    type: Literal["patch_secrets"]
    patchFile: Text
    """An absolute path."""


@_result_of(PatchSecrets)
class SecretPaths(Open):
    paths: Large[list[str]]


class JobList(_OfSession):
    """A request for the session's running background jobs, and the latest that have ended."""

    type: Literal["job_list"]


@_result_of(JobList)
class JobReport(Open):
    jobs: Large[list[JobEntry]]


class JobStop(_OfSession):
    """A request to stop a background job. It is answered once it has ended."""

    type: Literal["job_stop"]
    job: Count


class JobInput(_OfSession):
    """A request to type to a job's terminal, as the user. No rule or hook applies to it."""

    type: Literal["job_input"]
    job: Count
    text: str
    """The keys, in which a newline is Enter. With none, the request only shows the screen."""
    raw: NotRequired[bool]
    """Answer at once, with a `screen` whose escape codes give its colours and its cursor."""


@_result_of(JobInput)
class JobScreen(Open):
    screen: Large[str]
    """The masked screen, once the program has answered or two seconds have passed."""


class Login(_Answered):
    type: Literal["login"]
    provider: Name
    apiKey: NotRequired[str]
    """The key to store. Left out for a provider that needs none."""
    baseUrl: NotRequired[FilePath]
    model: NotRequired[ModelName]
    """The model to save as the default, with or without `PROVIDER/`."""


class Logout(_Answered):
    type: Literal["logout"]
    provider: NotRequired[Name]
    """The provider whose key to forget. Default: every provider."""


class Status(_OfProject):
    type: Literal["status"]


class ProviderEntry(Open):
    name: str
    baseUrl: str | None
    needsKey: bool
    isCloud: bool
    """Without a key it uses a cloud's own login, so it still needs an account."""
    keySource: Literal["environment", "stored", "command", "cloud"] | None
    keyVariable: str | None
    """The vendor's usual variable, which a login dialogue may offer to copy."""
    suggestedModel: str | None


@_result_of(Status)
class StatusReport(Open):
    version: str
    settings: Settings
    """What a new session in this folder would use."""
    problem: Failure | None
    """Why that model cannot be used, such as `not_logged_in`."""
    providers: Large[list[ProviderEntry]]
    projectRoot: str
    gitFolder: str | None
    """Where the project's repository is kept, or null if the project is no git checkout."""
    trusted: bool
    sandbox: SandboxKind
    sandboxGaps: list[SandboxGap]
    """What this host leaves open, the gravest first."""
    settingsPath: str
    withheldVariables: Large[list[str]]
    """The names of the daemon's variables that commands do not get."""


class Trust(_OfProject):
    type: Literal["trust"]
    action: NotRequired[Literal["show", "grant", "revoke", "list"]]
    """What to do. Default: `show`."""
    consents: NotRequired[list[Id]]
    """With `grant`: the digests, from `show`, of the parts that the user agreed to."""


class PartEntry(Open):
    part: ProjectPart
    origin: NotRequired[str]
    """The files that it comes from, where those are another agent's. Then `part` may recur."""
    content: str
    """What would take effect or run."""
    digest: str
    consented: bool


class ProjectEntry(Open):
    root: str
    trusted: bool
    parts: list[PartEntry]
    allowRules: list[str]
    """The rules that were remembered from `allow_always`."""


@_result_of(Trust)
class TrustReport(Open):
    projects: Large[list[ProjectEntry]]


class Models(_Answered):
    type: Literal["models"]
    provider: NotRequired[Name]
    """The provider whose models to list. Default: the provider of the default model."""
    cursor: NotRequired[Id]


class ModelEntry(Open):
    """A chat model, as a picker shows it. What is unknown is null."""

    name: str
    contextWindow: int | None
    prices: Prices | None
    """The lowest tier. A long request may cost more."""
    vision: bool | None
    efforts: list[Effort]
    """The values of the `effort` setting that lurus passes on to this model."""


@_result_of(Models)
class ModelPage(_Page):
    models: Large[list[str]]
    """The models' names, as the `model` setting takes them."""
    details: Large[list[ModelEntry]]
    """The same models, in the same order."""


class McpAdd(_OfProject):
    type: Literal["mcp_add"]
    name: Name
    server: McpServer
    scope: NotRequired[Literal["user", "project"]]
    """Whose configuration to change. Default: `user`."""


class McpRemove(_OfProject):
    type: Literal["mcp_remove"]
    name: Name
    scope: NotRequired[Literal["user", "project"]]


class McpList(_OfProject):
    type: Literal["mcp_list"]
    check: NotRequired[bool]
    """Start each server that may run, and report its state."""


class McpEntry(Open):
    name: str
    scope: Literal["user", "project"]
    target: str
    """The command line or address, with variables unexpanded."""
    state: McpState | None
    """The server's state: null if unchecked, and `skipped` where trust or consent is missing."""
    message: str
    tools: list[str]
    needsLogin: bool
    """As in `system/mcp_status`."""


@_result_of(McpList)
class McpReport(Open):
    servers: Large[list[McpEntry]]


class _OfMcpServer(_OfProject):
    name: Name
    sessionId: NotRequired[Id]
    """An open session, whose own servers are looked at first."""
    server: NotRequired[McpServer]
    """The entry, for a server that you give in `session_start`. Default: the configured one."""


class McpLogin(_OfMcpServer):
    """A login to a remote server. `system/mcp_login` gives the address for the user to open."""

    type: Literal["mcp_login"]


class McpLogout(_OfMcpServer):
    type: Literal["mcp_logout"]


Response = ApprovalResponse | QuestionResponse | ClientToolResponse | BufferResponse
