"""The `result` of each request but `prompt`. Its `request` field repeats the request's type."""

from typing import Literal, NotRequired

from lurus_protocol.common import (
    ContextSize,
    Effort,
    Failure,
    Large,
    Line,
    McpState,
    Open,
    Prices,
    ProjectPart,
    SandboxKind,
    Settings,
    Usage,
)
from lurus_protocol.events import Event, JobEntry


class Receipt(Line):
    type: Literal["result"]
    id: str


class _Page(Receipt):
    nextCursor: str | None
    """The `cursor` to send for the next page, or null on the last."""


class Acknowledged(Receipt):
    request: Literal[
        "checkout_copy", "buffer_response",
        "cancel", "steer", "approval_response", "question_response", "client_tool_response",
        "shutdown", "settings_update", "tools_update", "session_close", "session_delete",
        "login", "logout", "mcp_add", "mcp_remove", "mcp_login", "mcp_logout", "job_stop",
        "dir_add",
    ]  # fmt: skip


class ValuePage(Receipt):
    request: Literal["value_read"]
    text: str
    """One page of the value. A handle's pages, joined, are the value as JSON."""
    nextOffset: int | None


class SessionStarted(Receipt):
    request: Literal["session_start"]
    sessionId: str


class SessionEntry(Open):
    sessionId: str
    cwd: str
    title: str
    createdAt: float
    """When the session was created, in seconds since 1970, like `updatedAt`."""
    updatedAt: float
    match: NotRequired[str]
    """The passage in which a `query` was found, unless the title holds all its words."""


class SessionRenamed(Receipt):
    request: Literal["session_rename"]
    title: str
    """The title as it is stored: on one line."""


class SessionPage(_Page):
    request: Literal["session_list"]
    sessions: Large[list[SessionEntry]]


class HistoryPage(_Page):
    request: Literal["session_history"]
    events: Large[list[Event]]


class SessionExported(Receipt):
    request: Literal["session_export"]
    text: Large[str]


class SkippedFile(Open):
    path: str
    reason: str


class CompactReport(Receipt):
    request: Literal["compact"]
    usage: Usage
    """The tokens that the summary took, which no prompt's `done` counts."""
    costUsd: float | None


class Rewound(Receipt, ContextSize):
    request: Literal["rewind"]
    text: Large[str]
    """The prompt that was taken back, to edit and send again."""
    restored: Large[list[str]]
    skipped: Large[list[SkippedFile]]
    ignoredPaths: Large[list[str]]
    """What commands changed that git ignores, and that is left out. Up to 100 for each prompt."""
    headMoved: bool
    """Whether git's `HEAD` has moved since. A rewind restores files, and leaves commits."""


class ChangedFile(Open):
    path: str
    """Relative to the project's root, as in the diff."""
    change: Literal["added", "modified", "deleted"]


class DiffReport(Receipt):
    request: Literal["diff"]
    files: Large[list[ChangedFile]]
    diff: Large[str]
    """A patch that `git apply` takes at the project's root."""
    skipped: Large[list[SkippedFile]]
    """The changes that `diff` lacks."""
    ignoredPaths: Large[list[str]]
    """What commands changed that git ignores, and that is left out. Up to 100 for each prompt."""


class FileTexts(Receipt):
    request: Literal["diff_file"]
    before: NotRequired[Large[str]]
    """Absent for a new file, as `after` is for a deleted one."""
    after: NotRequired[Large[str]]
    problem: NotRequired[str]
    """Why there are no texts, as for a binary file."""


class ReviewFile(Open):
    path: str
    """Relative to `root`. In git's quotes if it is not UTF-8."""
    header: str
    """Git's lines that say it is new, deleted, renamed or of another mode."""
    hunks: str


class ReviewFiles(Receipt):
    request: Literal["review_diff"]
    root: str
    source: str
    """Where the diff is from, and whether that was confirmed."""
    commit: str | None
    """The commit whose lines the new side shows, if it is committed and known."""
    contextWindow: int
    files: Large[list[ReviewFile]]
    skipped: Large[list[SkippedFile]]
    """The changed files that are secret, binary, generated or too large."""


class SessionsPruned(Receipt):
    request: Literal["session_prune"]
    sessionIds: Large[list[str]]


class FilePage(_Page):
    request: Literal["file_list"]
    files: Large[list[str]]
    """Relative to `cwd`, and sorted."""


class PatchApplied(Receipt):
    request: Literal["patch_apply"]
    files: Large[list[str]]
    """Those that changed: none, if the patch was there already."""


class JobReport(Receipt):
    request: Literal["job_list"]
    jobs: Large[list[JobEntry]]


RuleSource = Literal["user", "project", "run", "always", "session"]


class RuleEntry(Open):
    rule: str
    effect: Literal["deny", "ask", "allow"]
    source: RuleSource
    """Settings files, the run's options, `allow_always`, or a decision for this session."""


class RuleReport(Receipt):
    request: Literal["permissions"]
    rules: Large[list[RuleEntry]]


class CommandEntry(Open):
    name: str
    """The command's name, without the `/`."""
    description: str
    argumentHint: str
    """What to type after the name, such as `[issue]`. It may be empty."""


class CommandList(Receipt):
    request: Literal["commands"]
    commands: Large[list[CommandEntry]]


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


class StatusReport(Receipt):
    request: Literal["status"]
    version: str
    settings: Settings
    """What a new session in this folder would use."""
    problem: Failure | None
    """Why that model cannot be used, such as `not_logged_in`."""
    providers: Large[list[ProviderEntry]]
    projectRoot: str
    trusted: bool
    sandbox: SandboxKind
    settingsPath: str
    withheldVariables: Large[list[str]]
    """The names of the daemon's variables that commands do not get."""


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


class TrustReport(Receipt):
    request: Literal["trust"]
    projects: Large[list[ProjectEntry]]


class ModelEntry(Open):
    """A chat model, as a picker shows it. What is unknown is null."""

    name: str
    contextWindow: int | None
    prices: Prices | None
    """The lowest tier. A long request may cost more."""
    vision: bool | None
    efforts: list[Effort]
    """The values of the `effort` setting that lurus passes on to this model."""


class ModelPage(_Page):
    request: Literal["models"]
    models: Large[list[str]]
    """The models' names, as the `model` setting takes them."""
    details: Large[list[ModelEntry]]
    """The same models, in the same order."""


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


class McpReport(Receipt):
    request: Literal["mcp_list"]
    servers: Large[list[McpEntry]]


Result = (
    Acknowledged | ValuePage | SessionStarted | SessionPage | HistoryPage | SessionExported
    | CompactReport | Rewound | StatusReport | TrustReport | ModelPage | McpReport
    | JobReport | SessionRenamed | RuleReport
    | CommandList
    | DiffReport | ReviewFiles | FileTexts | SessionsPruned | FilePage | PatchApplied
)  # fmt: skip

Output = Event | Result
