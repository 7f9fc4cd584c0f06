"""What the benchmarks share: a scratch user, and a client that does as little as it can."""

import contextlib
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from support.model_server import ModelServer
from support.scratch import LURUS, Scratch

MIB = 2**20
BENCHMARKS = {}


def benchmark(function):
    """A generator of (label, figure) that is given a scratch user and its model."""
    BENCHMARKS[function.__name__] = function
    return function


@contextlib.contextmanager
def scratch_user():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ModelServer() as model:
        model.judge = False
        scratch = Scratch(Path(folder), model.base_url)
        scratch.run("chat", "--trust", "warm the caches")
        yield scratch, model


def timed(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def median_ms(action, runs=9):
    return statistics.median(timed(action) for _ in range(runs))


def ms(value):
    return (
        f"{value:,.0f} ms" if value >= 20 else f"{value:.2g} ms" if value < 1 else f"{value:.1f} ms"
    )


def rss(pid):
    """In MiB, of a process and all below it.

    Until its `exec`, a child reports its parent's memory, which it only borrows.
    """
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            if process.pid == pid or process.cmdline() != psutil.Process(process.ppid()).cmdline():
                total += process.memory_info().rss
    return total / MIB


class Peer:
    """JSON lines to and from a child. Only the lines that are waited for are parsed."""

    def __init__(self, scratch, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [LURUS, *(arguments or ("chat", "--pipe", "--trust"))]
        self.process = subprocess.Popen(command, cwd=scratch.project, env=scratch.env, **pipes)
        self._ids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    @property
    def peak_rss(self):
        """In MiB. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def send(self, **message):
        message = {"id": str(next(self._ids)), **message}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        return message["id"]

    def until(self, *needles):
        for line in self.process.stdout:
            if line.startswith(b'{"type":"approval_request"'):
                request = json.loads(line)["requestId"]
                self.send(type="approval_response", requestId=request, decision="allow_session")
            elif all(needle.encode() in line for needle in needles):
                return json.loads(line)
        raise AssertionError(f"stdout ended before {needles}")

    def request(self, type_, **fields):
        result = self.until(f'"id":"{self.send(type=type_, **fields)}"', '"request":')
        assert result["type"] == "result", result
        return result

    def prompt(self, text="go", **fields):
        self.send(type="prompt", text=text, **fields)
        done = self.until('{"type":"done"')
        assert done["status"] == "success", done
        return done

    def call(self, method, **params):
        """One JSON-RPC request and its result."""
        id_ = self.send(jsonrpc="2.0", method=method, params=params)
        return self.until(f'"id":"{id_}"')["result"]
