"""Every line that the daemon may send, apart from results."""

from typing import Any, Literal, NotRequired

from lurus_protocol.common import (
    Approvals,
    AttemptReport,
    Canceller,
    Category,
    Certainty,
    ContextSize,
    Decision,
    Denial,
    Effort,
    Failure,
    FileChange,
    Json,
    Large,
    Line,
    McpState,
    Mode,
    ModelTotals,
    Open,
    SandboxGap,
    SandboxKind,
    SessionCost,
    SettingsChange,
    SkippedFile,
    ThinkingMode,
    Usage,
)


class _Routed(Line):
    id: str | None
    """Your prompt or request that caused it, or null."""
    sessionId: str | None
    """The session's id, or null until the session is open."""
    parentToolUseId: NotRequired[str]
    """On a subagent's events: the Agent call that started it."""


class Address(_Routed):
    """The fields that say which request and session an event belongs to."""

    promptNumber: NotRequired[int]
    """On the events of a prompt that another client sent to a kept session."""


class _System(Address):
    type: Literal["system"]


class Ready(Line):
    """The daemon accepts requests now. A session may not be open yet."""

    type: Literal["ready"]
    protocolVersion: int
    version: str


class WorktreeEntry(Open):
    path: str
    checkout: str
    """The project of which it is a copy, and to which `session_apply` brings its changes."""


class SessionState(SessionCost):
    cwd: Large[str]
    model: str | None
    """The chosen model. Null only where a client reports a failed start."""
    fallbackModel: NotRequired[str]
    """The fallback that answers in its place, while one does."""
    mode: Mode
    thinkingMode: ThinkingMode
    effort: Effort
    maxMode: bool
    approvals: Approvals
    tools: Large[list[str]]
    sandbox: SandboxKind
    sandboxGaps: list[SandboxGap]
    """What this host leaves open, the gravest first."""
    contextTokens: NotRequired[int]
    """The conversation's size, as in `system/turn_complete`. Absent until there is one."""
    contextWindow: NotRequired[int]
    title: NotRequired[str]
    """Absent until the first prompt or a rename."""
    addDirs: NotRequired[Large[list[str]]]
    """The other folders that count as the project, if there are any."""
    worktree: NotRequired[WorktreeEntry]
    keepAlive: NotRequired[bool]
    """True for a kept session, which outlives its clients."""
    unattended: NotRequired[bool]
    """True for a kept session that was opened with `unattended`."""


class Init(_System, SessionState):
    """A session is open and takes prompts."""

    subtype: Literal["init"]
    liveFrom: NotRequired[int]
    """Of a kept session: the first `promptNumber` whose events all come live."""


class Detached(_System):
    """You are no longer attached to this kept session, though you did not ask for that."""

    subtype: Literal["detached"]
    reason: Literal["closed", "died", "behind", "end_of_input"]
    message: str


class RewoundElsewhere(_System):
    """Another client rewound this kept session, or undid that. Read its history again."""

    subtype: Literal["rewound"]
    liveFrom: int
    """As in `system/init`."""


class SettingsChanged(_System, SessionState):
    subtype: Literal["settings_changed"]


class SettingsSaved(_System):
    """Settings became the user's defaults."""

    subtype: Literal["settings_saved"]
    settings: SettingsChange
    path: str


class Notice(_System):
    """Something the user should know, which does not stop the work."""

    subtype: Literal["notice"]
    code: str
    message: Large[str]
    certainty: NotRequired[Certainty]
    """Present if `done` tells the same in `uncertainChanges`. Show only one of the two."""
    toolUseId: NotRequired[str]
    """The call that a `tool_waits` is about."""
    text: NotRequired[Large[str]]
    """The message that a `steer_dropped` is about."""


class SteerQueued(_System):
    """A steering message is stored. Its `user_message` or its `steer_dropped` will follow."""

    subtype: Literal["steer_queued"]
    text: Large[str]


class Progress(_System):
    """A long preparation, such as the download of a local model."""

    subtype: Literal["progress"]
    label: str
    completed: int
    total: int | None


class McpStatus(_System):
    subtype: Literal["mcp_status"]
    server: str
    state: McpState
    message: Large[str]
    needsLogin: bool
    """It failed for want of a login, which `mcp_login` provides."""


class McpLoginStarted(_System):
    """A login waits for the user to open `url`, in a browser on the daemon's machine."""

    subtype: Literal["mcp_login"]
    server: str
    url: str


class Retry(_System):
    subtype: Literal["retry"]
    attempt: int
    maxAttempts: int
    delaySeconds: float
    error: Failure
    model: NotRequired[str]
    """The model that failed, and is asked again after the delay."""


