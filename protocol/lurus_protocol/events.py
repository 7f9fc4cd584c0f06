"""Every line that the daemon may send, apart from results."""

from typing import Any, Literal, NotRequired

from lurus_protocol.common import (
    Approvals,
    Category,
    ContextSize,
    Decision,
    Denial,
    Effort,
    Failure,
    Json,
    Large,
    Line,
    McpState,
    Mode,
    Open,
    SandboxKind,
    SettingsChange,
    ThinkingMode,
    Usage,
)


class Address(Line):
    """The fields that say which request and session an event belongs to."""

    id: str | None
    """The prompt or request that caused it; null for the session named by the flags."""
    sessionId: str | None
    """The session's id, or null until the session is open."""
    parentToolUseId: NotRequired[str]
    """On a subagent's events: the Agent call that started it."""


class _System(Address):
    type: Literal["system"]


class Ready(Line):
    """The daemon accepts requests now. A session may not be open yet."""

    type: Literal["ready"]
    protocolVersion: int
    version: str


class SessionState(Open):
    cwd: Large[str]
    model: str | None
    """The model in use. Null only where a client reports a failed start."""
    mode: Mode
    thinkingMode: ThinkingMode
    effort: Effort
    maxMode: bool
    approvals: Approvals
    tools: Large[list[str]]
    sandbox: SandboxKind
    contextTokens: NotRequired[int]
    """The conversation's size, as in `system/turn_complete`. Absent until there is one."""
    contextWindow: NotRequired[int]
    title: NotRequired[str]
    """Absent until the first prompt or a rename."""
    addDirs: NotRequired[Large[list[str]]]
    """The other folders that count as the project, if there are any."""


class Init(_System, SessionState):
    """A session is open and takes prompts."""

    subtype: Literal["init"]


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


class TurnComplete(_System, ContextSize):
    subtype: Literal["turn_complete"]
    turn: int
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


class JobChanged(_System, JobEntry):
    """A background job began or ended. Between prompts, its `id` is null."""

    subtype: Literal["job"]


class Accepted(Address):
    """The daemon has accepted the prompt and written it to the journal."""

    type: Literal["accepted"]
    promptNumber: int
    title: NotRequired[str]
    """The session's title, if that is new: from its first prompt, or another process's rename."""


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


class UserMessage(Address):
    """A steering message reached the model; in history, also the text of a prompt."""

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


class ToolInput(_OfTool):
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


class Scope(Open):
    """What a lasting decision would allow."""

    decision: Literal["allow_session", "allow_always", "allow_sandboxed"]
    description: str
    rules: list[str]


class Approval(Open):
    toolUseId: str | None
    category: Category
    summary: str
    scopes: Large[list[Scope]]
    tool: NotRequired[str]
    input: NotRequired[Large[Json]]
    details: NotRequired[Large[str]]
    """Text to show before deciding: why we ask, the plan, or the content that needs consent."""
    path: NotRequired[str]
    diff: NotRequired[Large[str]]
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


class ClientToolRequest(_OfTool):
    """The model calls a client's tool. The request is open until answered or the call ends."""

    type: Literal["client_tool_request"]
    requestId: str
    name: str
    input: Large[Json]


class BufferRequest(Address):
    """Asks for a file's unsaved text. It is open until answered, or its call or prompt ends."""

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
    turns: int
    usage: Usage
    costUsd: float | None
    costEstimated: NotRequired[bool]
    """True if `costUsd` includes an estimate for a request that broke off."""
    deniedActions: Large[list[Denial]]
    changedFiles: Large[list[str]]
    """The files that the prompt changed, relative to the session's folder if inside it."""
    structuredOutput: Any
    error: Failure | None


class Done(Address, Outcome):
    """The last event of a prompt."""

    type: Literal["done"]


class Error(Address, Failure):
    type: Literal["error"]


Event = (
    Ready | Init | SettingsChanged | SettingsSaved | Notice | Progress | McpStatus | Retry
    | McpLoginStarted
    | TurnComplete | Compacted | Verified | Accepted | UserMessage | Assistant | ToolUseBegin
    | ToolInput | ToolOutput | ToolUseEnd | ApprovalRequest | ApprovalResolved | QuestionRequest
    | ClientToolRequest | Done | Error | Todos
    | JobChanged | BufferRequest
)  # fmt: skip
