"""Runs a subagent: the same loop and gate, with a history of its own that is not kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent.gate import Gate
from lurus_server.agent.history import History
from lurus_server.agent.loop import Agent, run_agent
from lurus_server.agent.system_prompt import brief
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_blocks, user_text
from lurus_server.core.errors import to_lurus_error
from lurus_server.session.checks import StopHooks
from lurus_server.tools.base import ToolResult

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_server.agent.turn import Line
    from lurus_server.extensions.agents import AgentDefinition
    from lurus_server.session.prompt import PromptRun
    from lurus_server.tools.base import Tool

DEFAULT_MAX_TURNS = 200
# These concern the whole prompt; the parent could do nothing about them.
_FATAL = ("max_cost", "unknown_price", "storage_failed", "hook_blocked", "internal")


async def run_subagent(
    parent: PromptRun, definition: AgentDefinition, task: str, tool_use_id: str
) -> ToolResult:
    session, name = parent.session, definition.name
    equipment = session.equipment
    reporter = parent.caller.reporter.of_subagent(tool_use_id)
    history = History(lambda record: None, call_ids=session.history.call_ids)
    identity = {"agent_id": tool_use_id, "agent_type": name}
    stop_hooks = StopHooks(equipment.hooks, "SubagentStop", name, **identity)
    offered = await session.toolbox.all()
    tools = {
        key: tool for key, tool in offered.items() if tool.delegable and definition.allows(key)
    }
    caller = None

    async def prepare() -> Mapping[str, Tool]:
        return tools

    async def accept(answer: str) -> bool:
        if objection := await stop_hooks.objection(answer):
            history.add(user_text(objection))
        return not objection

    try:
        line = _line(parent, definition, tool_use_id)
        turns = definition.max_turns or DEFAULT_MAX_TURNS
        caller = TurnRunner(line, history, parent.totals, reporter, "subagent_text", turns)
        brief(caller, equipment, session.toolbox, tools, definition.prompt)
        started = await equipment.hooks.run("SubagentStart", name, **identity)
        history.add({"role": "user", "content": text_blocks(started.context, task)}, "prompt")
        gate = Gate(equipment, caller)
        return ToolResult(await run_agent(Agent(caller, gate, prepare, accept)))
    except (LurusError, ExceptionGroup) as error:
        if (failure := to_lurus_error(error)).code in _FATAL:
            raise failure from None
        last = f"\nIts last words: {caller.answer}" if caller and caller.answer else ""
        return ToolResult(f"The subagent failed ({failure.code}): {failure}{last}", failed=True)


def _line(parent: PromptRun, definition: AgentDefinition, tool_use_id: str) -> Line:
    line = parent.caller.line
    model = parent.session.line(definition.model).model if definition.model else line.model
    options = line.options._replace(cache_key=tool_use_id)
    if definition.effort:
        options = options._replace(effort=definition.effort, chosen=options.chosen | {"effort"})
    return line._replace(model=model, options=options)
