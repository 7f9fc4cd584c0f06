"""The agent loop: ask the model, run its calls, and go on until it has an answer that stands."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import trio

from lurus_server.agent.budget import Budget
from lurus_server.agent.context.compaction import Compactor
from lurus_server.agent.context.nested import after_calls
from lurus_server.agent.context.recovery import recover
from lurus_server.agent.endings import Endings
from lurus_server.agent.gate import Gate
from lurus_server.agent.repeats import RepeatWatch
from lurus_server.agent.turn import ModelChanged, Turn, TurnRunner
from lurus_server.core.conversation import user_text
from lurus_server.models.base import ModelError
from lurus_server.tools.base import Tool

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock

MAX_CONCURRENT_CALLS = 10


async def run_agent(
    runner: TurnRunner,
    gate: Gate,
    budget: Budget,
    begin_turn: Callable[[], Awaitable[Mapping[str, Tool]]],
    answer_stands: Callable[[str], Awaitable[bool]],
) -> str:
    """Run an agent and return its final answer. Every other ending is an exception.

    `begin_turn` brings the history up to date and gives the tools on offer. `answer_stands` has the
    last word on an answer, and adds the reason to the history if the agent must go on.
    """
    context, recorder = runner.context, runner.context.recorder
    compactor, repeats, endings = Compactor(runner), RepeatWatch(), Endings(context)
    while True:
        await runner.choose_model()
        tools = await begin_turn()
        if news := endings.news():
            recorder.add(user_text(news))
        if await budget.can_spare_summary():
            await compactor.make_room()
        try:
            turn = await _next_turn(runner, compactor)
        except ModelChanged:
            continue
        budget.observe(turn)
        with budget.time_for_calls() as time_for_calls:
            results = await _run_calls(gate, turn.calls, tools)
        runner.complete(turn)
        gate.check_stop()
        if time_for_calls.cancelled_caught:
            recorder.close_turn()
        elif turn.calls:
            if instructions := after_calls(context, turn.calls, results):
                recorder.add({"role": "user", "content": instructions})
            endings.progressed(runner.answer, turn.calls, results)
            if warning := repeats.observe(turn.calls, results):
                recorder.add(user_text(warning))
        elif feedback := endings.feedback(runner.answer, tools, is_last=bool(budget.last)):
            recorder.add(user_text(feedback))
        elif await answer_stands(answer := await budget.accept(runner.answer, endings.whole)):
            return endings.whole(answer)
        await budget.check_subagent()


async def _next_turn(runner: TurnRunner, compactor: Compactor) -> Turn:
    try:
        return await runner.ask()
    except ModelError as error:
        if error.code == "model_rejected":
            if not await recover(runner, compactor, error):
                raise
        elif error.code != "context_overflow" or not await compactor.after_overflow():
            raise
    return await runner.ask()


async def _run_calls(
    gate: Gate, calls: list[ToolCallBlock], tools: Mapping[str, Tool]
) -> list[ToolResultBlock]:
    results: dict[str, ToolResultBlock] = {}

    async def run(call: ToolCallBlock, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()  # left to itself, trio starts tasks in a random order
        results[call["id"]] = await gate.serve(call, tools)

    for group in _groups(calls, tools):
        if len(group) == 1:
            await run(group[0], trio.TASK_STATUS_IGNORED)
        else:
            async with trio.open_nursery() as nursery:
                for call in group:
                    await nursery.start(run, call)
    return [results[call["id"]] for call in calls]


def _groups(calls: list[ToolCallBlock], tools: Mapping[str, Tool]) -> Iterator[list[ToolCallBlock]]:
    """Group neighbouring calls that cannot disturb each other. Any other call runs alone."""
    concurrent = {name for name, tool in tools.items() if tool.concurrent}
    for is_concurrent, run in itertools.groupby(calls, lambda call: call["name"] in concurrent):
        while group := list(itertools.islice(run, MAX_CONCURRENT_CALLS if is_concurrent else 1)):
            yield group
