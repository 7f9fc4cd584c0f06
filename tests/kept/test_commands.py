"""Kept sessions from a shell: `--detach`, a single prompt, and `lurus sessions`."""

import json
import os
import signal
import subprocess
import threading

import pytest

from support.daemon import kind, said
from support.keepers import is_alive, keeper_of, wait_until
from support.model_server import Call, Reply
from support.scratch import LURUS, events_of

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
STALL = Reply("Slow", ending="stall")


def detach(scratch, *arguments, **options):
    finished = scratch.run("chat", "--trust", "--detach", *arguments, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.removesuffix("\n")


def states(scratch):
    listed = json.loads(scratch.run("sessions", "--json").stdout)["sessions"]
    return {each["sessionId"]: each["state"] for each in listed}


@pytest.fixture
def start(scratch):
    """Start `lurus ARGUMENTS`, and return it once its stderr has shown `until`."""
    started = []

    def start(*arguments, until=""):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [LURUS, *arguments], cwd=scratch.project, env=scratch.env, text=True, **pipes
        )
        started.append(process)
        assert not until or any(until in line for line in process.stderr)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def test_a_detached_prompt_waits_for_an_answer_and_wait_gives_its_outcome(scratch, model, start):
    model.play(WRITE, "Done.")
    id_ = detach(scratch, stdin="Write it")
    waiting = start("sessions", "wait", id_, until="waits for an answer")
    streaming = start("sessions", "wait", id_, "-o", "stream-json", until=f"lurus attach {id_}")
    row = scratch.run("sessions").stdout
    assert row.startswith(f"{id_} ") and row.endswith("  waiting (kept)  Write it\n")
    for action in (["rewind", id_, "1"], ["apply", id_], ["delete", id_]):
        refused = scratch.run("sessions", *action)
        assert refused.returncode == 1 and "lurus sessions stop" in refused.stderr
    assert "• Write a.txt" in scratch.run("sessions", "show", id_).stdout

    person = scratch.daemon("--resume", id_)
    person.answer(person.next("approval_request"), "allow_once")
    assert (waiting.stdout.read(), waiting.wait()) == ("Done.\n", 0)
    events = [json.loads(line) for line in streaming.stdout]
    kinds = list(map(kind, events))
    assert (kinds[0], kinds.index("done"), said(events)) == ("system/init", len(kinds) - 1, "Done.")

    assert scratch.run("sessions", "stop", id_).stdout == f"Stopped {id_}.\n"
    logged_out = {"LURUS_API_KEY": None, "LURUS_MODEL": None}
    later = scratch.run("sessions", "wait", id_, "-o", "json", env=logged_out)
    init, *_, done = events_of(later)
    assert (later.returncode, init["sessionId"], done) == (0, id_, events[-1])


def test_a_quick_prompt_in_a_worktree_notifies_and_can_be_applied_and_rewound(scratch, model):
    told = scratch.folder / "told.json"
    hook = {"type": "command", "command": f"cat > {told}.part; mv {told}.part {told}"}
    scratch.settings(hooks={"Notification": [{"matcher": "finished", "hooks": [hook]}]})
    scratch.git("commit", "-q", "--allow-empty", "-m", "Start")
    model.play(WRITE, "Done.")
    started = detach(scratch, "--worktree", "--allow", "Write", "-o", "json", "go")
    id_ = json.loads(started)["sessionId"]
    wait_until(told.exists)
    assert json.loads(told.read_text())["message"] == "lurus has finished: Done."
    assert f"lurus sessions apply {id_}" in scratch.run("sessions", "wait", id_).stderr
    assert scratch.run("sessions", "apply", id_).returncode == 0
    assert (scratch.project / "a.txt").read_text() == "a\n"
    assert scratch.run("sessions", "rewind", id_, "1").returncode == 0
    assert states(scratch) == {id_: "idle"}
    assert "has no prompt" in scratch.run("sessions", "wait", id_).stderr


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--trust", "--apply"], "lurus sessions apply ID"),
        (["--trust", "--fail-on-denied"], "lurus sessions wait"),
        (["--trust", "--json-schema", '{"type": 5}'], "[invalid_schema]"),
        ([], "lurus trust"),
    ],
)
def test_a_start_that_fails_leaves_nothing_behind(scratch, flags, told):
    finished = scratch.run("chat", "--detach", *flags, "go")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert told in finished.stderr
    assert not list(scratch.state.glob("sessions/*/*.state"))


