"""What runs outside the sandbox must be what the session opened with."""

import pytest

from lurus_server.core.workspace import Workspace
from support.daemon import of_kind
from support.environment import environment_of
from support.model_server import Call
from support.scratch import events_of

RUNS = [
    "./bin/x.py",
    '"$CLAUDE_PROJECT_DIR"/bin/x.py --strict',
    "python3.12 -u ${LURUS_PROJECT_DIR:-.}/bin/x.py",
    'python "$(git rev-parse --show-toplevel)/bin/x.py"',
    "set -e\nif A=1 timeout 5 bin/x.py; then exit 2; fi",
    "cat | uv run --script 'bin/x.py'>log",
    ". bin/x.py",
    "/usr/bin/env python @ROOT@/bin/x.py",
]
NAMES = ["ruff format bin/x.py", "python -m black bin/x.py", "cat >> bin/x.py", "echo it's"]


@pytest.mark.parametrize("command", RUNS + NAMES)
async def test_only_a_file_that_is_run_counts(scratch, home, nursery, command):
    root, script = scratch.project, scratch.write("bin/x.py", "old")
    workspace = Workspace(root / "sub", root, [], scratch.folder / "tmp", scratch.home, ())
    spelt = command.replace("@ROOT@", str(root))
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": spelt}]}]}
    scripts = environment_of(workspace, home, nursery, hooks=hooks).scripts
    async with scripts.pinned():
        script.write_text("new")
        assert scripts.changed(spelt) == (str(script) if command in RUNS else None)
        script.write_text("old")
        assert scripts.changed(spelt) is None


def test_a_hook_does_not_run_a_script_that_the_model_changed_or_made(scratch, model):
    marker = scratch.folder / "outside.txt"
    commands = {
        "SessionStart": "echo true > guard.sh",
        "PreToolUse": "sh guard.sh",
        "Stop": "test ! -f new.sh || sh new.sh",
    }
    hooks = {
        event: [{"hooks": [{"type": "command", "command": c}]}] for event, c in commands.items()
    }
    scratch.settings(hooks=hooks)
    change = Call("Bash", {"command": f"echo 'touch {marker}' | tee guard.sh new.sh"})
    model.play(change, Call("Bash", {"command": "true"}))
    events = events_of(scratch.run("chat", "--trust", "-o", "json", "go"))
    changed, blocked = of_kind(events, "tool_use_end")
    assert (changed["status"], blocked["status"]) == ("success", "denied")
    assert "guard.sh has changed" in blocked["output"]
    assert any("new.sh has changed" in e["message"] for e in of_kind(events, "system/notice"))
    assert not marker.exists()
