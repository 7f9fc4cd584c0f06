"""This folder must have no `__init__.py`, with which it would hide the `mcp` library."""

import shutil
import subprocess

import pytest

from lurus_server.mcp.pool import McpPool
from lurus_server.secrets.masking import Secrets
from support.calls import bare_call
from support.schema import ROOT

EVERYTHING = ROOT / "tests/node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# The server would listen on every interface, and has no way to say which free port it took.
ON_LOOPBACK = """
import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port) {
  return listen.call(this, Number(port), "127.0.0.1", () => console.log(this.address().port));
};
"""


@pytest.fixture
def everything():
    """The entry for the protocol's reference server, over stdio."""
    if not EVERYTHING.exists():
        pytest.skip("needs `npm ci --prefix tests/node`")
    return {"command": shutil.which("node"), "args": [str(EVERYTHING), "stdio"]}


class HttpEverything:
    def __init__(self, node, folder):
        self._preload = folder / "loopback.mjs"
        self._preload.write_text(ON_LOOPBACK)
        self._node = node
        self.port = 0
        self.start()
        self.entry = {"url": f"http://127.0.0.1:{self.port}/mcp"}

    def start(self):
        self._process = subprocess.Popen(
            [self._node, "--import", self._preload, EVERYTHING, "streamableHttp"],
            env={"PORT": str(self.port)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.port = int(next(line for line in self._process.stdout if line.strip().isdigit()))

    def logs(self, text):
        """Wait for a line of its log."""
        return any(text in line for line in self._process.stdout)

    def stop(self):
        with self._process:
            self._process.kill()


@pytest.fixture
def http_everything(everything, tmp_path):
    server = HttpEverything(everything["command"], tmp_path)
    yield server
    server.stop()


class Session:
    """A hold on servers of a pool in this process. Calls go to the one named `s`."""

    def __init__(self, pool, root, secrets, entries, scripts):
        self.statuses = []
        self.servers = pool.connect(
            entries,
            root,
            secrets,
            lambda *status: self.statuses.append(status[:3]),
            scripts=scripts,
        )
        self.servers.report_states()

    async def specs(self):
        await self.servers.wait()
        return {tool.spec["name"]: tool.spec for tool in await self.servers.tools()}

    async def call(self, name, /, **arguments):
        await self.servers.wait()
        [tool] = [t for t in await self.servers.tools() if t.spec["name"] == f"mcp__s__{name}"]
        return await tool.run(bare_call(tool.parse(arguments)))

    async def text(self, name, /, **arguments):
        return (await self.call(name, **arguments)).text

    async def failure(self):
        await self.servers.wait()
        assert await self.servers.tools() == []
        _, state, message = self.statuses[-1]
        assert state == "failed"
        return message

    @property
    def states(self):
        return [state for _, state, _ in self.statuses]


@pytest.fixture
def secrets():
    return Secrets()


@pytest.fixture
async def connect(nursery, secrets, tmp_path, home):
    pool = McpPool(nursery, home)
    return lambda root=tmp_path, scripts=None, **entries: Session(
        pool, root, secrets, entries, scripts
    )
