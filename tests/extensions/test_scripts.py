"""What runs outside the sandbox must be what the session opened with."""

import sys

import pytest

from lurus_server.core.errors import ToolError
from lurus_server.extensions.scripts import Scripts
from support.daemon import of_kind
from support.model_server import Call
from support.odd import ODD_SERVER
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
def test_only_a_file_that_is_run_counts(tmp_path, command):
    script = tmp_path / "bin/x.py"
    script.parent.mkdir()
    script.write_text("old")
    scripts = Scripts(command.replace("@ROOT@", str(tmp_path)), tmp_path / "sub", [tmp_path])
    script.write_text("new")
    assert scripts.changed() == (script if command in RUNS else None)
    script.write_text("old")
    assert scripts.changed() is None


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


async def test_a_server_is_not_restarted_from_a_changed_script(connect, odd, tmp_path):
    script = tmp_path / "server.py"
    script.write_text(ODD_SERVER.read_text())
    entry = odd() | {"command": sys.executable, "args": ["-S", "server.py"]}
    session = connect(s=entry)
    with pytest.raises(ToolError, match="out of cheese"):
        await session.call("crash")
    script.write_text(f"{script.read_text()}\n# changed\n")
    with pytest.raises(ToolError, match=r"server\.py has changed"):
        await session.call("pid")
    assert len(odd.heard("start")) == 1
    assert await connect(s=entry).text("pid") == odd.heard("start")[1]
