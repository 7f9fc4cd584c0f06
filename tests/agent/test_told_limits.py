"""What the model is told of its limits."""

import pytest

from support.changes import bash
from support.daemon import of_kind
from support.model_server import Call
from support.scratch import events_of
from support.shell_session import sandbox  # noqa: F401


@pytest.mark.parametrize(
    ("flags", "told", "untold"),
    [
        ("", "other hosts and the user's logins need approval", "Nobody is there"),
        ("--unattended", "changes outside the project are denied", "need approval"),
        ("--allow-host *", "Every host works", "other hosts"),
        ("--allow-host * --deny Network(one.test)", "works, unless a rule", "other hosts"),
        ("--allow-host a.test --allow Network(*.b.test)", "*.b.test, a.test and", "unless a rule"),
        ("--unattended --sandbox external", "write outside the project", "changes outside"),
        ("--unattended --sandbox off", "Not sandboxed", "other hosts"),
        ("--mode plan --allow-host *", "only $TMPDIR is writable", "Every host"),
        ("--mode ask --sandbox external", "known to just read", "you may install"),
    ],
)
def test_the_limits_are_those_in_force(scratch, model, sandbox, flags, told, untold):  # noqa: F811
    model.play("Done.")
    scratch.daemon(*flags.split()).prompt("Go.")
    request = model.requests[-1].raw.decode()
    assert told in request and untold not in request


def test_on_a_disposable_machine_what_is_told_holds(scratch, model):
    outside = scratch.folder / "elsewhere"
    write = Call("Write", {"file_path": str(outside / "a"), "content": "a"})
    model.play(write, bash(f"touch {outside}/b"), bash("git reset --hard"), "Done.")
    finished = scratch.run("chat", "--trust", "--sandbox", "external", "-o", "json", "Go.")
    ends = of_kind(events_of(finished), "tool_use_end")
    assert [end["status"] for end in ends] == ["success", "success", "denied"]
    assert "only to the project" not in ends[2]["output"]


def test_a_rule_added_later_keeps_the_cache(scratch, model):
    model.play("One.", "Two.")
    daemon = scratch.daemon("--allow-host", "one.test")
    daemon.prompt("Go.")
    rules = {"allow": ["Network(two.test)"], "deny": ["Network(three.test)"]}
    assert len(daemon.request("permissions", add=rules)["rules"]) == 3
    daemon.prompt("Go on.")
    first, second = (request.body for request in model.requests)
    assert (first["tools"], first["messages"][0]) == (second["tools"], second["messages"][0])


@pytest.mark.parametrize("tool", ["Edit", "Job"])
def test_no_description_names_a_withheld_tool(scratch, model, tool):
    model.play("Done.")
    scratch.daemon("--deny", tool).prompt("Go.")
    assert tool not in str(model.requests[-1].body["tools"])