class RateLimit(Open):
    name: str
    """What is counted, in the provider's word, such as `requests`, `tokens` or `input-tokens`."""
    limit: int | None
    remaining: int
    resetSeconds: float | None
    """How long until the whole limit is free again."""


class RateLimits(_System):
    """What a response of the provider's says of the account's rate limits."""

    subtype: Literal["rate_limit"]
    model: str
    limits: list[RateLimit]


class TurnComplete(_System, ContextSize, SessionCost):
    subtype: Literal["turn_complete"]
    turn: int
    model: NotRequired[str]
    """The model that answered, at whose price `costUsd` is."""
    usage: Usage
    costUsd: float | None


class Compacted(_System):
    subtype: Literal["compacted"]
    tokensBefore: int
    tokensAfter: int


class Todo(Open):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class Todos(_System):
    """The model's whole list of steps, which replaces the one before."""

    subtype: Literal["todos"]
    todos: Large[list[Todo]]


class Verified(_System):
    """The prompt's `verify` command ran."""

    subtype: Literal["verified"]
    passed: bool
    output: Large[str]


class JobEntry(Open):
    job: int
    """The job's number within its session."""
    command: str
    """The start of its command, on one line."""
    state: Literal["running", "exited", "stopped"]
    exitCode: int | None
    """Null unless it has exited; negative after a signal."""
    tty: NotRequired[bool]
    """True if it has a terminal, which `job_input` types to."""


class JobChanged(_System, JobEntry):
    """A background job began or ended. Between prompts, its `id` is null."""

    subtype: Literal["job"]


class Accepted(_Routed):
    """The daemon has accepted the prompt and written it to the journal."""

    type: Literal["accepted"]
    promptNumber: int
    title: NotRequired[str]
    """The session's title, if that is new: from its first prompt, or another process's rename."""
    text: NotRequired[Large[str]]
    """The prompt's text, if another client sent it."""
    promptId: NotRequired[str]
    """The `id` that the other client gave it."""


class AttachmentEntry(Open):
    """One of a prompt's `attachments`, without its content."""

    type: Literal["file", "text", "image"]
    path: NotRequired[str]
    startLine: NotRequired[int]
    endLine: NotRequired[int]
    name: NotRequired[str]
    mediaType: NotRequired[str]
    size: NotRequired[int]
    """Of a text or an image, in bytes."""


class UserMessage(_Routed):
    """A steering message reached the model, or a prompt of the history or another client began."""

    type: Literal["user_message"]
    promptNumber: int
    text: Large[str]
    steer: bool
    shell: NotRequired[bool]
    """The text is a command that the user ran."""
    attachments: NotRequired[Large[list[AttachmentEntry]]]


Voice = Literal["text", "thinking", "draft", "subagent_text"]


class Assistant(Address):
    """A fragment of what the model says. Only `text` fragments belong to the answer."""

    type: Literal["assistant"]
    subtype: Voice
    text: str


class _OfTool(Address):
    toolUseId: str


class ToolUseBegin(_OfTool):
    type: Literal["tool_use_begin"]
    name: str


ToolKind = Literal["read", "edit", "search", "command", "fetch", "agent", "other"]
ToolRole = Literal["todos", "plan", "question", "job"]


class CallDescription(Open):
    """The facts that a client needs to show a call of any tool."""

    kind: ToolKind
    title: str
    """One line of up to 1,000 characters: the tool's name, then what the call is about."""
    paths: Large[list[str]]
    """The files and folders that the call names: absolute, with links as they were written."""
    role: NotRequired[ToolRole]
    """For some calls of kind `other`: it sets the todos, offers a plan, asks, or awaits a job."""
    body: NotRequired[Large[str]]
    """The whole of a command, plan, question or subagent's task, with its line ends."""


class ToolInput(_OfTool, CallDescription):
    type: Literal["tool_input"]
    input: Large[Json]


class ToolOutput(_OfTool):
    """A fragment of a running command's output."""

    type: Literal["tool_output"]
    text: str


ToolStatus = Literal["success", "error", "denied", "cancelled"]


class FileEdit(Open):
    path: str
    diff: str


class ToolUseEnd(_OfTool):
    type: Literal["tool_use_end"]
    status: ToolStatus
    output: Large[str]
    """What the model is told."""
    durationMs: NotRequired[int]
    """How long the tool ran, without hooks and approval. Absent if it never started."""
    exitCode: NotRequired[int]
    """Of a command or job that has exited; negative after a signal."""
    path: NotRequired[str]
    """The file that an editing tool changed."""
    diff: NotRequired[Large[str]]
    edits: NotRequired[Large[list[FileEdit]]]
    """Each file, where a call changed several. `path` is then the first, and `diff` covers all."""
    changes: NotRequired[Large[list[FileChange]]]
    """What `diff` says, for each file."""


