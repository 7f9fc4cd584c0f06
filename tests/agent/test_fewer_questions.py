"""`--approvals sandboxed`, by each of its ways in."""

import json

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.shell_session import sandbox

__all__ = ["sandbox"]
pytestmark = pytest.mark.usefixtures("sandbox")

WRITE = Call("Write", {"file_path": "a.txt", "content": "a"})
TOUCH = Call("Bash", {"command": "touch b.txt"})


def asked(events):
    return [request["category"] for request in of_kind(events, "approval_request")]


@pytest.mark.parametrize("way", ["flag", "setting", "update", "start"])
def test_edits_and_confined_commands_run_unasked(scratch, model, way):
    scratch.settings(**({"approvals": "sandboxed"} if way == "setting" else {}))
    before = (scratch.state / "settings.json").read_text()
    daemon, fields = scratch.daemon(*(["--approvals=sandboxed"] if way == "flag" else [])), {}
    if way == "update":
        daemon.request("settings_update", settings={"approvals": "sandboxed"})
    elif way == "start":
        fields["sessionId"] = daemon.request("session_start", approvals="sandboxed")["sessionId"]
    model.play(WRITE, TOUCH, "done")
    assert asked(daemon.prompt("go", **fields)) == []
    assert (scratch.project / "a.txt").exists() and (scratch.project / "b.txt").exists()
    assert "sandboxed" in [event.get("approvals") for event in daemon.events]
    assert (scratch.state / "settings.json").read_text() == before


def test_the_first_question_offers_it_and_it_holds_at_once(scratch, model):
    model.play(TOUCH, WRITE, "done", TOUCH, "done")
    daemon = scratch.daemon()
    events = daemon.prompt("go", approve="allow_sandboxed")
    assert asked(events) == ["command"]
    assert [e["approvals"] for e in events if e.get("subtype") == "settings_changed"] == [
        "sandboxed"
    ]
    daemon.request("settings_update", settings={"approvals": "ask"}, persist=True)
    assert asked(daemon.prompt("again", approve="deny")) == ["command"]
    assert json.loads((scratch.state / "settings.json").read_text())["approvals"] == "ask"


def test_all_else_is_still_asked_and_does_not_offer_it(scratch, model):
    scratch.write(".env", "A=1")
    scratch.settings(permissions={"ask": ["Bash(touch *)"]})
    model.play(
        Call("Read", {"file_path": ".env"}),
        Call("Bash", {"command": "mkdir d", "unsandboxed": True}),
        Call("Write", {"file_path": ".mcp.json", "content": "{}"}),
        TOUCH,
        "done",
    )
    events = scratch.daemon("--approvals=sandboxed").prompt("go", approve="deny")
    assert asked(events) == ["secret", "dangerous", "protected", "rule"]
    assert not any(request["scopes"] for request in of_kind(events, "approval_request"))


def test_without_a_sandbox_commands_are_still_asked(scratch, model):
    model.play(WRITE, TOUCH, "done")
    daemon = scratch.daemon("--approvals=sandboxed", env={"LURUS_SANDBOX": "off"})
    assert asked(daemon.prompt("go", approve="deny")) == ["command"]


def test_a_project_cannot_choose_it(scratch):
    scratch.write(".lurus/settings.json", {"approvals": "sandboxed"})
    assert scratch.daemon().next("error")["code"] == "invalid_settings"
