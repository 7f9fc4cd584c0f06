"""All that one agent has in one prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from pathlib import Path

    from lurus_protocol.common import ContextSize, Mode
    from lurus_protocol.events import Scope
    from lurus_server.agent.approvals import ApprovalSwitch
    from lurus_server.agent.history import History
    from lurus_server.agent.retry import Backoff
    from lurus_server.agent.toolbox import Toolbox
    from lurus_server.agent.totals import PromptTotals
    from lurus_server.checkpoints.tracker import Checkpoints
    from lurus_server.config.formats import HookEvent
    from lurus_server.core.client import Client
    from lurus_server.core.conversation import ToolResultBlock
    from lurus_server.core.reporter import Reporter
    from lurus_server.core.spills import SpillFolder
    from lurus_server.core.workspace import Workspace
    from lurus_server.extensions import Notify
    from lurus_server.extensions.commands import Command
    from lurus_server.extensions.hook_output import HookOutcome
    from lurus_server.extensions.hooks import Hooks
    from lurus_server.extensions.instructions import Section
    from lurus_server.models.base import Model, Options
    from lurus_server.policy.policy import Policy
    from lurus_server.secrets.masking import Secrets
    from lurus_server.shell.shell import Shell


class ModeSwitch:
    """Holds a prompt's mode, which its agents share and an approved plan changes."""

    def __init__(self, mode: Mode, on_change: Callable[[Mode], None] = lambda mode: None) -> None:
        self.mode = mode
        self._on_change = on_change

    def set(self, mode: Mode) -> None:
        self._on_change(mode)  # which may refuse
        self.mode = mode


class ModelConfig(NamedTuple):
    """Says which model an agent asks, and how."""

    model: Model
    options: Options
    open_model: Callable[[str], Model]
    backoff: Backoff
    retries: int | None  # if the user chose a number
    noticed: set[tuple[str, str]]  # the model's notices that the session has had

    @property
    def window(self) -> int:
        return self.model.context_window(self.options)


class AgentContext(NamedTuple):
    """Is one agent in one prompt. A prompt derives it from its session's, a subagent from that."""

    # The session's.
    workspace: Workspace
    instructions: str
    instructions_at: Callable[[Path], list[Section]]  # those for one part of the project
    load_commands: Callable[[Notify, Notify], list[Command]]
    system_prompt: str | None  # in place of ours, for the main agent
    appended_prompt: str
    unattended: bool
    describe_project: Callable[[], Awaitable[str]]
    toolbox: Toolbox
    load_policy: Callable[[], Policy]  # the first request need not wait for its import
    save_rules: Callable[[Scope], Awaitable[None]]  # of a lasting decision
    approvals: ApprovalSwitch
    secrets: Secrets
    spills: SpillFolder
    hooks: Hooks
    shell: Shell
    client: Client
    has_buffers: bool  # the client may hold unsaved text
    checkpoints: Checkpoints
    read_result: Callable[[str], Awaitable[ToolResultBlock | None]]  # from the journal, by its id
    # The prompt's.
    mode_switch: ModeSwitch
    totals: PromptTotals
    # The agent's.
    model_config: ModelConfig
    history: History
    reporter: Reporter

    @property
    def mode(self) -> Mode:
        return self.mode_switch.mode

    @property
    def policy(self) -> Policy:
        return self.load_policy()

    def size(self) -> ContextSize:
        return {"contextTokens": self.history.tokens, "contextWindow": self.model_config.window}

    def mask(self, text: str) -> str:
        """Hide the project's secrets, those of a `.env` that a command just wrote included."""
        self.secrets.scan(self.workspace)
        return self.secrets.mask(text)

    async def run_hooks(self, event: HookEvent, subject: str = "", /, **fields: Any) -> HookOutcome:
        return await self.hooks.run(event, subject, permission_mode=self.mode, **fields)
