"""The loop on its own: a context, a model and a client, with no session or daemon."""

import contextlib
from types import SimpleNamespace

from lurus_protocol.errors import no_usage
from lurus_server.agent.approvals import ApprovalSwitch
from lurus_server.agent.context import AgentContext, ModelConfig, ModeSwitch
from lurus_server.agent.gate import Gate
from lurus_server.agent.history import History
from lurus_server.agent.loop import run_agent
from lurus_server.agent.retry import Backoff
from lurus_server.agent.toolbox import Toolbox
from lurus_server.agent.totals import PromptTotals
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import user_text
from lurus_server.core.reporter import Reporter
from lurus_server.core.spills import SpillFolder
from lurus_server.extensions.hooks import Hooks
from lurus_server.models.base import ModelError, Options, Reply
from lurus_server.secrets.masking import Secrets
from lurus_server.shell.jobs import BackgroundJobs
from support.world import World


class ScriptedModel:
    name, provider, small = "test/scripted", "test", False
    acts_as = name

    def __init__(self, *answers):
        self._answers = list(answers)

    async def stream(self, epoch, options, listener):
        block = self._answers.pop(0)
        if isinstance(block, Exception):
            raise block
        await listener.text(block.get("text", ""))
        return Reply([block], "end", no_usage())

    def context_window(self, options):
        return 100_000

    async def cost(self, usage):
        return None


class Events(list):
    emit = list.append

    async def drained(self):
        pass


async def test_an_agent_reads_waits_out_a_failure_and_answers(tmp_path, autojump_clock):
    world, events, secrets = World(tmp_path), Events(), Secrets()
    world.write("a.txt", "hello")
    model = ScriptedModel(
        {"type": "tool_call", "id": "c", "name": "Read", "input": {"file_path": "a.txt"}},
        ModelError("rate_limited", "Slow down.", retryable=True, retry_after=60),
        {"type": "text", "text": "It says hello."},
    )
    workspace = world.workspace
    context = AgentContext(
        workspace=workspace,
        unattended=True,
        describe_project=None,
        system_prompt=None,
        appended_prompt="",
        instructions="",
        instructions_at=lambda path: [],
        load_commands=None,
        toolbox=Toolbox([], [], can_answer=False),
        load_policy=world.policy,
        save_rules=None,
        approvals=ApprovalSwitch(),
        secrets=secrets,
        spills=SpillFolder(workspace.temp),
        hooks=Hooks(
            [], workspace=workspace, session_id="s", transcript=None, secrets=secrets, notify=None
        ),
        shell=SimpleNamespace(jobs=BackgroundJobs(secrets.mask)),
        client=events,
        has_buffers=False,
        checkpoints=SimpleNamespace(before_write=None, around=lambda *_: contextlib.nullcontext()),
        read_result=None,
        mode_switch=ModeSwitch("agent"),
        totals=PromptTotals(),
        model_config=ModelConfig(model, Options(), None, Backoff(), 1, set()),
        history=History(),
        reporter=Reporter(events, {"id": "1", "sessionId": "s"}),
    )
    context.history.add(user_text("What does a.txt say?"))

    async def accept(answer):
        return True

    answer = await run_agent(
        TurnRunner(context, "text"), Gate(context), context.toolbox.all, accept
    )

    assert answer == "It says hello."
    assert [event["output"] for event in events if event["type"] == "tool_use_end"] == ["1\thello"]
    assert autojump_clock.current_time() == 60
