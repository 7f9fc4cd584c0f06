"""Every line that a client may send."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field

from lurus_protocol.common import (
    Approvals,
    Closed,
    Count,
    Decision,
    FilePath,
    HostPattern,
    Id,
    ImageType,
    Json,
    McpServer,
    ModelName,
    Permissions,
    Positive,
    Settings,
    SettingsChange,
)

Text = Annotated[str, Field(pattern=r"\S")]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
GitName = Annotated[str, Field(pattern=r"^[^-\s\x00][^\s\x00]*$")]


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


class Prompt(_OfSession, PromptOptions):
    type: Literal["prompt"]
    text: Text
    shell: NotRequired[bool]
    """`text` is a command that the user typed, to run unasked and unconfined. No model is asked."""


class Cancel(_Signal):
    """Ends the session's running and queued prompts."""

    type: Literal["cancel"]
    sessionId: NotRequired[Id]
    promptId: NotRequired[Id]
    """End only the prompt with this `id`. One that is still queued leaves no trace."""


class Steer(_Signal):
    """Adds a message to the running prompt at its next turn boundary."""

    type: Literal["steer"]
    sessionId: NotRequired[Id]
    text: Text


class ApprovalResponse(_Signal):
    type: Literal["approval_response"]
    requestId: Id
    decision: Decision
    message: NotRequired[str]
    """A message that is passed on to the model."""
    input: NotRequired[Json]
    """Replaces the tool's input, and is judged afresh."""


class QuestionResponse(_Signal):
    type: Literal["question_response"]
    requestId: Id
    answer: str


class ClientToolResponse(_Signal):
    type: Literal["client_tool_response"]
    requestId: Id
    output: str
    isError: NotRequired[bool]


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


class ClientTool(Closed):
    """A tool that the client runs. It needs no approval, since the client sees every call."""

    name: Name
    description: str
    inputSchema: Json
    readOnly: NotRequired[bool]
    """Whether the tool changes nothing. Only such tools are offered in `ask` and `plan` modes."""


class RunOptions(Closed, total=False):
    """What a resumed or forked session keeps unless it is given anew, as it does `mcpServers`."""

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
    save: bool
    """False leaves nothing of the session on disk once it is closed. Default: true."""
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


class SettingsUpdate(_OfSession):
    type: Literal["settings_update"]
    settings: SettingsChange
    persist: NotRequired[bool]


class ToolsUpdate(_OfSession):
    """Replaces the session's client tools."""

    type: Literal["tools_update"]
    tools: list[ClientTool]


class PermissionsChange(_OfSession):
    """Lists the session's rules, after any change. A change applies at once."""

    type: Literal["permissions"]
    add: NotRequired[Permissions]
    """Rules for the rest of this session."""
    remove: NotRequired[list[str]]
    """Rules whose `source` is `session` or `always`."""


class DirAdd(_OfSession):
    """Counts a folder as the project too, as `addDirs` does. The session must be idle."""

    type: Literal["dir_add"]
    path: FilePath
    """Absolute, or relative to the session's folder."""


class Commands(_OfSession):
    """Lists the commands that a prompt may start with, as `/name arguments`."""

    type: Literal["commands"]


class SessionList(_OfProject):
    """Lists the stored sessions that hold a prompt, most recently used first."""

    type: Literal["session_list"]
    allProjects: NotRequired[bool]
    query: NotRequired[Annotated[str, Field(max_length=1000)]]
    """Words that must all stand in the title, the user's messages or the answers, in any case."""
    cursor: NotRequired[Id]


class SessionRename(_OfSession):
    """Gives a session a title. The session may be closed, or open in any process."""

    type: Literal["session_rename"]
    title: Annotated[str, Field(pattern=r"\S", max_length=200)]


class SessionHistory(_OfSession):
    """Reads a session's past events. The session need not be open."""

    type: Literal["session_history"]
    cursor: NotRequired[Id]


class SessionExport(_OfSession):
    type: Literal["session_export"]
    format: NotRequired[Literal["markdown", "jsonl"]]
    """The export's format; `jsonl` is the journal itself. Default: `markdown`."""


class SessionClose(_OfSession):
    type: Literal["session_close"]


class SessionDelete(_OfSession):
    type: Literal["session_delete"]


class Compact(_OfSession):
    type: Literal["compact"]
    instructions: NotRequired[str]


