"""Values that requests and events share."""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import ConfigDict, Field, GetJsonSchemaHandler, with_config
from pydantic_core import CoreSchema
from typing_extensions import TypedDict

Json = dict[str, Any]
Mode = Literal["agent", "ask", "plan"]
ThinkingMode = Literal["on", "off"]
Effort = Literal["low", "medium", "high", "max"]
Approvals = Literal["ask", "sandboxed"]
Decision = Literal[
    "allow_once", "allow_session", "allow_always", "allow_sandboxed", "deny", "deny_session"
]
Category = Literal[
    "edit", "command", "mcp", "outside", "secret", "dangerous", "protected",
    "rule", "trust", "consent", "plan", "network", "credential",
]  # fmt: skip
SandboxKind = Literal["landlock", "sandbox-exec", "none"]
GapCode = Literal[
    "files", "network", "proxy_ports", "loopback_relays", "unix_sockets", "unix_socket_check",
    "signals", "truncation", "metadata", "moves",
]  # fmt: skip
McpState = Literal["starting", "ready", "failed", "skipped"]
ProjectPart = Literal["settings", "hooks", "mcp"]
ImageType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]

ErrorCode = Literal[
    # A line or request that cannot be served.
    "invalid_json", "invalid_utf8", "line_too_long", "unknown_type", "invalid_request",
    "invalid_id", "duplicate_id", "not_found", "not_running", "busy", "shutting_down",
    "interrupted", "detached",
    # Starting a session.
    "usage", "no_model", "unknown_provider", "not_logged_in", "not_trusted", "invalid_settings",
    "no_session", "session_not_found", "session_locked", "no_sandbox", "no_diff",
    # The model.
    "auth_failed", "billing", "rate_limited", "model_not_found", "model_unavailable",
    "model_rejected", "model_refused", "connection_failed", "stream_broken", "stream_stalled",
    "output_limit", "context_overflow", "local_model_failed", "replay_exhausted",
    # A prompt's limits and checks.
    "max_turns", "max_cost", "unknown_price", "timeout", "repeated_call", "invalid_schema",
    "schema_violation", "no_answer", "call_as_text", "verify_failed", "hook_blocked",
    # Worktrees.
    "setup_failed", "patch_conflict", "unapplied_changes",
    # Storage and our own faults.
    "storage_failed", "storage_corrupt", "storage_too_new", "internal",
    # Supplied by clients; `daemon_died` also stands in the history of a killed session.
    "daemon_died", "denied", "findings", "max_parts",
    "forge_failed", "git_failed", "no_change", "publish_refused",
]  # fmt: skip

Canceller = Literal["client", "shutdown", "signal"]
Activity = Literal["running", "waiting", "idle", "closed"]

Id = Annotated[str, Field(min_length=1, max_length=256)]
ModelName = Annotated[str, Field(min_length=1, max_length=1024)]
FallbackModels = Annotated[list[ModelName], Field(max_length=16)]
SideModel = Annotated[str, Field(max_length=1024)]
HostPattern = Annotated[
    str,
    Field(pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]{1,253}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*)$"),
]
FilePath = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=1, le=2**53 - 1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _MayOverflow:
    """A mark for a field that is nullable in the schema only, since our clients refill it."""

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        return {"anyOf": [handler(core), {"type": "null"}], "x-overflow": True}


_T = TypeVar("_T")
Large = Annotated[_T, _MayOverflow()]


@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Closed(TypedDict):
    """An object that clients write. An unknown field is refused."""


@with_config(ConfigDict(use_attribute_docstrings=True))
class Open(TypedDict):
    """An object that the daemon writes. Later versions may add fields."""


class Line(Open):
    overflow: NotRequired[dict[str, str]]
    """Fields that were too large for one line and are null here, each with its handle."""


class Settings(Closed, total=False):
    model: ModelName
    """`PROVIDER/NAME`, or `local`."""
    mode: Mode
    thinkingMode: ThinkingMode
    effort: Effort
    maxMode: bool


