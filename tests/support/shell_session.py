"""The shell tools without the gate, which would stop most of these commands before they ran."""

import os
import sys
from unittest import mock

import psutil
import pytest
import trio

from lurus_server.config.home import Home
from lurus_server.core.workspace import Workspace
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.tools.bash import Bash
from lurus_server.tools.job import JobTool
from support.calls import bare_call
from support.environment import environment_of


class Session:
    def __init__(self, scratch, nursery, root=None, state=None, added=(), writable=()):
        self.root = root or scratch.project
        self.state = state or scratch.state
        self.state.mkdir(exist_ok=True)
        self.temp = scratch.folder / "tmp"
        workspace = Workspace(self.root, self.root, added, self.temp, scratch.home, (self.state,))
        with mock.patch.dict(os.environ, LURUS_HOME=str(self.state)):
            home = Home()
        self.environment = environment_of(workspace, home, nursery, sandbox={"writable": writable})
        self.secrets, self.shell = self.environment.secrets, self.environment.shell
        self.tools = {"Bash": Bash(), "Job": JobTool()}
        self.read_only = False
        self.live, self.address = [], {}
        self.printed = trio.Event()

    async def tool_output(self, call_id, text):
        """As the reporter of its own calls."""
        self.live.append(text)
        self.printed.set()

    async def call(self, name, granted="command", **input_):
        tool = self.tools[name]
        mode = "ask" if self.read_only else "agent"
        brings = {
            "mode": mode,
            "environment": self.environment,
            "reporter": self,
            "granted": granted,
        }
        return await tool.run(bare_call(tool.parse(input_), **brings))

    async def bash(self, command, **options):
        return await self.call("Bash", command=command, **options)

    async def ok(self, command, **options):
        """The output of a command that succeeds, with nothing undone."""
        result = await self.bash(command, **options)
        assert (result.failed, result.undone) == (False, ()), result.text
        return result.text

    async def refused(self, command):
        result = await self.bash(command)
        assert result.failed, result.text
        assert "[The sandbox" in result.text
        return result.text


@pytest.fixture
def open_session(scratch, nursery, monkeypatch):
    for name in list(os.environ):
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    for name, value in scratch.env.items():
        monkeypatch.setenv(name, value)
    return lambda **options: Session(scratch, nursery, **options)


@pytest.fixture
def session(open_session):
    return open_session()


@pytest.fixture(scope="session")
def sandbox():
    """Session-wide, so that it sees the environment before `open_session` empties it."""
    if sandbox_kind() == "none":
        required = os.environ.get("LURUS_TEST_REQUIRE_SANDBOX") == "1"
        (pytest.fail if required else pytest.skip)("no sandbox works on this machine")


@pytest.fixture
def landlock_abi(sandbox):
    if sys.platform != "linux":
        pytest.skip("about Landlock")
    import landlockpy

    return landlockpy.abi_version()


@pytest.fixture
def gone():
    """Whether a process ends, given a moment for a signal to arrive."""

    def ends(pid):
        for _ in range(500):
            try:
                process = psutil.Process(int(pid))
                if process.status() == psutil.STATUS_ZOMBIE:
                    return True
                process.wait(0.01)
            except psutil.NoSuchProcess:
                return True
            except psutil.TimeoutExpired:
                pass
        return False

    return ends
