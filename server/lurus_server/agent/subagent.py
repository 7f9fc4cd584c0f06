"""Runs a subagent: the same loop and gate, with a history of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.clearing import clear_and_offer
from lurus_server.agent.context import ModeSwitch
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import run_agent
from lurus_server.agent.stop_hooks import StopHooks
from lurus_server.agent.system_prompt import refresh_epoch
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks, user_text
from lurus_server.core.errors import to_lurus_error
from lurus_server.tools.base import ToolResult

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_server.agent.context import AgentContext, ModelConfig
    from lurus_server.extensions.agents import AgentDefinition
    from lurus_server.tools.base import Tool

DEFAULT_MAX_TURNS = 200
# These concern the whole prompt; the parent could do nothing about them.
_FATAL = ("max_cost", "unknown_price", "storage_failed", "hook_blocked", "internal")


async def run_subagent(parent: AgentContext, name: str, task: str, call_id: str) -> ToolResult:
    definition = parent.toolbox.agents[name]
    history = parent.history.of_subagent(call_id)
    identity = {"agent_id": call_id, "agent_type": name}
    stop_hooks = StopHooks(parent, "SubagentStop", name, **identity)
    available = [*parent.toolbox.known(), *definition.mcp_tools]
    if problem := definition.unusable(available):
        return ToolResult(f"{problem} Use another agent, or do the task yourself.", failed=True)
    if lacking := [*definition.missing(available), *definition.ignored]:
        problem = f"The agent {name} runs without what lurus lacks: {', '.join(lacking)}."
        parent.reporter.notice("config_ignored", problem)
    runner = None

    async def prepare() -> Mapping[str, Tool]:
        offered = await context.toolbox.all(definition.allows)
        tools = {key: tool for key, tool in offered.items() if tool.delegable}
        current = clear_and_offer(context, tools)
        refresh_epoch(context, current, definition.prompt)
        return current

    async def accept(answer: str) -> bool:
        if objection := await stop_hooks.objection(answer):
            history.add(user_text(objection))
        return not objection

    try:
        context = parent._replace(
            model_config=_model_config(parent.model_config, definition, call_id),
            mode_switch=ModeSwitch("ask") if definition.read_only else parent.mode_switch,
            history=history,
            reporter=parent.reporter.of_subagent(call_id),
        )
        runner = TurnRunner(context, "subagent_text", definition.max_turns or DEFAULT_MAX_TURNS)
        started = await context.run_hooks("SubagentStart", name, **identity)
        history.add({"role": "user", "content": text_blocks(started.context, task)}, "prompt")
        with tracing.tracer.agent(context, name):
            return ToolResult(await run_agent(runner, Gate(context), prepare, accept))
    except (LurusError, ExceptionGroup) as error:
        if (failure := to_lurus_error(error)).code in _FATAL:
            raise failure from None
        last = f"\nIts last words: {runner.answer}" if runner and runner.answer else ""
        return ToolResult(f"The subagent failed ({failure.code}): {failure}{last}", failed=True)


def _model_config(parent: ModelConfig, definition: AgentDefinition, call_id: str) -> ModelConfig:
    model = parent.open_model(definition.model) if definition.model else parent.model
    options = parent.options._replace(cache_key=call_id)
    if definition.effort:
        options = options._replace(effort=definition.effort, chosen=options.chosen | {"effort"})
    return parent._replace(model=model, options=options)
