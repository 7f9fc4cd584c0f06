"""Kept sessions in the terminal chat, in tmux."""

import json
import re
import threading

import pytest

from support.model_server import Call, Reply
from support.processes import all_gone
from support.tmux import IDLE, READY

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
STALL = Reply("Slow", ending="stall")


@pytest.fixture
def attach(chat):
    return lambda *words: chat(*words, command="attach", hurried=True, size=(100, 50))


def listed(scratch):
    sessions = json.loads(scratch.run("sessions", "--json").stdout)["sessions"]
    return {each["title"]: (each["state"], each.get("keepAlive", False)) for each in sessions}


def test_attaching_shows_the_past_once_and_shares_the_questions(keep, model, scratch, attach):
    job = Call("Bash", {"command": "sleep 600", "background": True})
    question = Call("AskUser", {"question": "Which?", "options": ["red", "blue"]})
    model.play(job, "Answer one.", Reply("Answer two.", calls=[WRITE]), question, "The end.")
    kept = keep(canAnswer=True, permissions={"allow": ["Bash"]})
    kept.first.until("done", id=kept.send("prompt one"))
    kept.send("prompt two")
    asked = kept.first.next("approval_request")
    later = keep()  # which does not wait, and so is not chosen
    later.first.until(
        "done", id=later.first.send("prompt", sessionId=later.id, text="true", shell=True)
    )

    window = attach()
    window.sees(READY, f"Attached to session {kept.id}", "1 job · kept")
    kept.first.send("steer", sessionId=kept.id, text="their steering")
    kept.first.answer(asked, "allow_once")
    window.sees("Another client allowed it.", "Which?", "Press a number")
    window.press("2")
    window.sees("The end.", IDLE)
    assert kept.first.next("question_resolved")["answer"] == "blue"
    assert re.findall(r"^> (?:prompt|their) \w+|Answer \w+\.", window.everything(), re.M) == [
        "> prompt one", "Answer one.", "> prompt two", "Answer two.", "> their steering",
    ]  # fmt: skip

    kept.first.request("rewind", sessionId=kept.id, promptNumber=2)
    window.sees("It now ends with prompt 1: prompt one")
    kept.send("echo mine", shell=True)
    window.sees("● ! echo mine", IDLE, without="> echo mine")
    scratch.run("sessions", "stop", kept.id)
    window.sees("The session was closed.", "exit 1")
    attach(kept.id).sees("Answer one.", "· kept", IDLE)


def test_escape_cancels_anothers_prompt_and_leaves_their_queue(keep, model, attach):
    model.script = STALL
    kept = keep()
    first, _ = kept.send("theirs"), kept.send("their next")
    window = attach(kept.id)
    window.sees("Slow", "Next 1: their next", "Ctrl-D leaves it running")
    window.type("mine\t")
    window.sees("Next 2: mine")
    window.press("Escape")
    assert kept.first.next("done", id=first)["cancelledBy"] == "client"
    window.sees("Cancelled.", "> their next", "> mine", without="Next ")
    assert kept.entry()["state"] == "running"


def test_every_way_out_of_a_kept_chat_leaves_its_work_alone(chat, attach, model, scratch):
    model.play(WRITE, STALL)
    window = chat("--keep-alive", hurried=True, size=(100, 50))
    window.sees(IDLE, "kept")
    window.enter("first")
    window.sees(READY)
    window.enter("/clear")
    screen = window.sees("The last session goes on", "A new session", IDLE, without=READY)
    window.enter("second")
    window.sees("Slow")
    window.enter(re.search(r"/resume [0-9a-f-]+", screen)[0])
    window.sees("Attached to session", READY)
    window.enter("/detach third")
    window.sees("The session goes on. To come back: lurus attach", "exit 0")

    again = attach()
    again.sees(READY, "Next 1: third")
    again.press("C-d")
    again.sees("The session goes on.", "exit 0")
    hung_up = attach()
    hung_up.sees(READY)
    processes = hung_up.processes()
    hung_up.tmux("respawn-pane", "-k", "cat")
    assert all_gone(processes)
    assert listed(scratch) == {"first": ("waiting", True), "second": ("running", True)}


@pytest.mark.parametrize("has_history", [True, False])
def test_detach_hands_an_idle_chat_over_with_what_was_chosen(chat, model, scratch, has_history):
    hold = threading.Event()
    model.play(*[Reply("Slow.", hold=hold)] * has_history, WRITE, "Done.")
    window = chat("--mode", "ask")
    window.sees(IDLE, "ask ·")
    if has_history:
        window.enter("first")
        window.enter("/detach")
        window.sees("cannot go on without this chat", "--keep-alive")
        hold.set()
        window.sees("Slow.", IDLE)
    for line in ("/mode agent", "/permissions allow Write", "/detach write it"):
        window.enter(line)
    screen = window.sees("The session goes on.", "exit 0")
    id_ = re.search(r"attach([0-9a-f-]{36})", "".join(screen.split()))[1]
    assert scratch.run("sessions", "wait", id_).stdout == "Done.\n"
    assert (scratch.project / "a.txt").exists()
    assert listed(scratch) == {"first" if has_history else "write it": ("idle", True)}


def test_attach_says_so_if_nothing_is_kept(attach):
    attach().sees("This project has no kept session.", "exit 1")


def test_leaving_at_once_loses_no_prompt_and_keeps_no_blank_session(chat, model, scratch):
    model.script = STALL
    window = chat("--keep-alive")
    window.sees(IDLE, "kept")
    window.enter("/clear")
    window.sees("A new session", IDLE)
    window.paste("more than a pipe holds\n" * 8000)
    window.sees("Paste 1")
    window.type("\r\x04")
    window.sees("The session goes on.", "exit 0", without="may not have reached")
    assert list(listed(scratch).values()) == [("running", True)]
    assert len(list(scratch.state.glob("sessions/*/*.state"))) == 1


@pytest.mark.parametrize("in_chat", [True, False])
def test_a_rewind_takes_no_more_than_its_preview_showed(keep, model, scratch, chat, in_chat):
    model.play(WRITE, "One.", Call("Write", {"file_path": "b.txt", "content": "b\n"}), "Two.")
    kept = keep(permissions={"allow": ["Write"]})
    kept.first.until("done", id=kept.send("first"))
    if in_chat:
        window = chat(command="attach", hurried=True)
        window.sees(IDLE)
        window.enter("/rewind 1")
    else:
        window = chat("rewind", kept.id, "1", command="sessions")
    window.sees("Would delete a.txt")
    kept.first.until("done", id=kept.send("second"))
    window.sees(READY if in_chat else "[y/N]")
    window.enter("y")
    window.sees("changed since the preview")
    assert sorted(each.name for each in scratch.project.glob("*.txt")) == ["a.txt", "b.txt"]
