"""What commit 9ea30ea stored opens whole. `write_released.py` tells how the files came about.

If one of these fails, mend the code or add a migration. The files and the two hashes below, which
are part of the released formats, stay as they are.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, Reply

RELEASED = Path(__file__).with_name("released")
WRITTEN_IN = "/tmp/lurus-released/project"
WRITTEN_FOR = "http://127.0.0.1:35153/v1"
SESSION = "f7aac462-cbb5-4828-b854-8852e14b7013"
KEY = "sk-made-up-0123456789abcdefghij"


def sessions_folder(project):
    return hashlib.sha256(project.encode()).hexdigest()[:16]


def batch_key(text, project):
    def digest(value):
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

    asked = [text, digest([".", {}]), {}, 0, {}]
    settings = {"model": "openai-chat/scripted", "mode": "agent", "thinkingMode": "on"}
    settings |= {"effort": "high", "maxMode": False}
    return digest([asked, project, settings, [None, None, None, None], None])


@pytest.fixture
def user(scratch, model):
    """Has the files, moved to this test's project and model server, and no login in variables."""
    project = str(scratch.project)
    moves = {WRITTEN_IN: project, WRITTEN_FOR: model.base_url}
    for text in ("first task", "second task"):
        moves[batch_key(text, WRITTEN_IN)] = batch_key(text, project)
    for name, target in (("state", scratch.state), ("project", scratch.project)):
        shutil.copytree(RELEASED / name, target, dirs_exist_ok=True)
    for path in (*scratch.state.rglob("*.json*"), scratch.project / "state.jsonl"):
        content = path.read_bytes()
        for old, new in moves.items():
            content = content.replace(old.encode(), new.encode())
        path.write_bytes(content)
        path.chmod(0o600)  # git does not keep this
    sessions = scratch.state / "sessions"
    (sessions / sessions_folder(WRITTEN_IN)).rename(sessions / sessions_folder(project))
    login = dict.fromkeys(["LURUS_MODEL", "LURUS_BASE_URL", "LURUS_API_KEY"])
    scratch.env = scratch.environment(login)
    model.extensions.add("reasoning_content")
    return scratch


def output(user, *arguments):
    finished = user.run(*arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_sessions_are_listed(user):
    listed = output(user, "sessions", "list").splitlines()
    assert len(listed) == 4
    for title in ("Fix add", "Write a file", "first task", "second task"):
        assert sum(title in line for line in listed) == 1


def test_a_session_is_shown_without_its_rewound_prompt(user):
    shown = output(user, "sessions", "show", SESSION, "--json")
    events = [json.loads(line) for line in shown.splitlines()]
    prompts = [event["text"] for event in of_kind(events, "user_message")]
    assert prompts == ["Fix add", "Build it", "Rename it"]
    assert said(events) == "Looking.Fixed the sign.Built.Looking.Renamed ✓"
    calls = [event["name"] for event in of_kind(events, "tool_use_begin")]
    assert calls == ["Read", "Edit", "Bash", "Read", "Edit", "Write"]
    assert "A sign?" in shown and "+def plus" in shown


def test_a_session_resumes_from_its_summary(user, model):
    output(user, "chat", "--resume", SESSION, "Go on")
    (request,) = model.requests
    told = "\n".join(request.user_texts)
    assert "SUMMARY: add was fixed and built." in told and "Rename it" in told
    assert "Fix add" not in told and "wrong turn" not in told
    assert request.assistant_texts == ["Looking.", "Renamed ✓"]
    assert len(request.tool_results) == 3 and "return a + b" in request.tool_results[0]
    assert "Go on" in output(user, "sessions", "show", SESSION)


def test_a_rewind_restores_the_files_on_both_sides_of_the_compaction(user, model):
    calc = user.project / "calc.py"
    output(user, "sessions", "rewind", SESSION, 4)
    assert calc.read_text() == "def add(a, b):\n    return a + b\n"
    assert not (user.project / "notes.txt").exists()
    output(user, "sessions", "rewind", SESSION, 2)
    output(user, "chat", "--resume", SESSION, "Go on")
    assert model.requests[-1].assistant_texts == ["Looking.", "Fixed the sign."]
    output(user, "sessions", "rewind", SESSION, 1)
    assert calc.read_text() == "def add(a, b):\n    return a - b\n"


def test_the_stored_key_is_sent_for_the_stored_model(user, model):
    output(user, "chat", "Hello")
    (request,) = model.requests
    assert (request.headers["authorization"], request.body["model"]) == (
        f"Bearer {KEY}",
        "scripted",
    )


def test_trust_consents_and_rules_hold(user, model):
    (project,) = json.loads(output(user, "trust", "show", "--json"))["projects"]
    consents = {part["part"]: part["consented"] for part in project["parts"]}
    assert project["trusted"] and consents == {"settings": True, "hooks": True, "mcp": True}
    denied = [
        Call("Write", {"file_path": f"{name}/a", "content": ""}) for name in ("frozen", "own")
    ]
    model.play(Reply(calls=[*denied, Call("Bash", {"command": "touch again"})]), "Done.")
    events = user.daemon(trust=False).prompt("Hello")  # fails on any approval request
    assert len(events[-1]["deniedActions"]) == 2
    assert [name for name in ("frozen", "own", "again") if (user.project / name).exists()] == [
        "again"
    ]
    assert "FROM THE HOOK" in model.requests[0].user_texts[0]


def test_consent_does_not_reach_a_changed_script(user, model):
    user.write("hook.sh", "echo CHANGED\n")
    output(user, "chat", "Hello")
    assert model.requests[0].user_texts == ["Hello"]


def test_the_recording_replays(user, model):
    assert output(user, "chat", "--model", "replay/run.jsonl", "Write a file") == "Recorded.\n"
    assert (user.project / "recorded.txt").read_text() == "from the recording\n"
    assert not model.requests


def test_the_batch_runs_only_what_had_failed(user, model):
    model.play("Second answer.")
    printed = output(user, "batch", "prompts.txt", "--state", "state.jsonl")
    assert "First answer." in printed and "Second answer." in printed
    (request,) = model.requests
    assert request.user_texts[-1].endswith("second task")
