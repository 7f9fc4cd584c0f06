"""The TypeScript client: built, installed as a package, and run against the real daemon."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from lurus_protocol import VERSION
from support.editor import MODULES, needs_node_modules
from support.interactive import start_both
from support.model_server import Call, Reply
from support.schema import ROOT
from support.typescript import PACKAGE, build, run

FIX = Call("Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})
COMMONJS = """\
import lurus = require("lurus-client");
const client = new lurus.Client();
client.request("status").then(({ version }) => console.log(version))
  .finally(() => client.dispose());
"""
ANSWERS = {
    "fix": FIX,
    "hello": "Hello.",
    "stall": Reply("Slow", ending="stall"),
    "risky": Reply(calls=[FIX, Call("Bash", {"command": "git reset --hard"})]),
    "tools": Reply(
        calls=[
            Call("size", {"text": "é\u2028" * 20_000}),
            Call("broken", {}),
            Call("AskUser", {"question": "Which?", "options": ["red", "blue"]}),
            FIX,
        ]
    ),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    (example,) = re.findall(r"```ts\n(.*?)```", (ROOT / "docs/typescript.md").read_text(), re.S)
    sources = {
        "extension.mts": (MODULES.parent / "extension.mts").read_text(),
        "example.mts": example,
        "commonjs.cts": COMMONJS,
    }
    return build(tmp_path_factory.mktemp("extension"), sources)


@pytest.fixture
def node(built, scratch, model):
    def answer(request):
        if request.body["messages"][-1]["role"] == "tool":
            return "Finished."
        return ANSWERS[request.user_texts[-1].split()[-1]]

    model.script = answer
    scratch.write("calc.py", "# Longer than a line of the protocol.\n" * 3000 + "a - b\n")
    return lambda script, *arguments, **env: run(
        "node", built / script, *arguments, cwd=scratch.project, env=scratch.environment(env)
    )


def test_the_types_match_the_schema():
    script = runpy.run_path(str(ROOT / "scripts/generate_typescript.py"))
    current = script["TARGET"].read_text()
    assert current == script["generated"](), "run: python scripts/generate_typescript.py"
    package = json.loads((PACKAGE / "package.json").read_text())
    assert (package["version"], package.get("dependencies")) == (VERSION, None)


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (MODULES.parent / "package-lock.json").read_text()


@needs_node_modules
def test_an_extensions_whole_path(node, scratch, model):
    model.models = ["scripted", *(f"model-{number:04}" for number in range(3000))]
    nothing_set = dict.fromkeys(("LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"))
    node("extension.mjs", "wholePath", model.base_url, **nothing_set)
    assert (scratch.project / "calc.py").read_text().endswith("a + b\n")
    assert [request.body["model"] for request in model.requests[:2]] == ["scripted", "model-0007"]
    saved = json.loads((scratch.state / "settings.json").read_text())
    assert (saved["model"], saved.get("effort")) == ("openai-chat/scripted", None)


@needs_node_modules
def test_callbacks_large_values_and_failures(node, scratch):
    node("extension.mjs", "callbacks")
    assert (scratch.project / "calc.py").read_text().endswith("a + b\n")


@needs_node_modules
def test_a_worktree_is_applied_and_undone(node, scratch):
    node("extension.mjs", "worktree")
    assert (scratch.project / "calc.py").read_text() == "mine\n"


@needs_node_modules
def test_an_mcp_login(node, scratch):
    command = [sys.executable, "-P", ROOT / "tests/support/odd_authority.py", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as authority:
        try:
            node("extension.mjs", "mcpLogin", f"{authority.stdout.readline().strip()}/mcp")
        finally:
            authority.kill()
    assert "access_token" in (scratch.state / "credentials.json").read_text()


@needs_node_modules
def test_typing_to_jobs(node, scratch, model):
    start_both(scratch, model)
    node("extension.mjs", "terminals")


@needs_node_modules
def test_commonjs(node):
    assert node("commonjs.cjs") == f"{VERSION}\n"


@needs_node_modules
def test_the_example_in_the_docs(node, model):
    model.play(FIX)
    assert node("example.mjs").endswith("a + b\n\nFinished.\nChanged: calc.py\n")