def test_wait_and_stop_tell_the_truth_about_sessions_that_did_not_finish(scratch, model):
    model.script = STALL
    stopped, killed, signalled = (detach(scratch, "go") for _ in range(3))
    elsewhere = scratch.daemon().next("system/init")["sessionId"]
    model.wait_for(3)
    for id_, number in ((killed, signal.SIGKILL), (signalled, signal.SIGTERM)):
        os.kill(pid := keeper_of(scratch.state, id_)["pid"], number)
        wait_until(lambda pid=pid: not is_alive(pid))

    finished = scratch.run("sessions", "stop", elsewhere, stopped, killed)
    assert finished.returncode == 1 and "open in another process" in finished.stderr
    assert finished.stdout.splitlines() == [
        f"Stopped {stopped}, and cancelled its prompt.",
        f"{killed} is closed already.",
    ]
    causes = {
        stopped: "The prompt was cancelled.",
        killed: "never ended",
        signalled: "cancelled because lurus got a signal",
        elsewhere: "open in another process",
    }
    for id_, cause in causes.items():
        finished = scratch.run("sessions", "wait", id_)
        assert (finished.returncode, finished.stdout) == (1, "") and cause in finished.stderr
    assert "(cancelled because lurus got" in scratch.run("sessions", "show", signalled).stdout


def test_a_single_prompt_takes_only_its_own_part_of_a_kept_session(keep, model, scratch, start):
    question = Call("AskUser", {"question": "Which?", "options": ["a", "b"]})
    own_write = Call("Write", {"file_path": "b.txt", "content": "b\n"})
    model.play(WRITE, "Theirs.", question, own_write, "Ours.")
    kept = keep(canAnswer=True)
    kept.send("first")
    asked = kept.first.next("approval_request")
    single = start("chat", "--resume", kept.id, "-o", "json", "second", until="waits for an answer")
    kept.first.answer(asked, "deny")
    events = [json.loads(line) for line in single.stdout]
    assert (single.wait(), said(events), events[-1]["deniedActions"]) == (0, "Ours.", [])
    assert "question_resolved" in map(kind, events)
    assert [each.name for each in scratch.project.glob("*.txt")] == ["b.txt"]
    assert kept.entry()["state"] == "idle"


def test_a_signal_leaves_a_kept_prompt_running(scratch, model, start):
    hold = threading.Event()
    model.play(Reply("Slow.", hold=hold))
    single = start("chat", "--trust", "--keep-alive", "go")
    model.wait_for(1)
    single.send_signal(signal.SIGINT)
    [(id_, state)] = states(scratch).items()
    assert (single.wait(), state) == (1, "running")
    assert f"in its kept session. `lurus attach {id_}`" in single.stderr.read()
    hold.set()
    assert scratch.run("sessions", "wait", id_).stdout == "Slow.\n"


@pytest.mark.parametrize("is_alone", [True, False])
def test_apply_neither_closes_a_kept_session_nor_waits(keep, model, scratch, start, is_alone):
    scratch.git("commit", "-q", "--allow-empty", "-m", "Start")
    hold = threading.Event()
    model.play(WRITE, Reply("Done.", hold=hold), STALL)
    kept = keep(worktree=True)
    single = start("chat", "--resume", kept.id, "--apply", "go")
    model.wait_for(2)
    if not is_alone:
        kept.first.until("accepted", id=kept.send("next"), approve=lambda _: None)
    hold.set()
    outcome = single.wait(), (scratch.project / "a.txt").exists(), kept.entry()["state"]
    assert outcome == ((0, True, "idle") if is_alone else (1, False, "running"))


def test_attach_needs_a_terminal(scratch):
    finished = scratch.run("attach")
    assert finished.returncode == 1 and "lurus sessions wait" in finished.stderr


def test_rewind_does_not_queue_behind_a_compaction(keep, model, scratch):
    model.play("One.", STALL)
    kept = keep()
    kept.first.until("done", id=kept.send("go"))
    kept.first.send("compact", sessionId=kept.id)
    model.wait_for(2)
    refused = scratch.run("sessions", "rewind", kept.id, "1")
    assert refused.returncode == 1 and "is at work" in refused.stderr
