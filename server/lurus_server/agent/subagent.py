"""Runs a subagent: the same loop and gate, with a history of its own."""

from __future__ import annotations

from collections.abc import Mapping

from lurus_protocol.errors import LurusError
from lurus_server.agent import tracing
from lurus_server.agent.agent_context import AgentContext, ModeSwitch
from lurus_server.agent.budget import RESOURCES, Budget
from lurus_server.agent.context.clearing import clear_and_offer
from lurus_server.agent.context.history import tokens_in
from lurus_server.agent.context.system_prompt import refresh_epoch
from lurus_server.agent.endings import StopHooks
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import run_agent
from lurus_server.agent.model_config import ModelConfig
from lurus_server.agent.side_model import side_config
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks, user_text
from lurus_server.core.errors import to_lurus_error
from lurus_server.project.agents import AgentDefinition
from lurus_server.tools.agent import EXPLORE
from lurus_server.tools.base import Tool, ToolResult

DEFAULT_MAX_TURNS = 200
_ROOM_TO_SEARCH = 8000  # tokens, beside the instructions and the task
# These concern the whole prompt; the parent could do nothing about them.
_FATAL = ("unknown_price", "storage_failed", "hook_blocked", "internal")


async def run_subagent(
    parent: AgentContext, parents_budget: Budget, name: str, task: str, call_id: str
) -> ToolResult:
    definition = parent.toolbox.agents[name]
    recorder = parent.recorder.of_subagent(call_id)
    identity = {"agent_id": call_id, "agent_type": name}
    stop_hooks = StopHooks(parent, "SubagentStop", name, **identity)
    available = [*parent.toolbox.known(), *definition.mcp_tools]
    if problem := definition.unusable(available):
        return ToolResult(f"{problem} Use another agent, or do the task yourself.", failed=True)
    if lacking := [*definition.missing(available), *definition.ignored]:
        problem = f"The agent {name} runs without what lurus lacks: {', '.join(lacking)}."
        parent.reporter.notice("config_ignored", problem)
    budget: Budget | None = None

    async def begin_turn() -> Mapping[str, Tool]:
        current = clear_and_offer(context, await context.toolbox.of_agent(definition))
        refresh_epoch(context, current, definition.prompt)
        return current

    async def answer_stands(answer: str) -> bool:
        if feedback := await stop_hooks.feedback(answer):
            recorder.add(user_text(feedback))
            if budget:
                budget.has_finished = False
        return not feedback

    try:
        inherited = parent.model_config
        if definition is EXPLORE:
            tokens = tokens_in(parent.briefing.text) + tokens_in(task) + _ROOM_TO_SEARCH
            inherited = await side_config(parent, tokens)
        context = parent._replace(
            model_config=_model_config(inherited, definition, call_id),
            mode_switch=ModeSwitch("ask") if definition.read_only else parent.mode_switch,
            recorder=recorder,
            reporter=parent.reporter.of_subagent(call_id),
        )
        turns = definition.max_turns or DEFAULT_MAX_TURNS
        runner = TurnRunner(context, "subagent_text", turns)
        started = await context.run_hooks("SubagentStart", name, **identity)
        recorder.add({"role": "user", "content": text_blocks(started.context, task)}, "prompt")
        gate = Gate(context)
        with (
            tracing.tracer.agent(context, name),
            parents_budget.of_subagent(runner, turns) as budget,
        ):
            return ToolResult(await run_agent(runner, gate, budget, begin_turn, answer_stands))
    except (LurusError, ExceptionGroup) as error:
        if (failure := to_lurus_error(error)).code in _FATAL:
            raise failure from None
        return ToolResult(_failure_report(failure, budget), failed=True)


def _failure_report(failure: LurusError, budget: Budget | None) -> str:
    report = f"The subagent failed ({failure.code}): {failure}"
    if failure.code in RESOURCES:
        report = f"The subagent ran out of {RESOURCES[failure.code]} ({failure.code})."
    if budget and budget.handed_back:
        return f"{report} It hands back:\n{budget.handed_back}"
    if budget and budget.last_words:
        return f"{report}\nIts last words: {budget.last_words}"
    return report


def _model_config(parent: ModelConfig, definition: AgentDefinition, call_id: str) -> ModelConfig:
    model = parent.source.open(definition.model) if definition.model else None
    options = parent.options._replace(cache_key=call_id)
    if definition.effort:
        options = options._replace(effort=definition.effort, chosen=options.chosen | {"effort"})
    return parent.derive(model=model, options=options)
