"""One agent's state during one prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_server.agent.context.briefing import Briefing
from lurus_server.agent.context.history import History
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.model_config import ModelConfig
from lurus_server.agent.settings import SessionSettings
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.core.reporter import Reporter
from lurus_server.environment.environment import Environment
from lurus_server.environment.hooks.output import HookOutcome

if TYPE_CHECKING:
    from lurus_protocol.common import ContextSize, Mode
    from lurus_server.config.formats import HookEvent


class ModeSwitch:
    """A prompt's mode, which its agents share. An approved plan changes it, and so can the user."""

    def __init__(self, mode: Mode) -> None:
        self.mode = mode


class AgentContext(NamedTuple):
    """One agent's state during one prompt. A subagent shares all but the last three fields."""

    # The session's.
    environment: Environment
    briefing: Briefing
    toolbox: Toolbox
    settings: SessionSettings
    # The prompt's.
    mode_switch: ModeSwitch
    totals: PromptTotals
    # The agent's.
    model_config: ModelConfig
    recorder: Recorder
    reporter: Reporter

    @property
    def mode(self) -> Mode:
        return self.mode_switch.mode

    @property
    def history(self) -> History:
        return self.recorder.history

    def size(self) -> ContextSize:
        return {"contextTokens": self.history.tokens, "contextWindow": self.model_config.window}

    async def run_hooks(self, event: HookEvent, subject: str = "", /, **fields: Any) -> HookOutcome:
        return await self.environment.hooks.run(event, subject, permission_mode=self.mode, **fields)
