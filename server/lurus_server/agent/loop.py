"""The agent loop: ask the model, run its calls, and go on until it has an answer that stands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from lurus_server.agent.compaction import Compactor
from lurus_server.agent.endings import Endings
from lurus_server.agent.repeats import RepeatWatch
from lurus_server.core.conversation import user_text
from lurus_server.models.base import ModelError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator, Mapping

    from lurus_server.agent.gate import Gate
    from lurus_server.agent.turn import Turn, TurnRunner
    from lurus_server.core.conversation import ToolCallBlock, ToolResultBlock
    from lurus_server.tools.base import Tool

MAX_CONCURRENT_CALLS = 10


async def run_agent(
    runner: TurnRunner,
    gate: Gate,
    prepare: Callable[[], Awaitable[Mapping[str, Tool]]],
    accept: Callable[[str], Awaitable[bool]],
) -> str:
    """Run an agent and return its final answer. Every other ending is an exception.

    Before each turn, `prepare` brings the history up to date and gives the tools on offer.
    `accept` says whether an answer stands, and adds the reason to the history if it does not.
    """
    compactor, repeats = Compactor(runner), RepeatWatch()
    endings, history = Endings(runner.context), runner.context.history
    while True:
        tools = await prepare()
        if news := endings.news():
            history.add(user_text(news))
        turn = await _next_turn(runner, compactor)
        results = await _run_calls(gate, turn.calls, tools)
        runner.complete(turn)
        gate.check_stop()
        if turn.calls:
            from lurus_server.agent.nested import after_calls  # a plain prompt makes no call

            if instructions := after_calls(runner.context, turn.calls, results):
                history.add({"role": "user", "content": instructions})
            endings.progressed(turn.calls, results)
            note = repeats.observe(turn.calls, results)
        elif not (note := endings.objection(runner.answer, tools)) and await accept(runner.answer):
            return runner.answer
        if note:
            history.add(user_text(note))


async def _next_turn(runner: TurnRunner, compactor: Compactor) -> Turn:
    await compactor.make_room()
    try:
        return await runner.ask()
    except ModelError as error:
        if error.code == "model_rejected":
            from lurus_server.agent.recovery import recover

            if not await recover(runner, compactor, error):
                raise
        elif error.code != "context_overflow" or not await compactor.after_overflow():
            raise
    return await runner.ask(again=True)


async def _run_calls(
    gate: Gate, calls: list[ToolCallBlock], tools: Mapping[str, Tool]
) -> list[ToolResultBlock]:
    results: dict[str, ToolResultBlock] = {}

    async def run(call: ToolCallBlock) -> None:
        results[call["id"]] = await gate.serve(call, tools)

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
    """Begin a call in the model's order. Left to itself, trio starts tasks in a random one."""
    task_status.started()
    await run(call)


def _groups(calls: list[ToolCallBlock], tools: Mapping[str, Tool]) -> Iterator[list[ToolCallBlock]]:
    """Group neighbouring calls that cannot disturb each other. Any other call runs alone."""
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
