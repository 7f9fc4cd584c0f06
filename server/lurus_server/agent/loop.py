"""The agent loop: ask the model, run its calls, and go on until it has an answer that stands."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.agent.compaction import Compactor
from lurus_server.agent.repeats import RepeatWatch
from lurus_server.core.conversation import user_text

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator, Mapping

    from lurus_server.agent.gate import Gate
    from lurus_server.agent.turn import TurnRunner
    from lurus_server.core.conversation import ToolCallBlock, ToolResultBlock
    from lurus_server.tools.base import Tool

MAX_CONCURRENT_CALLS = 10


class Agent(NamedTuple):
    """The main agent or a subagent."""

    caller: TurnRunner  # the model, and the history that it extends
    gate: Gate
    # Before each turn: brings the history up to date, and gives the tools that may be called.
    prepare: Callable[[], Awaitable[Mapping[str, Tool]]]
    # Whether the answer stands. If not, it has added the reason to the history.
    accept: Callable[[str], Awaitable[bool]]


async def run_agent(agent: Agent) -> str:
    """The final answer. Every other ending is an exception."""
    caller = agent.caller
    compactor = Compactor(caller, agent.gate.hooks)
    repeats = RepeatWatch()
    while True:
        tools = await agent.prepare()
        turn = await compactor.ask_with_room()
        results = await _run_calls(agent, turn.calls, tools)
        caller.complete(turn)
        agent.gate.check_stop()
        if not turn.calls:
            if await agent.accept(caller.answer):
                return caller.answer
        elif warning := repeats.observe(turn.calls, results):
            caller.history.add(user_text(warning))


async def _run_calls(
    agent: Agent, calls: list[ToolCallBlock], tools: Mapping[str, Tool]
) -> list[ToolResultBlock]:
    results: dict[str, ToolResultBlock] = {}

    async def run(call: ToolCallBlock) -> None:
        results[call["id"]] = await agent.gate.serve(call, tools)

    for group in _groups(calls, tools):
        if len(group) == 1:
            await run(group[0])
        else:
            async with trio.open_nursery() as nursery:
                for call in group:
                    await nursery.start(_started, run, call)
    return [results[call["id"]] for call in calls]


async def _started(
    run: Callable[[ToolCallBlock], Awaitable[None]],
    call: ToolCallBlock,
    task_status: trio.TaskStatus[None],
) -> None:
    """Trio starts new tasks in random order; this makes calls begin in the model's."""
    task_status.started()
    await run(call)


def _groups(calls: list[ToolCallBlock], tools: Mapping[str, Tool]) -> Iterator[list[ToolCallBlock]]:
    """Neighbours that cannot disturb each other run together; any other call runs alone."""
    group: list[ToolCallBlock] = []
    for call in calls:
        concurrent = call["name"] in tools and tools[call["name"]].concurrent
        if group and (not concurrent or len(group) == MAX_CONCURRENT_CALLS):
            yield group
            group = []
        if concurrent:
            group.append(call)
        else:
            yield [call]
    if group:
        yield group
