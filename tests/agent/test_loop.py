"""The loop on its own: a context, a model and a client, with no session or daemon."""

import functools
from types import SimpleNamespace

import pytest
import trio

from lurus_protocol.errors import LurusError, no_usage
from lurus_protocol.flags import DEFAULT_SETTINGS
from lurus_server.agent.agent_context import AgentContext, ModeSwitch
from lurus_server.agent.budget import Budget, Limits
from lurus_server.agent.context.briefing import Briefing
from lurus_server.agent.context.history import History
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.gate import Gate
from lurus_server.agent.loop import run_agent
from lurus_server.agent.settings import SessionSettings
from lurus_server.agent.subagent import run_subagent
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_of, user_text
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace
from lurus_server.models.abilities import ORDINARY
from lurus_server.models.base import ModelError, Reply
from lurus_server.models.retry import Backoff
from lurus_server.policy.access import Access
from lurus_server.tools.base import Tool, ToolResult, tool_spec
from support.environment import Events, environment_of


class ScriptedModel:
    """Each answer is a block, an error, or a function that returns a block."""

    name, provider, abilities = "test/scripted", "test", ORDINARY
    acts_as = name

    def __init__(self, *answers):
        self._answers = list(answers)
        self.told = []  # the last message of each request, if that is the user's

    async def stream(self, epoch, options, listener):
        last = epoch.messages[-1]
        self.told.append(text_of(last["content"]) if last["role"] == "user" else "")
        block = self._answers.pop(0)
        if isinstance(block, Exception):
            raise block
        block = block() if callable(block) else block
        await listener.text(block.get("text", ""))
        return Reply([block], "end", no_usage())

    def context_window(self, options):
        return 100_000

    async def cost(self, usage):
        return None


class Wait(Tool):
    """Moves a mock clock on, a second at a time, so that a deadline can stop it."""

    spec = tool_spec("Wait", "Wait.", {"seconds": {"type": "integer"}})

    def __init__(self, clock):
        self._clock = clock

    def access(self, input_):
        return Access("Wait", "none", "")

    async def run(self, call):
        for _ in range(call.input["seconds"]):
            self._clock.jump(1)
            await trio.lowlevel.checkpoint()
        return ToolResult(f"waited {call.input['seconds']}")


def call(name, **input_):
    return {"type": "tool_call", "id": "c", "name": name, "input": input_}


def says(text):
    return {"type": "text", "text": text}


@pytest.fixture
def agent(scratch, home, nursery):
    """Return a function that gives the budget, the events and the run of an agent."""

    def prepare(model, limits=Limits(), **tools):  # noqa: B008
        root, events = scratch.project, Events()
        workspace = Workspace(root, root, [], scratch.folder / "tmp", scratch.home, home.folders)
        environment, history = environment_of(workspace, home, nursery, events), History()
        briefing, journal = Briefing(environment), environment.journal
        toolbox = Toolbox(environment, briefing, None)
        toolbox.known = lambda known=toolbox.known: known() | tools
        models = SimpleNamespace(
            open=lambda name: model, renewed=lambda same: same, backoff=Backoff()
        )
        given = {**DEFAULT_SETTINGS, "model": model.name}
        settings = SessionSettings(environment, toolbox, history, models, given, frozenset())
        context = AgentContext(
            environment,
            briefing,
            toolbox,
            settings,
            ModeSwitch("agent"),
            PromptTotals(journal),
            settings.model_config,
            Recorder(history, journal),
            Reporter(events, {"id": "1", "sessionId": "s"}),
        )
        context.recorder.add(user_text("Go."))

        async def accept(answer):
            return True

        runner = TurnRunner(context, "text")
        budget = Budget(runner, limits)
        budget.deadline = limits.seconds  # a mock clock starts at 0
        gate = Gate(context, functools.partial(run_subagent, context, budget))
        return budget, events, run_agent(runner, gate, budget, toolbox.all, accept)

    return prepare


def outputs(events):
    return [(each["status"], each["output"]) for each in events if each["type"] == "tool_use_end"]


async def test_an_agent_reads_waits_out_a_failure_and_answers(scratch, agent, autojump_clock):
    scratch.write("a.txt", "hello")
    model = ScriptedModel(
        call("Read", file_path="a.txt"),
        ModelError("rate_limited", "Slow down.", retryable=True, retry_after=60),
        says("It says hello."),
    )
    _, events, run = agent(model)
    assert await run == "It says hello."
    assert outputs(events) == [("success", "1\thello")]
    assert autojump_clock.current_time() == 60


async def test_time_is_told_as_it_runs_out(agent, mock_clock):
    waits = [call("Wait", seconds=seconds) for seconds in (400, 60, 1, 81, 20)]
    model = ScriptedModel(*waits, says("Half done."))
    budget, _, run = agent(model, Limits(seconds=600), Wait=Wait(mock_clock))
    with pytest.raises(LurusError, match="limit of 600 s was nearly reached") as raised:
        await run
    assert (raised.value.code, budget.handed_back) == ("timeout", "Half done.")
    _, early, first, quiet, second, last = model.told
    assert (early, quiet) == ("", "") and "140 seconds" in first and "58 seconds" in second
    assert "last turn" in last


async def test_one_slow_request_does_not_end_a_run_that_has_time(agent, mock_clock):
    def slowly():
        mock_clock.jump(300)
        return call("Wait", seconds=1)

    model = ScriptedModel(slowly, says("Done."))
    _, _, run = agent(model, Limits(seconds=600), Wait=Wait(mock_clock))
    assert (await run, model.told[1]) == ("Done.", "")


async def test_a_call_that_hangs_leaves_time_for_a_subagent_and_its_parent(agent, mock_clock):
    model = ScriptedModel(
        call("Agent", prompt="Look."),
        call("Wait", seconds=10_000),
        says("It hangs."),
        says("The helper says that it hangs."),
    )
    budget, events, run = agent(model, Limits(seconds=600), Wait=Wait(mock_clock))
    with pytest.raises(LurusError):
        await run
    assert budget.handed_back == "The helper says that it hangs."
    (stopped, _), (_, report) = outputs(events)
    assert stopped == "cancelled" and report.endswith("time (timeout). It hands back:\nIt hangs.")
    assert mock_clock.current_time() < 570
