"""The shapes of the JSON files that lurus reads. Import this under `TYPE_CHECKING` only."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from lurus_protocol.common import (
    Approvals,
    Closed,
    Count,
    FallbackModels,
    HostPattern,
    Json,
    McpServer,
    Positive,
    ProjectPart,
    Settings,
    SideModel,
)
from lurus_protocol.common import Permissions as Permissions

HookEvent = Literal[
    "SessionStart", "SessionEnd", "UserPromptSubmit", "PreToolUse", "PermissionRequest",
    "PostToolUse", "PostToolUseFailure", "Notification", "Stop", "SubagentStart", "SubagentStop",
    "PreCompact", "PostCompact",
]  # fmt: skip
# Claude Code has these too. A hook for one is a notice, whereas a misspelt event is an error.
OtherHookEvent = Literal[
    "Setup", "UserPromptExpansion", "PermissionDenied", "PostToolBatch", "MessageDisplay",
    "TaskCreated", "TaskCompleted", "StopFailure", "TeammateIdle", "InstructionsLoaded",
    "ConfigChange", "CwdChanged", "DirectoryAdded", "FileChanged", "WorktreeCreate",
    "WorktreeRemove", "Elicitation", "ElicitationResult",
]  # fmt: skip

Hook = TypedDict(
    "Hook",
    {
        "type": Literal["command", "prompt", "agent", "http", "mcp_tool"],
        "command": NotRequired[str],
        "args": NotRequired[list[str]],
        "timeout": NotRequired[Positive],
        "if": NotRequired[str],
        "async": NotRequired[bool],
        "asyncRewake": NotRequired[bool],
        "shell": NotRequired[str],
        "statusMessage": NotRequired[str],
        "lenient": NotRequired[bool],
        "sandbox": NotRequired[bool],
        # These belong to the types that we do not run. `once` has no effect in settings.
        "prompt": NotRequired[str],
        "model": NotRequired[str],
        "url": NotRequired[str],
        "headers": NotRequired[Json],
        "allowedEnvVars": NotRequired[list[str]],
        "server": NotRequired[str],
        "tool": NotRequired[str],
        "input": NotRequired[Json],
        "once": NotRequired[bool],
    },
)


class HookGroup(Closed):
    """The hooks of one event that share a matcher."""

    matcher: NotRequired[str]
    hooks: list[Hook]


HookTable = dict[Literal[HookEvent, OtherHookEvent], list[HookGroup]]


class SandboxSettings(Closed, total=False):
    """What a project's settings may say of the sandbox."""

    writable: list[str]
    allowHosts: list[HostPattern]


class UserSandboxSettings(SandboxSettings, total=False):
    """What the user's settings may say of the sandbox."""

    readable: list[str]
    passEnv: list[str]


Dollars = Annotated[float, Field(ge=0, le=1e6)]


class PriceSettings(Closed):
    """US dollars for a million tokens of each kind."""

    input: Dollars
    output: Dollars
    cacheRead: NotRequired[Dollars]
    cacheWrite: NotRequired[Dollars]


class ProviderSettings(Closed, total=False):
    """Adds a provider, or changes a built-in one."""

    api: Literal["anthropic", "openai", "openai-chat", "ollama"]
    baseUrl: str
    apiKeyEnv: str
    apiKeyCommand: str
    needsKey: bool
    cloud: Literal["bedrock", "vertex", "azure"]
    region: str
    project: str
    profile: str
    prices: PriceSettings
    headers: dict[str, str]
    contextWindow: Count
    maxOutputTokens: Count
    stallSeconds: Positive
    tokenLimitField: Literal["max_tokens", "max_completion_tokens"]
    streamOptions: bool
    extraBody: Json


class _AnySettings(Settings, total=False):
    """What both the user's and a project's settings may hold."""

    version: int
    permissions: Permissions
    hooks: HookTable


class ProjectSettings(_AnySettings, total=False):
    """`.lurus/settings.json`. It has no place for an address or a key."""

    sandbox: SandboxSettings


class UserSettings(_AnySettings, total=False):
    """The user's `settings.json`."""

    sandbox: UserSandboxSettings
    approvals: Approvals
    providers: dict[str, ProviderSettings]
    mcpServers: dict[str, McpServer]
    maxRetries: Annotated[int, Field(ge=0, le=100)]
    fallbackModels: FallbackModels
    sideModel: SideModel


class McpFile(TypedDict, total=False):
    """`.mcp.json`. Other agents share it, so each server is checked apart, when it starts."""

    mcpServers: dict[str, Json]


class StoredLogin(Closed):
    """A record of the MCP client's OAuth, such as one server's tokens."""

    value: str
    expiresAt: NotRequired[float]


class Credentials(Closed, total=False):
    """`credentials.json`: keys by provider, and logins to MCP servers."""

    version: int
    keys: dict[str, str]
    mcpLogins: dict[str, StoredLogin]


class ProjectTrust(Closed, total=False):
    """What the user has decided about one project."""

    trusted: bool
    consents: dict[Literal[ProjectPart, "claude_settings", "claude_hooks"], str]
    allowRules: list[str]


class KeptGuards(Closed):
    """A project's guarding hooks, as they were before a command changed them."""

    hooks: HookTable
    parts: list[str]  # the digests of the parts that they came from
    scripts: dict[str, str]


class ProjectRecord(Closed, total=False):
    """What keeps a command's change to a project's configuration inert."""

    version: int
    rules: Permissions
    guards: KeptGuards
    written: dict[str, list[str]]
    pinned: dict[str, str]  # each script's digest, from a session's opening until it closes


class TrustFile(Closed, total=False):
    """`trust.json`, by project."""

    version: int
    projects: dict[str, ProjectTrust]