class Rewind(_OfSession):
    """Returns the session to the moment before a prompt, or with `undo` to before its rewind."""

    type: Literal["rewind"]
    promptNumber: NotRequired[Count]
    undo: NotRequired[bool]
    files: NotRequired[bool]
    """Whether to restore files as well. Default: true."""
    dryRun: NotRequired[bool]
    """Change nothing, and report what would change."""
    force: NotRequired[bool]
    """Also overwrite files that something else has changed since. `undo` brings them back."""


class Diff(_OfSession):
    """Shows what a prompt did to files. The session need not be open."""

    type: Literal["diff"]
    promptNumber: NotRequired[Count]
    """Default: the whole session."""
    ignored: NotRequired[bool]
    """Whether to show edits to files that existed already and that git ignores. Default: true."""


class DiffFile(_OfSession):
    """Gives a file's whole texts before and after a prompt. The session need not be open."""

    type: Literal["diff_file"]
    path: FilePath
    """Absolute, or relative to the project's root."""
    promptNumber: NotRequired[Count]
    """Default: the whole session."""


class ReviewDiff(_OfSession):
    """Gives a change to review: by default the uncommitted one, with untracked files."""

    type: Literal["review_diff"]
    fromPr: NotRequired[Count]
    base: NotRequired[GitName]
    """Without `fromPr`: take the commits since the branch left this one."""
    head: NotRequired[GitName]
    """With `base` alone: the last of those commits. Default: `HEAD`."""


class SessionPrune(_OfProject):
    """Deletes the closed sessions that have not been used for some time."""

    type: Literal["session_prune"]
    olderThanDays: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    allProjects: NotRequired[bool]
    dryRun: NotRequired[bool]


class FileList(_OfProject):
    """Lists the files under `cwd` that git tracks or does not ignore."""

    type: Literal["file_list"]
    cursor: NotRequired[Id]


class CheckoutCopy(_OfProject):
    """Copies the project's listed files, with a repository of its own that borrows the objects."""

    type: Literal["checkout_copy"]
    path: FilePath
    """The folder to make."""


class PatchApply(_OfProject):
    """Merges a patch into the project's files, whole or not at all."""

    type: Literal["patch_apply"]
    patch: NotRequired[Text]
    patchFile: NotRequired[Text]
    """In place of `patch`, the absolute path of one that is too long for a line."""
    sessionId: NotRequired[Id]
    """The session whose `diff` it is, which holds the base for a three-way merge."""
    maybeApplied: NotRequired[bool]
    """An earlier request may have applied it."""


class JobList(_OfSession):
    """Lists the session's running background jobs, and the latest that have ended."""

    type: Literal["job_list"]


class JobStop(_OfSession):
    """Stops a background job, and is answered once it has ended."""

    type: Literal["job_stop"]
    job: Count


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


class Trust(_OfProject):
    type: Literal["trust"]
    action: NotRequired[Literal["show", "grant", "revoke", "list"]]
    """What to do. Default: `show`."""
    consents: NotRequired[list[Id]]
    """With `grant`: the digests, from `show`, of the parts that the user agreed to."""


class Models(_Answered):
    type: Literal["models"]
    provider: NotRequired[Name]
    """The provider whose models to list. Default: the provider of the default model."""
    cursor: NotRequired[Id]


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


class _OfMcpServer(_OfProject):
    name: Name
    sessionId: NotRequired[Id]
    """An open session, whose own servers are looked at first."""
    server: NotRequired[McpServer]
    """The entry, for a server that you give in `session_start`. Default: the configured one."""


class McpLogin(_OfMcpServer):
    """Logs in to a remote server. `system/mcp_login` gives the address for the user to open."""

    type: Literal["mcp_login"]


class McpLogout(_OfMcpServer):
    type: Literal["mcp_logout"]


Response = ApprovalResponse | QuestionResponse | ClientToolResponse | BufferResponse

FileRequest = Diff | ReviewDiff | DiffFile | SessionPrune | FileList | CheckoutCopy | PatchApply

Request = Annotated[
    FileRequest |
    Prompt | Cancel | Steer | Response | Shutdown | ValueRead | SessionStart | SettingsUpdate
    | ToolsUpdate | SessionList | SessionHistory | SessionExport | SessionClose | SessionDelete
    | Compact | Rewind | Login | Logout | Status | Trust | Models | McpAdd | McpRemove | McpList
    | McpLogin | McpLogout
    | JobList | JobStop | SessionRename | PermissionsChange | DirAdd
    | Commands,
    Field(discriminator="type"),
]  # fmt: skip
