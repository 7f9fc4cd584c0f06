"""The gate as a client sees it."""

import threading

import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply
from support.scratch import API_KEY


def edit(old, new, path="a.txt"):
    return Call("Edit", {"file_path": path, "old_string": old, "new_string": new})


def bash(command):
    return Call("Bash", {"command": command})


def asked(events):
    return [request["category"] for request in of_kind(events, "approval_request")]


def test_an_edit_shows_its_diff_and_both_texts(scratch, model):
    path = scratch.write("a.txt", "one\ntwo\n")
    model.play(edit("two", "2"), "done")
    daemon = scratch.daemon()
    daemon.send("prompt", text="go")
    request = daemon.next("approval_request")
    assert (request["category"], request["path"]) == ("edit", str(path))
    assert "-two\n+2\n" in request["diff"]
    assert [daemon.value(request[side]) for side in ("before", "after")] == [
        "one\ntwo\n",
        "one\n2\n",
    ]
    assert path.read_text() == "one\ntwo\n"
    daemon.answer(request, "allow_once")
    events = daemon.until("done")
    assert of_kind(events, "tool_use_end")[0]["diff"] == request["diff"]
    assert (events[-1]["changedFiles"], path.read_text()) == (["a.txt"], "one\n2\n")


def test_a_denial_reaches_the_model_and_done(scratch, model):
    model.play(bash("touch made"), "fine")
    events = scratch.daemon().prompt("go", approve={"decision": "deny", "message": "Not today."})
    (denial,) = events[-1]["deniedActions"]
    assert (denial["tool"], denial["category"], denial["summary"]) == (
        "Bash",
        "command",
        "Run touch made",
    )
    assert of_kind(events, "tool_use_end")[0]["status"] == "denied"
    assert "Not today." in model.requests[1].tool_results[0]
    assert not (scratch.project / "made").exists()


def test_allow_session_covers_its_scope_in_that_session_only(scratch, model):
    scratch.write("a.txt", "one two three\n")
    model.play(edit("one", "1"), edit("two", "2"), bash("touch made"), "done")
    daemon = scratch.daemon()
    assert asked(daemon.prompt("go", approve="allow_session")) == ["edit", "command"]
    other = daemon.request("session_start")["sessionId"]
    model.play(edit("three", "3"), "done")
    assert asked(daemon.prompt("go", sessionId=other, approve="deny")) == ["edit"]


def test_allow_always_outlasts_the_process_but_not_the_project(scratch, model):
    other = scratch.folder / "other"
    other.mkdir()
    model.play(*[bash("git add -A"), "done"] * 3)
    assert asked(scratch.daemon().prompt("go", approve="allow_always")) == ["command"]
    assert asked(scratch.daemon().prompt("go")) == []
    assert asked(scratch.daemon(cwd=other).prompt("go", approve="deny")) == ["command"]


def test_a_scope_that_was_not_offered_counts_once(scratch, model):
    scratch.write(".env", "A=1\n")
    model.play(Call("Read", {"file_path": ".env"}), Call("Read", {"file_path": ".env"}), "done")
    events = scratch.daemon().prompt("go", approve="allow_always")
    assert asked(events) == ["secret", "secret"]
    assert {resolved["decision"] for resolved in of_kind(events, "approval_resolved")} == {
        "allow_once"
    }


def test_edited_input_is_judged_afresh(scratch, model):
    model.play(bash("touch one"), bash("touch three"), "done")
    answers = iter(
        [
            {"decision": "allow_once", "input": {"command": "touch two"}},
            {"decision": "allow_once", "input": {"command": "git reset --hard"}},
            "deny",
        ]
    )
    events = scratch.daemon().prompt("go", approve=lambda request: next(answers))
    assert asked(events) == ["command", "command", "dangerous"]
    assert [path.name for path in scratch.project.glob("[!.]*")] == ["two"]
    assert "touch two" in model.requests[1].tool_results[0]


def test_silence_becomes_denial(scratch, model):
    model.play(bash("touch made"), "done")
    daemon = scratch.daemon("--approval-timeout", "0.05")
    daemon.send("prompt", text="go")
    daemon.until("approval_request")
    resolved = daemon.read()
    assert (resolved["decision"], resolved["by"]) == ("deny", "timeout")
    assert len(daemon.next("done")["deniedActions"]) == 1


def test_cancel_resolves_an_open_approval_and_its_call(scratch, model):
    model.play(Reply(calls=[bash("touch one"), bash("touch two")]))
    daemon = scratch.daemon()
    daemon.send("prompt", text="go")
    daemon.until("approval_request")
    daemon.write(b'{"type":"cancel"}\n')
    resolved, end, done = daemon.until("done")
    assert (resolved["by"], end["status"], done["status"]) == ("cancel", "cancelled", "cancelled")
    assert daemon.prompt("again")[-1]["status"] == "success"
    assert len(model.requests[-1].tool_results) == 2


