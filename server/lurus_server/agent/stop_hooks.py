"""The hooks that may send an agent back to work when it has answered."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_server.agent.context import AgentContext
    from lurus_server.config.formats import HookEvent

MAX_HOOK_OBJECTIONS = 8


class StopHooks:
    """Runs them for one agent, which they may send back a bounded number of times."""

    def __init__(
        self, context: AgentContext, event: HookEvent, agent: str = "", **payload: str
    ) -> None:
        self._context, self._event, self._agent, self._payload = context, event, agent, payload
        self._objections = 0

    async def objection(self, answer: str) -> str | None:
        outcome = await self._context.run_hooks(
            self._event,
            self._agent,
            stop_hook_active=self._objections > 0,
            last_assistant_message=answer,
            **self._payload,
        )
        if outcome.blocked is None or outcome.stop is not None:
            return None
        if self._objections == MAX_HOOK_OBJECTIONS:
            problem = f"A {self._event} hook still objects after {MAX_HOOK_OBJECTIONS} more tries"
            raise LurusError("hook_blocked", f"{problem}: {outcome.blocked}")
        self._objections += 1
        return f"A hook says that you are not finished: {outcome.blocked}"
