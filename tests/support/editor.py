"""Drives a real `lurus acp`, and holds every line that it sends to the official ACP schema."""

import contextlib
import functools
import itertools
import json
import queue
import subprocess
import threading

import jsonschema_rs
import pytest

from support.schema import ROOT
from support.scratch import LURUS

MODULES = ROOT / "tests/node/node_modules"
needs_node_modules = pytest.mark.skipif(
    not MODULES.exists(),
    reason="needs `npm ci --prefix tests/node`",
)

PERMISSION = "session/request_permission"


@functools.cache
def official(method, *endings):
    """The envelope accepts any extension's payload, so each method's own type is checked."""
    schema = json.loads((MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json").read_text())
    types = schema["$defs"]
    if method is None:
        return jsonschema_rs.validator_for({**schema["anyOf"][0], "$defs": types})
    (name,) = (n for n, t in types.items() if t.get("x-method") == method and n.endswith(endings))
    return jsonschema_rs.validator_for({"$ref": f"#/$defs/{name}", "$defs": types})


class Editor:
    def __init__(self, scratch, flags, env, abilities, name):
        self.cwd = str(scratch.project)
        self.stderr = scratch.folder / f"acp-{id(self)}.log"
        with self.stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                [LURUS, "acp", *flags],
                cwd=scratch.home,
                env=scratch.environment(env),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        self.seen, self._methods, self._ids = [], {}, itertools.count(1)
        self._lines = queue.Queue()
        threading.Thread(target=self._pump, daemon=True).start()
        self.serves = {}  # by method, a function from the parameters to the result
        about = {"clientInfo": {"name": name, "version": "1"}} if name else {}
        self.hello = self.call(
            "initialize", protocolVersion=1, clientCapabilities=abilities, **about
        )

    def _pump(self):
        with self.process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(None)

    def write(self, line):
        line = json.dumps({"jsonrpc": "2.0", **line}).encode() if isinstance(line, dict) else line
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self._methods[id_ := next(self._ids)] = method
        self.write({"id": id_, "method": method, "params": params})
        return id_

    def read(self):
        line = self._lines.get(timeout=30)
        assert line, self.stderr.read_text()
        official(None).validate(message := json.loads(line))
        if "method" in message:
            official(message["method"], "Request", "Notification").validate(message["params"])
        elif "result" in message:
            official(self._methods[message["id"]], "Response").validate(message["result"])
        self.seen.append(message)
        if serve := self.serves.get(message.get("method")):
            self.write({"id": message["id"], "result": serve(message["params"])})
        return message

    def until(self, wanted):
        while not wanted(message := self.read()):
            pass
        return message

    def asked(self):
        return self.until(lambda message: message.get("method") == PERMISSION)

    def choose(self, request, option):
        outcome = {"outcome": "selected", "optionId": option}
        self.write({"id": request["id"], "result": {"outcome": outcome}})

    def response(self, id_, *choices):
        """The result or error. Exactly `choices` answer the permission requests on the way."""
        choices = list(choices)
        while not (found := [m for m in self.seen if "method" not in m and m["id"] == id_]):
            if (message := self.read()).get("method") == PERMISSION:
                assert choices, message
                self.choose(message, choices.pop(0))
        assert not choices, found
        return found[0].get("result", found[0].get("error"))

    def call(self, method, **params):
        return self.response(self.send(method, **params))

    def open(self, method="session/new", **params):
        return self.call(method, **{"cwd": self.cwd, "mcpServers": [], **params})

    def new(self, **params):
        return self.open(**params)["sessionId"]

    def begin(self, session, prompt="Go"):
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else prompt
        return self.send("session/prompt", sessionId=session, prompt=blocks)

    def prompt(self, session, prompt="Go", *choices):
        answer = self.response(self.begin(session, prompt), *choices)
        return answer.get("stopReason", answer)

    def cancel(self, session):
        self.write({"method": "session/cancel", "params": {"sessionId": session}})

    def params(self, method):
        return [message["params"] for message in self.seen if message.get("method") == method]

    def updates(self, kind, session=None):
        found = [
            p["update"] for p in self.params("session/update") if session in (None, p["sessionId"])
        ]
        return [update for update in found if update["sessionUpdate"] == kind]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"]["text"] for update in self.updates(kind, session))

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            code = self.process.wait(30)
        finally:
            self.process.kill()
        assert "Traceback" not in self.stderr.read_text(), self.stderr.read_text()
        return code


class Editors(contextlib.ExitStack):
    """Call it to start one. All are closed at the end of a `with` block."""

    def __init__(self, scratch):
        super().__init__()
        self._scratch = scratch

    def __call__(self, *flags, trust=True, env=None, abilities=None, name=None):
        flags = [*flags, *["--trust"] * trust]
        editor = Editor(self._scratch, flags, env, abilities or {}, name)
        self.callback(editor.close)
        return editor


def run(*command, **options):
    """Run a build step or a suite of checks, and fail the test with its output if it fails."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    if finished.returncode:
        pytest.fail(finished.stdout + finished.stderr, pytrace=False)
