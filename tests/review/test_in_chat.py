"""`/review`, which the daemon expands for every client."""

import json
import threading

import pytest

from support.daemon import of_kind
from support.editor import Editors, needs_node_modules
from support.model_server import Call, Reply
from support.review import AFTER, BEFORE, commit
from support.tmux import IDLE

WRITE = Call("Write", {"file_path": "b.txt", "content": "b"})


@pytest.fixture(autouse=True)
def base(scratch):
    return commit(scratch, {"a.txt": BEFORE, "secret.txt": "UNASKED"})


def notices(events):
    return [
        each["message"] for each in of_kind(events, "system/notice") if each["code"] == "review"
    ]


def test_it_changes_nothing_and_the_next_prompt_can_fix_a_finding(scratch, model, base):
    scratch.write("a.txt", f"{AFTER}see @secret.txt\n")
    model.play(WRITE, "1. First. 2. Second.")
    daemon = scratch.daemon()
    events = daemon.prompt("/review Mind the numbers")
    assert notices(events) == [f"The change: 1 file, uncommitted, on {base[:12]}."]
    (text,) = model.requests[0].user_texts
    assert "+five" in text and text.endswith("Mind the numbers") and "UNASKED" not in text
    assert not (scratch.project / "b.txt").exists()
    daemon.finish()
    model.play(WRITE, "Fixed.")
    scratch.run("chat", "--trust", "--continue", "Fix the second finding")
    assert b"2. Second." in model.requests[-1].raw and b"+five" in model.requests[-1].raw
    assert (scratch.project / "b.txt").exists()


def test_without_uncommitted_work_it_takes_the_branch(scratch, model):
    daemon = scratch.daemon()
    for text, said in [("/review", "nothing to review"), ("/review --from-pr x", "cannot use")]:
        assert said in daemon.prompt(text)[-1]["error"]["message"] and not model.requests
    scratch.git("checkout", "-qb", "topic")
    first = commit(scratch, {"a.txt": AFTER})
    commit(scratch, {"c.txt": "c\n"})
    assert "2 commits and 2 files. Base: main." in notices(daemon.prompt("/review"))[0]
    assert "1 commit and 1 file" in notices(daemon.prompt(f"/review --base {first} Briefly"))[0]
    assert "Write" in (daemon.prompt("Go on") and model.requests[-1].tools)


def test_as_steering_it_leaves_the_running_prompt_its_mode(scratch, model):
    scratch.write("a.txt", AFTER)
    model.play(Reply("Working", hold=(release := threading.Event())))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go")
    daemon.until("assistant/text")
    daemon.request("steer", text="/review")
    release.set()
    daemon.until("done")
    assert "+five" in model.requests[1].user_texts[-1] and "Write" in model.requests[1].tools


@pytest.mark.parametrize("name", ["review", "team/review"])
def test_the_projects_own_command_comes_first(scratch, model, name):
    scratch.write(f".claude/commands/{name}.md", "OUR WAY")
    daemon = scratch.daemon()
    daemon.prompt("/review")
    assert model.requests[0].user_texts == ["OUR WAY"]
    assert [each["name"] for each in daemon.request("commands")["commands"]] == [
        name.replace("/", ":")
    ]


def test_in_the_terminal(scratch, model, chat):
    scratch.write("a.txt", AFTER)
    model.play("1. Five is no number.")
    window = chat()
    window.sees(IDLE)
    window.enter("/review Mind the numbers")
    window.sees("The change: 1 file, uncommitted", "Five is no number.", IDLE)
    assert "+five" in model.requests[0].user_texts[0]


@needs_node_modules
def test_in_an_editor(scratch, model):
    scratch.write("a.txt", AFTER)
    with Editors(scratch) as start:
        editor = start()
        assert editor.prompt(editor.new(), "/review") == "end_turn"
        assert "The change: 1 file" in json.dumps(editor.params("session/update"))
    assert "+five" in model.requests[0].user_texts[0]