class Scope(Open):
    """The calls that a lasting decision would allow or deny."""

    decision: Literal["allow_session", "allow_always", "allow_sandboxed", "deny_session"]
    description: str
    rules: list[str]


class Approval(Open):
    toolUseId: str | None
    category: Category
    summary: str
    scopes: Large[list[Scope]]
    tool: NotRequired[str]
    kind: NotRequired[ToolKind]
    """The tool's, as in `tool_input`. The `input` of a `command` has that command in `command`."""
    input: NotRequired[Large[Json]]
    details: NotRequired[Large[str]]
    """Text to show before deciding: why we ask, the plan, or the content that needs consent."""
    path: NotRequired[str]
    diff: NotRequired[Large[str]]
    changes: NotRequired[Large[list[FileChange]]]
    """What `diff` says."""
    before: NotRequired[str]
    """A handle to the file's text before the edit; missing for a new file."""
    after: NotRequired[str]


class ApprovalRequest(Address, Approval):
    type: Literal["approval_request"]
    requestId: str


Resolver = Literal["client", "timeout", "end_of_input", "cancel"]


class ApprovalResolved(Address):
    type: Literal["approval_resolved"]
    requestId: str
    decision: Decision
    by: Resolver


class QuestionRequest(_OfTool):
    """The model asks the user a question. It is open until answered or its tool call ends."""

    type: Literal["question_request"]
    requestId: str
    question: Large[str]
    options: Large[list[str]]


class QuestionResolved(Address):
    """A question in a kept session is no longer open."""

    type: Literal["question_resolved"]
    requestId: str
    answer: Large[str] | None


class ClientToolRequest(_OfTool):
    """The model calls a client's tool. The request is open until answered or the call ends."""

    type: Literal["client_tool_request"]
    requestId: str
    name: str
    input: Large[Json]
    repeated: NotRequired[bool]
    """True if a client that has gone was sent this call, and may have run it."""


class BufferRequest(Address):
    """A request for a file's unsaved text, open until answered or its call or prompt ends."""

    type: Literal["buffer_request"]
    requestId: str
    toolUseId: str | None
    path: str
    """Absolute, with links resolved."""
    save: bool
    """The file is about to be edited: save it first, if it has unsaved text."""


class Outcome(Open):
    status: Literal["success", "error", "cancelled"]
    text: Large[str]
    """The model's last answer."""
    handedBack: NotRequired[bool]
    """True if a limit cut the prompt short, and `text` is the model's report of how far it got."""
    turns: int
    usage: Usage
    costUsd: float | None
    sessionCostUsd: NotRequired[float | None]
    """As in `system/init`. It is absent only from history that earlier releases stored."""
    sideModel: NotRequired[ModelTotals]
    """The side model's part of `usage` and `costUsd`, if it was asked."""
    costEstimated: NotRequired[bool]
    """True if `costUsd` includes an estimate for a request that broke off."""
    deniedActions: Large[list[Denial]]
    changedFiles: Large[list[str]]
    """The files that the prompt changed, relative to the session's folder if inside it."""
    uncertainChanges: NotRequired[Large[list[SkippedFile]]]
    """The doubtful and unknown changes, if there are any. Only a forced rewind takes them back."""
    structuredOutput: Any
    error: Failure | None
    cancelledBy: NotRequired[Canceller | None]
    """Null unless it was cancelled. It is absent only from history that earlier releases stored."""
    attempts: NotRequired[list[AttemptReport]]
    """Only `lurus chat --attempts` adds this. Turns, usage and cost are then those of them all."""


class Done(Address, Outcome):
    """The last event of a prompt."""

    type: Literal["done"]


class Error(Address, Failure):
    type: Literal["error"]


Event = (
    Ready | Init | SettingsChanged | SettingsSaved | Notice | Progress | McpStatus | Retry
    | McpLoginStarted | SteerQueued | RateLimits
    | TurnComplete | Compacted | Verified | Accepted | UserMessage | Assistant | ToolUseBegin
    | ToolInput | ToolOutput | ToolUseEnd | ApprovalRequest | ApprovalResolved | QuestionRequest
    | ClientToolRequest | Done | Error | Todos
    | JobChanged | BufferRequest | Detached | RewoundElsewhere | QuestionResolved
)  # fmt: skip
