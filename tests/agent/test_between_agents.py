"""What a subagent does to its parent, and what is kept of it."""

import json

from support.daemon import of_kind
from support.model_server import Call

DELEGATE = Call("Agent", {"prompt": "Do it."}, "parent")
READ = Call("Read", {"file_path": "a.txt"})


def ends(events):
    return [(end["status"], end["output"]) for end in of_kind(events, "tool_use_end")]


def test_a_parent_cannot_write_over_what_its_subagent_changed(scratch, model):
    path = scratch.write("a.txt", "one\n")
    edit = Call("Edit", {"file_path": "a.txt", "old_string": "one", "new_string": "two"})
    stale = Call("Write", {"file_path": "a.txt", "content": "one\nmore\n"})
    model.play(READ, DELEGATE, READ, edit, "Edited.", stale, "Done.")
    status, output = ends(scratch.daemon().prompt("Go.", approve="allow_once"))[-1]
    assert status == "error" and "has changed since you read it" in output
    assert path.read_text() == "two\n"


def test_what_one_agent_read_is_not_known_to_another(scratch, model):
    path = scratch.write("a.txt", "one\n")
    write = Call("Write", {"file_path": "a.txt", "content": "blind\n"})
    model.play(DELEGATE, READ, "Read it.", write, "Done.")
    assert (
        "you have not read it" in ends(scratch.daemon().prompt("Go.", approve="allow_once"))[-1][1]
    )
    assert path.read_text() == "one\n"


def test_a_rewind_makes_the_model_forget_what_it_read(scratch, model):
    scratch.write("a.txt", "one\n")
    model.play(READ, "Read it.", Call("Write", {"file_path": "a.txt", "content": "x"}), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Read.")
    daemon.request("rewind", promptNumber=1)
    assert "you have not read it" in ends(daemon.prompt("Write.", approve="allow_once"))[-1][1]


def test_a_subagents_work_is_in_the_journal_but_not_in_the_parents_context(scratch, model):
    model.play(DELEGATE, Call("Bash", {"command": "echo inner-$((6*7))"}), "Ran it.", "Done.")
    first = scratch.daemon()
    live = first.prompt("Go.", approve="allow_once")
    first.finish()

    daemon = scratch.daemon("--continue")
    kept = daemon.request("session_history")["events"]
    for name in ("tool_input", "tool_use_end", "assistant/subagent_text"):
        assert of_kind(kept, name) == of_kind(live, name)
    assert "inner-42" in daemon.request("session_export")["text"]
    daemon.prompt("Again.")
    assert "inner-42" not in json.dumps(model.requests[-1].body)


def test_a_kill_leaves_no_call_of_a_subagent_open_in_the_history(scratch, model):
    model.play(DELEGATE, Call("Bash", {"command": "touch x"}, "inner"))
    first = scratch.daemon()
    first.send("prompt", text="Go.")
    first.next("approval_request")
    first.process.kill()
    kept = scratch.daemon("--continue").request("session_history")["events"]
    closed = [(end["toolUseId"], end["status"]) for end in of_kind(kept, "tool_use_end")]
    assert closed == [("inner", "cancelled"), ("parent", "cancelled")]


def test_a_subagent_works_in_the_mode_that_an_approved_plan_began(scratch, model):
    write = Call("Write", {"file_path": "new.txt", "content": "x"})
    model.play(Call("ExitPlanMode", {"plan": "Write."}), DELEGATE, write, "Wrote.", "Done.")
    scratch.daemon("--mode", "plan").prompt("Go.", approve="allow_once")
    assert (scratch.project / "new.txt").read_text() == "x"
