"""Declares the API's keyword arguments, and converts them to protocol fields."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from lurus.client.process import Daemon

if TYPE_CHECKING:
    from lurus.api.tools import Tool
    from lurus_protocol import common
    from lurus_protocol.events import ApprovalRequest, Event, QuestionRequest
    from lurus_protocol.requests import Attachment

Path = str | os.PathLike[str]


class ApprovalAnswer(TypedDict):
    """What `on_approval` returns where a bare decision is not enough."""

    decision: common.Decision
    message: NotRequired[str]
    input: NotRequired[dict[str, Any]]


if TYPE_CHECKING:
    Verdict = bool | common.Decision | ApprovalAnswer | None


class DaemonArguments(TypedDict, total=False):
    model: str
    api_key: str
    base_url: str
    env: Mapping[str, str]
    extra_env: Mapping[str, str]
    record: Path


class SettingsArguments(TypedDict, total=False):
    model: str
    mode: common.Mode
    thinking_mode: common.ThinkingMode
    effort: common.Effort
    max_mode: bool


class UpdateArguments(SettingsArguments, total=False):
    approvals: common.Approvals


class SessionArguments(UpdateArguments, total=False):
    cwd: Path
    trust: bool
    project_config: bool
    add_dirs: Sequence[Path]
    permissions: common.Permissions
    builtin_tools: Sequence[str]
    system_prompt: str
    append_system_prompt: str
    save: bool
    allow_hosts: Sequence[str]
    pass_env: Sequence[str]
    require_sandbox: bool
    keep_jobs: bool
    keep_alive: bool
    attach_only: bool
    web_search: bool
    fallback_models: Sequence[str]
    side_model: str
    worktree: bool
    setup: str
    setup_timeout_seconds: float
    resume: str
    resume_latest: bool
    fork: str
    fork_before: int
    from_pr: int
    base: str
    mcp_servers: Mapping[str, common.McpServer]
    tools: Sequence[Tool | Callable[..., object]]
    on_approval: Callable[[ApprovalRequest], Verdict | Awaitable[Verdict]]
    on_question: Callable[[QuestionRequest], str | Awaitable[str]]
    on_event: Callable[[Event], object]


class PromptArguments(TypedDict, total=False):
    attachments: Sequence[Path | Attachment]
    literal: bool
    max_turns: int
    max_cost_usd: float
    timeout_seconds: float
    json_schema: dict[str, Any] | bool
    schema_mode: Literal["enforce", "guide"]
    verify: str
    verify_tries: int
    shell: bool


class OpenArguments(DaemonArguments, SessionArguments, total=False):
    pass


class RunArguments(OpenArguments, PromptArguments, total=False):
    pass


def checked(arguments: Mapping[str, object], shape: type) -> Any:
    """Refuse the arguments that `shape` lacks, and return those that are not None."""
    if unknown := arguments.keys() - shape.__annotations__.keys():
        known = ", ".join(shape.__annotations__)
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}. These are known: {known}.")
    return pick(arguments, shape)


def pick(arguments: Mapping[str, object], shape: type) -> Any:
    """Return the arguments that belong to `shape`, leaving out those that are None."""
    return {k: v for k, v in arguments.items() if k in shape.__annotations__ and v is not None}


def fields_of(arguments: Mapping[str, object]) -> dict[str, Any]:
    """Convert arguments to protocol fields: camelCase names, and paths as strings."""
    return {_camel_case(name): _plain(value) for name, value in arguments.items()}


def start_daemon(arguments: DaemonArguments) -> Daemon:
    # The model goes as a flag, since LURUS_API_KEY serves only the provider named at start.
    given = fields_of(pick(arguments, DaemonArguments))
    flags = [f"--{name}={given[name]}" for name in ("model", "record") if name in given]
    variables = {"LURUS_API_KEY": given.get("apiKey"), "LURUS_BASE_URL": given.get("baseUrl")}
    env = {**given.get("env", os.environ), **given.get("extraEnv", {})}
    env |= {name: value for name, value in variables.items() if value is not None}
    return Daemon(["--no-session", *flags], env)


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
