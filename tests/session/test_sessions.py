"""Journals: resuming, listing, history, forks and rewinding."""

import json
import resource

import psutil
import pytest

from support.daemon import kind, of_kind, said
from support.model_server import Call, Reply
from support.processes import all_gone, descendants, eventually


def journal_of(scratch, session_id):
    return next(scratch.state.glob(f"sessions/*/{session_id}.jsonl"))


def saved_session(scratch, *texts, **options):
    daemon = scratch.daemon(**options)
    dones = [daemon.prompt(text, approve="allow_once")[-1] for text in texts]
    assert daemon.finish() == 0
    return dones[0]["sessionId"]


def pages(daemon, request, field, **fields):
    page = daemon.request(request, **fields)
    items = page[field]
    while page["nextCursor"]:
        page = daemon.request(request, cursor=page["nextCursor"], **fields)
        items = items + page[field]
    return items


def write(path, content):
    return Call("Write", {"file_path": path, "content": content})


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def test_a_failing_test_is_fixed_and_the_session_survives_a_kill(scratch, model):
    scratch.write("calc.py", "def add(a, b):\n    return a - b\n")
    scratch.write(
        "test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    )
    command = "python -B -m pytest -q --disable-plugin-autoload --assert=plain -p no:cacheprovider"
    run_tests = Call("Bash", {"command": command})
    fix = Call("Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})
    model.play(run_tests, Call("Read", {"file_path": "calc.py"}), fix, run_tests, "Fixed.")
    daemon = scratch.daemon()
    events = daemon.prompt("Fix the failing test", approve="allow_once")
    ends, done = of_kind(events, "tool_use_end"), events[-1]
    assert [r["category"] for r in of_kind(events, "approval_request")] == [
        "command",
        "edit",
        "command",
    ]
    assert "1 failed" in ends[0]["output"] and "1 passed" in ends[3]["output"]
    assert (done["text"], done["turns"], done["changedFiles"]) == ("Fixed.", 5, ["calc.py"])
    assert done["usage"]["totalTokens"] == 5 * 15
    daemon.process.kill()

    scratch.daemon("--resume", done["sessionId"]).prompt("Thanks")
    before, after = model.requests[-2].body, model.requests[-1].body
    last = [{"role": "assistant", "content": "Fixed."}, {"role": "user", "content": "Thanks"}]
    assert after == before | {"messages": before["messages"] + last}


def test_a_kill_during_a_command_leaves_no_child_and_loses_no_prompt(scratch, model):
    model.play(Call("Bash", {"command": "echo once >> ran; echo started; sleep 600"}))
    daemon = scratch.daemon()
    daemon.send("prompt", text="running")
    daemon.send("prompt", text="queued")
    daemon.until("tool_output", approve="allow_once")
    children = descendants(daemon.process.pid)
    daemon.process.kill()
    assert all_gone(children)

    resumed = scratch.daemon("--continue")
    resumed.prompt("go on")
    assert model.requests[-1].user_texts == ["running", "queued", "go on"]
    assert "outcome of this call is unknown" in model.requests[-1].tool_results[0]
    assert (scratch.project / "ran").read_text() == "once\n"
    dones = of_kind(pages(resumed, "session_history", "events"), "done")
    assert [done["error"] and done["error"]["code"] for done in dones] == ["daemon_died"] * 2 + [
        None
    ]


def test_a_resume_sends_no_prompt_past_the_hooks(scratch, model):
    scratch.settings(hooks=hook("UserPromptSubmit", "! grep -q FORBIDDEN || exit 2"))
    model.play(Reply("…", ending="stall"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="running")
    daemon.until("assistant/text")
    daemon.until("accepted", id=daemon.send("prompt", text="FORBIDDEN"))
    daemon.process.kill()
    resumed = scratch.daemon("--continue")
    resumed.prompt("go on")
    assert model.requests[-1].user_texts == ["running", "go on"]
    shown = of_kind(pages(resumed, "session_history", "events"), "user_message")
    assert [event["text"] for event in shown] == ["running", "FORBIDDEN", "go on"]


def test_a_cancel_may_name_a_session_that_is_still_being_resumed(scratch, model):
    id_ = saved_session(scratch, "one")
    daemon = scratch.daemon("--resume", id_, trust=False)
    trust = daemon.next("approval_request")
    assert daemon.request("steer", text="early")["code"] == "not_running"
    daemon.send("prompt", text="two")
    daemon.request("cancel", sessionId=id_)
    daemon.answer(trust, "allow_once")
    daemon.until("system/init")
    both = [{"type": "prompt", "id": "p", "text": "three"}, {"type": "cancel"}]
    daemon.write("".join(f"{json.dumps(each)}\n" for each in both).encode())
    assert daemon.next("done", id="p")["sessionId"] == id_
    assert [done["status"] for done in of_kind(daemon.events, "done")] == ["cancelled"] * 2
    assert len(model.requests) == 1


def test_streamed_text_survives_a_kill_and_half_a_line_is_dropped(scratch, model):
    model.play(Reply("said so far", ending="stall"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="go")
    journal = journal_of(scratch, daemon.next("assistant/text")["sessionId"])
    assert eventually(lambda: "said so far" in journal.read_text())
    daemon.process.kill()
    daemon.wait()
    with journal.open("a") as file:
        file.write('{"kind":"mess')
    scratch.daemon("--continue").prompt("go on")
    assert model.requests[-1].body["messages"][2] == {"role": "assistant", "content": "said so far"}
    assert all(json.loads(line) for line in journal.read_text().splitlines())


def test_a_session_has_one_writer(scratch):
    first = scratch.daemon()
    id_ = first.prompt("go")[-1]["sessionId"]
    assert first.request("session_start", resume=id_)["code"] == "session_locked"
    second = scratch.daemon("--resume", id_)
    assert (second.wait(), second.events[-1]["code"]) == (1, "session_locked")
    third = scratch.daemon("--resume", id_)
    third.until("ready")
    first.process.terminate()
    assert third.next("system/init")["sessionId"] == id_


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda text: text.replace('"version":4', '"version":99'), "storage_too_new"),
        (lambda text: text.replace('"role":"user"', '"role":7'), "storage_corrupt"),
        (lambda text: "", "storage_corrupt"),
    ],
)
def test_a_journal_that_cannot_be_read_is_left_alone(scratch, damage, code):
    journal = journal_of(scratch, saved_session(scratch, "go"))
    journal.write_text(damaged := damage(journal.read_text()))
    daemon = scratch.daemon("--resume", journal.stem)
    assert (daemon.wait(), daemon.events[-1]["code"], journal.read_text()) == (1, code, damaged)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_a_full_disk_is_a_typed_error_and_damages_nothing(scratch, model):
    daemon = scratch.daemon()
    journal = journal_of(scratch, daemon.prompt("first")[-1]["sessionId"])
    process = psutil.Process(daemon.process.pid)
    process.rlimit(psutil.RLIMIT_FSIZE, (journal.stat().st_size + 2000, psutil.RLIM_INFINITY))
    assert daemon.prompt("x" * 3000)[-1]["error"]["code"] == "storage_failed"
    model.play("y" * 3000)
    assert daemon.prompt("second")[-1]["error"]["code"] == "storage_failed"
    process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    assert daemon.prompt("third")[-1]["status"] == "success"
    daemon.finish()
    resumed = scratch.daemon("--continue")
    resumed.prompt("fourth", id="last")
    assert model.requests[-1].user_texts == ["first", "second", "third", "fourth"]
    history = pages(resumed, "session_history", "events")
    assert sorted(done["id"] for done in of_kind(history, "done")) == ["last", "r1", "r3", "r4"]


def test_an_unusable_home_is_a_typed_error(scratch):
    daemon = scratch.daemon(env={"LURUS_HOME": str(scratch.write("file", "") / "home")})
    assert (daemon.wait(), daemon.events[-1]["code"]) == (1, "storage_failed")


def test_a_session_resumes_in_its_own_folder(scratch):
    id_ = saved_session(scratch, "go")
    events = scratch.daemon("--resume", id_, cwd=scratch.home).until("system/init")
    assert (events[-2]["code"], events[-1]["cwd"]) == ("session_folder", str(scratch.project))


def test_history_replays_the_live_events_in_pages(scratch, model):
    text = "word " * 11_000
    model.play(Reply("Looking.", calls=[write("a.txt", "x")], thinking="hm"), text[:30_000], text)
    daemon = scratch.daemon()
    live = daemon.prompt("one", approve="allow_once") + daemon.prompt("two")
    replayed = pages(daemon, "session_history", "events")
    assert said(replayed) == said(live)
    del of_kind(live, "accepted")[0]["title"]  # a rename would outdate it
    for name in (
        "accepted",
        "assistant/thinking",
        "tool_use_begin",
        "tool_input",
        "tool_use_end",
        "done",
    ):
        assert of_kind(replayed, name) == of_kind(live, name) != []
    assert [kind(event) for event in replayed[:2]] == ["accepted", "user_message"]
    assert daemon.request("session_history", cursor="c1")["code"] == "not_found"


def test_sessions_are_listed_forked_exported_and_deleted(scratch, model):
    old = saved_session(scratch, "the\nold one")
    elsewhere = saved_session(scratch, "elsewhere", cwd=scratch.home)
    daemon = scratch.daemon()
    fork = daemon.request("session_start", fork=old)["sessionId"]
    daemon.prompt("forked", sessionId=fork)
    assert model.requests[-1].user_texts == ["the\nold one", "forked"]

    listed = pages(daemon, "session_list", "sessions")
    assert [(each["sessionId"], each["title"]) for each in listed] == [
        (fork, "the old one"),
        (old, "the old one"),
    ]
    assert pages(daemon, "session_list", "sessions", allProjects=True)[1]["sessionId"] == elsewhere
    exported = daemon.request("session_export", sessionId=old)["text"]
    assert exported == f"# Session {old}\n\n## User\n\nthe\nold one\n\n## Assistant\n\nok\n"
    raw = daemon.request("session_export", sessionId=old, format="jsonl")["text"]
    assert raw == journal_of(scratch, old).read_text()

    for id_ in (old, fork):
        assert daemon.request("session_delete", sessionId=id_)["type"] == "result"
        assert daemon.request("session_history", sessionId=id_)["code"] == "session_not_found"
    assert pages(daemon, "session_list", "sessions") == []


def test_a_closed_session_can_be_opened_again(scratch, model):
    model.play(Reply("…", ending="stall"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="one")
    id_ = daemon.next("assistant/text")["sessionId"]
    daemon.request("session_close")
    assert daemon.events[-2]["status"] == "cancelled"
    assert daemon.prompt("two")[-1]["error"]["code"] == "session_not_found"
    assert daemon.request("session_start", resume=id_)["sessionId"] == id_
    assert daemon.prompt("three")[-1]["status"] == "success"


def test_rewind_restores_files_but_never_over_another_change(scratch, model):
    model.play(write("kept.txt", "1"), write("theirs.txt", "1"), write("between.txt", "1"), "one")
    model.play(write("kept.txt", "2"), write("new.txt", "2"), write("theirs.txt", "2"))
    model.play(write("between.txt", "2"), Call("Bash", {"command": "echo mine >> between.txt"}))
    model.play(
        Call("Edit", {"file_path": "between.txt", "old_string": "2", "new_string": "3"}), "two"
    )
    id_ = saved_session(scratch, "first", "second")
    scratch.write("theirs.txt", "mine")
    daemon = scratch.daemon("--resume", id_)
    assert daemon.request("rewind", promptNumber=3)["code"] == "not_found"

    result = daemon.request("rewind", promptNumber=2)
    assert result["text"] == "second"
    assert result["restored"] == ["kept.txt", "new.txt", "between.txt"]
    assert [each["path"] for each in result["skipped"]] == ["theirs.txt"]
    files = {path.name: path.read_text() for path in scratch.project.glob("*.txt")}
    assert files == {"kept.txt": "1", "theirs.txt": "mine", "between.txt": "1"}
    assert of_kind(daemon.prompt("third"), "accepted")[0]["promptNumber"] == 3
    daemon.finish()
    scratch.daemon("--resume", id_).prompt("fourth")
    assert model.requests[-1].user_texts == ["first", "third", "fourth"]


def test_rewind_gives_the_opening_context_again_and_uses_no_damaged_copy(scratch, model):
    scratch.settings(hooks=hook("SessionStart", "echo CONTEXT"))
    model.play(write("a.txt", "1"), "one", write("a.txt", "2"), "two")
    daemon = scratch.daemon()
    for text in ("first", "second"):
        daemon.prompt(text, approve="allow_once")
    for copy in scratch.state.glob("sessions/*/*.files/*"):
        copy.write_text("")
    (skipped,) = daemon.request("rewind", promptNumber=2)["skipped"]
    assert "damaged" in skipped["reason"] and (scratch.project / "a.txt").read_text() == "2"
    daemon.prompt("third")
    assert model.requests[-1].user_texts == ["CONTEXT\n\nfirst", "third"]
    daemon.request("rewind", promptNumber=1)
    daemon.prompt("fourth")
    assert model.requests[-1].user_texts == ["CONTEXT\n\nfourth"]


def test_a_rewind_in_another_project_leaves_the_original_alone(scratch, model):
    model.play(write("a.txt", "1"), "one")
    daemon = scratch.daemon()
    id_ = daemon.prompt("first", approve="allow_once")[-1]["sessionId"]
    fork = daemon.request("session_start", fork=id_, cwd=str(scratch.home))["sessionId"]
    (skipped,) = daemon.request("rewind", sessionId=fork, promptNumber=1)["skipped"]
    assert skipped["path"] == str(scratch.project / "a.txt")
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["a.txt"]


def test_a_rewind_spares_the_prompts_queued_behind_it(scratch, model):
    daemon = scratch.daemon()
    daemon.send("prompt", text="one")
    daemon.send("rewind", promptNumber=1)
    daemon.prompt("two")
    assert model.requests[-1].user_texts == ["two"]
    history = pages(daemon, "session_history", "events")
    assert [event["text"] for event in of_kind(history, "user_message")] == ["two"]
