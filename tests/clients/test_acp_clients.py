"""An edit with an approval, a cancel and a reload, through real ACP clients."""

import json
import re
import subprocess

import psutil
import pytest

from support.editor import MODULES, Editors, needs_node_modules
from support.model_server import Call, Reply
from support.processes import all_gone
from support.schema import ROOT

pytestmark = needs_node_modules

PAGE = (ROOT / "docs/editors.md").read_text()


@pytest.fixture
def story(scratch, model):
    path = scratch.write("calc.py", "a - b\n")
    edit = Call("Edit", {"file_path": "calc.py", "old_string": "-", "new_string": "+"})
    model.play(edit, "Fixed.", Reply("Slow", ending="stall"), "Back.")
    yield
    assert path.read_text() == "a + b\n"
    assert len(model.requests) == 4 and "Fixed." in model.requests[-1].assistant_texts


def start(scratch, *command):
    env = scratch.environment({"PATH": f"{scratch.env['PATH']}:{MODULES / '.bin'}"})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=scratch.project, env=env, text=True, **pipes)


def finish(process):
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0, stdout + stderr
    return stdout


def test_the_official_sdk(scratch, story):
    finish(start(scratch, "node", MODULES.parent / "acp_sdk.mjs"))


def test_acpx(scratch, model, story):
    def acpx(*words):
        flags = ["--agent", "lurus acp", "--approve-all", "--format", "json", "--ttl", "1"]
        return start(scratch, "acpx", *flags, *words)

    def its_agents():
        """acpx keeps the agent under a process of its own, which leaves once it is idle."""
        status = json.loads(finish(acpx("status")))
        return [psutil.Process(status["pid"])] if status.get("pid") else []

    finish(acpx("sessions", "new"))
    edited = finish(acpx("prompt", "Fix add"))
    assert f"Trust {scratch.project}" in edited and '"newText":"a + b\\n"' in edited
    slow = acpx("prompt", "Take long")
    model.wait_for(3)
    first = its_agents()
    finish(acpx("cancel"))
    assert '"stopReason":"cancelled"' in finish(slow)
    assert first and all_gone(first)
    reloaded = finish(acpx("prompt", "Go on"))
    assert re.search('"session/(load|resume)"', reloaded) and "Back." in reloaded
    finish(acpx("sessions", "close"))


def test_the_settings_in_the_docs_start_an_agent(scratch):
    zed, jetbrains = (json.loads(text) for text in re.findall(r"```json\n(.*?)```", PAGE, re.S))
    lines = {
        (entry["command"].rpartition("/")[2], *entry["args"])
        for settings in (zed, jetbrains)
        for entry in settings["agent_servers"].values()
    }
    lines.add(re.search(r'command = "(\w+)", args = \{ "(\w+)" \}', PAGE).groups())
    lines.add(re.search(r'default = \{ "(\w+)", "(\w+)" \}', PAGE).groups())
    assert lines == {("lurus", "acp")}
    with Editors(scratch) as editors:
        assert editors(trust=False).hello["protocolVersion"] == 1


def test_the_command_in_the_docs_runs(scratch, model):
    model.script = "A calculator."
    (command,) = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    assert "A calculator." in finish(start(scratch, "bash", "-ec", command))