@pytest.mark.parametrize("mode", ["ask", "plan"])
def test_nothing_can_be_edited_outside_agent_mode(scratch, model, mode):
    model.play(Call("Write", {"file_path": "a.txt", "content": "x"}), "done")
    done = scratch.daemon("--mode", mode).prompt("go")[-1]
    assert not {"Write", "Edit"} & set(model.requests[0].tools)
    assert [denial["category"] for denial in done["deniedActions"]] == ["edit"]
    assert not (scratch.project / "a.txt").exists()


def test_an_approved_plan_switches_to_agent_mode(scratch, model):
    plan = Call("ExitPlanMode", {"plan": "1. Write it."})
    model.play(plan, plan, Call("Write", {"file_path": "a.txt", "content": "x"}), "done")
    decisions = iter(["deny", "allow_once", "allow_once"])
    events = scratch.daemon("--mode", "plan").prompt("go", approve=lambda request: next(decisions))
    assert asked(events) == ["plan", "plan", "edit"]
    assert of_kind(events, "approval_request")[0]["details"] == "1. Write it."
    assert of_kind(events, "system/settings_changed")[0]["mode"] == "agent"
    assert ["Write" in request.tools for request in model.requests] == [False, False, True, True]
    assert (scratch.project / "a.txt").read_text() == "x"


def test_a_settings_update_does_not_touch_accepted_prompts(scratch, model):
    release = threading.Event()
    model.play(Reply("one", hold=release))
    daemon = scratch.daemon("--mode", "ask")
    daemon.send("prompt", text="one")
    daemon.send("prompt", text="two")
    daemon.request("settings_update", settings={"mode": "agent"})
    release.set()
    daemon.prompt("three")
    assert ["Write" in request.tools for request in model.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (Call("Paint", {}), "Use one of: Read"),
        (Call("Read", '{"file_path": '), "valid JSON"),
        (Call("Read", {"offset": 1}), "Read takes: file_path"),
        (Call("Read", {"file_path": "a\0b"}), "NUL"),
        (edit("absent", "x"), "a.txt"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_with_a_next_step(scratch, model, call, advice):
    scratch.write("a.txt", "one\n")
    model.play(call, "done")
    events = scratch.daemon().prompt("go")
    assert (of_kind(events, "tool_use_end")[0]["status"], events[-1]["status"]) == (
        "error",
        "success",
    )
    assert advice in model.requests[1].tool_results[0]


def test_reads_run_together_and_their_results_keep_their_order(scratch, model):
    tools = [{"name": "look", "description": "d", "inputSchema": {}, "readOnly": True}]
    model.play(Reply(calls=[Call("look", {"n": n}, id="same") for n in range(3)]), "done")
    daemon = scratch.daemon()
    daemon.request("tools_update", tools=tools)
    daemon.send("prompt", text="go")
    calls = [daemon.next("client_tool_request") for _ in range(3)]
    assert len({call["toolUseId"] for call in calls}) == 3
    for call in reversed(calls):
        daemon.send(
            "client_tool_response", requestId=call["requestId"], output=str(call["input"]["n"])
        )
        daemon.until("tool_use_end")
    daemon.until("done")
    assert model.requests[1].tool_results == ["0", "1", "2"]


def test_secrets_reach_neither_model_nor_events_nor_disk(scratch, model):
    password = "hunter2-8f3kq0zl5v"
    scratch.write(".env", f"DB_PASSWORD={password}\n")
    scratch.write("notes.txt", f"{API_KEY}\n{password}\nend\n")
    model.play(Call("Read", {"file_path": "notes.txt"}), bash("cat notes.txt; env"))
    model.play(edit("end", "fin", "notes.txt"), "done")
    daemon = scratch.daemon("--log-level", "debug")
    assert daemon.prompt("see @notes.txt", approve="allow_once")[-1]["changedFiles"] == [
        "notes.txt"
    ]
    (journal,) = scratch.state.glob("sessions/*/*.jsonl")
    seen = [
        repr(daemon.events),
        model.requests[-1].raw.decode(),
        journal.read_text(),
        daemon.stderr,
    ]
    assert [text for text in seen if API_KEY in text or password in text] == []


def test_a_copy_of_a_checkout_masks_the_secrets_of_its_original(scratch, model):
    password = "hunter2-8f3kq0zl5v"
    scratch.write(".env", f"DB_PASSWORD={password}\n")
    copy = scratch.write(scratch.folder / "copy/notes.txt", password).parent
    model.play(Call("Read", {"file_path": "notes.txt"}), "done")
    daemon = scratch.daemon("--no-session")
    started = daemon.request("session_start", cwd=str(copy), configCwd=str(scratch.project))
    daemon.prompt("go", sessionId=started["sessionId"])
    assert model.requests[1].tool_results == ["1\t[masked secret]"]
