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
Decision = Literal["allow_once", "allow_session", "allow_always", "allow_sandboxed", "deny"]
Category = Literal[
    "edit", "command", "mcp", "outside", "secret", "dangerous", "protected",
    "rule", "trust", "consent", "plan", "network", "credential",
]  # fmt: skip
SandboxKind = Literal["landlock", "sandbox-exec", "none"]
McpState = Literal["starting", "ready", "failed", "skipped"]
ProjectPart = Literal["settings", "hooks", "mcp"]
ImageType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]

ErrorCode = Literal[
    # A line or request that cannot be served.
    "invalid_json", "invalid_utf8", "line_too_long", "unknown_type", "invalid_request",
    "invalid_id", "duplicate_id", "not_found", "not_running", "busy", "shutting_down",
    "interrupted",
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
    # Storage and our own faults.
    "storage_failed", "storage_corrupt", "storage_too_new", "internal",
    # Supplied by clients; `daemon_died` also stands in the history of a killed session.
    "daemon_died", "denied", "setup_failed", "patch_conflict", "findings",
]  # fmt: skip

Id = Annotated[str, Field(min_length=1, max_length=256)]
ModelName = Annotated[str, Field(min_length=1, max_length=1024)]
HostPattern = Annotated[
    str,
    Field(pattern=r"^(\*|(\*\.)?[A-Za-z0-9_.-]{1,253}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*)$"),
]
FilePath = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Count = Annotated[int, Field(ge=1, le=2**53 - 1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _MayOverflow:
    """Makes a field nullable in the JSON Schema alone: our clients refill it before use."""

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


class ContextSize(Open):
    contextTokens: int
    """The size of the conversation: the provider's last count, and an estimate of the rest."""
    contextWindow: int
    """How many tokens a request may hold."""


class Failure(Open):
    code: ErrorCode
    message: str
    retryable: bool
    """Whether the same request may succeed later with nothing changed."""


class Denial(Open):
    toolUseId: str | None
    tool: str
    category: Category
    summary: str
    reason: str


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