class SettingsChange(Settings, total=False):
    approvals: Approvals
    """Applies at once, to a running prompt too."""


class Prices(Open):
    """US dollars for a million tokens of each kind."""

    input: float
    output: float
    cacheRead: float
    cacheWrite: float


class Usage(Open):
    """Token counts. The four kinds are disjoint and add up to `totalTokens`."""

    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    totalTokens: int
    clearedTokens: NotRequired[int]
    """About how many more would have been sent, had no old tool results been cleared."""


class ModelTotals(Open):
    """What one model used."""

    model: str
    usage: Usage
    costUsd: float | None


class ContextSize(Open):
    contextTokens: int
    """The size of the conversation: the provider's last count, and an estimate of the rest."""
    contextWindow: int
    """How many tokens a request may hold."""


class FailureCause(Open):
    code: ErrorCode
    message: str


class SessionCost(Open):
    sessionCostUsd: float | None
    """What all of the session's requests with a known price have cost. Null until there is one."""


class Failure(Open):
    code: ErrorCode
    message: str
    retryable: bool
    """Whether the same request may succeed later with nothing changed."""
    cause: NotRequired[FailureCause]
    """The failure of the last model request, where a limit left no room to try it again."""
    retryAfterSeconds: NotRequired[float]
    """How long the model's provider asks you to wait."""


RunKind = Literal["context", "added", "removed"]


class LineRun(Open):
    """Neighbouring lines of a diff that all stay, come or go."""

    kind: RunKind
    oldLine: int
    """Where the run begins in the old text, counted from 1. It is 0 if that text is empty."""
    newLine: int
    """The same for the new text."""
    text: str
    """The lines, with their line ends."""


class FileChange(Open):
    """One file's diff, ready to draw."""

    path: str
    created: bool
    added: int
    """How many lines."""
    removed: int
    hunks: list[list[LineRun]]
    """Each changed place with its context. An empty or binary file has none."""


Certainty = Literal["doubtful", "unknown"]


class SkippedFile(Open):
    path: str
    reason: str
    certainty: NotRequired[Certainty]
    """Present unless the change is certain, and was left out for another reason.

    `doubtful`: a command of the prompt's ran, but so did someone else, or the content came from a
    place that is not recorded. `unknown`: nobody knows who changed it, or what changed.
    """


class Denial(Open):
    toolUseId: str | None
    tool: str
    category: Category
    summary: str
    reason: str


class AttemptReport(Open):
    """One of the attempts at a prompt, which the command line makes with `--attempts`."""

    number: int
    sessionId: str | None
    """Null if it never began."""
    chosen: bool
    error: Failure | None
    """Null if it passed."""
    changedFiles: list[str]
    """Relative to the project's root."""
    changedTests: list[str]
    """Those of `changedFiles` that existed, and that are tests or that `verify` names."""
    changedLines: int
    tokens: int
    costUsd: float | None


class McpOAuth(Closed, total=False):
    """Settings for a login, for authorization servers that need them."""

    clientId: str
    """Of a client that was registered by hand. By default lurus registers one itself."""
    clientSecret: str
    callbackPort: Annotated[int, Field(ge=1, le=65535)]
    """The browser returns to `http://localhost:PORT/callback`. Default: any free port."""
    scopes: list[str]
    """Default: those that the server names."""


class McpServer(Closed, total=False):
    """A stdio server (`command`) or a streamable HTTP one (`url`), as in `.mcp.json`."""

    type: Literal["stdio", "http"]
    command: str
    args: list[str]
    env: dict[str, str]
    cwd: str
    url: str
    headers: dict[str, str]
    oauth: McpOAuth


class Permissions(Closed, total=False):
    """Permission rules, such as `Bash(npm test *)`."""

    deny: list[str]
    ask: list[str]
    allow: list[str]


class SandboxGap(TypedDict):
    """Something that the sandbox cannot close on this host."""

    code: GapCode
    message: str
    """A sentence for people."""
