"""Titles, search, attachments in history, removing a queued prompt, and a fork at a prompt."""

import json
import threading

import pytest

from support.daemon import of_kind
from support.model_server import Call, Reply

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8"
PNG += "z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def started(scratch, *flags):
    daemon = scratch.daemon(*flags)
    return daemon, daemon.next("system/init")


def title_after(daemon, text):
    return of_kind(daemon.prompt(text), "accepted")[0].get("title")


def messages(daemon, **which):
    return of_kind(daemon.request("session_history", **which)["events"], "user_message")


def test_a_client_learns_each_title_once_whoever_gave_it(scratch):
    daemon, init = started(scratch)
    id_, other = init["sessionId"], scratch.daemon("--no-session")
    assert "title" not in init
    assert [title_after(daemon, text) for text in ("Fix\nit", "More")] == ["Fix it", None]
    [before] = other.request("session_list")["sessions"]
    assert other.request("session_rename", sessionId=id_, title=" A\nB ")["title"] == "A B"
    assert other.request("session_list")["sessions"] == [before | {"title": "A B"}]
    assert [title_after(daemon, text) for text in ("Again", "More")] == ["A B", None]
    fork = other.request("session_start", fork=id_)["sessionId"]
    assert of_kind(other.events, "system/init")[0]["title"] == "A B"
    daemon.finish()
    assert started(scratch, "--resume", id_)[1]["title"] == "A B"
    other.request("session_delete", sessionId=fork)
    assert [path.stem for path in scratch.state.rglob("*.title")] == [id_]


@pytest.mark.parametrize("flags", [(), ("--keep-alive",)])
def test_a_steer_is_announced_and_brings_its_attachments(scratch, model, flags):
    image = {"type": "image", "mediaType": "image/png", "data": PNG}
    model.play(*[Call("Bash", {"command": "touch a"})] * 2)
    daemon, _ = started(scratch, *flags)
    daemon.send("prompt", text="Go")
    asked = daemon.next("approval_request")
    daemon.send("steer", text="Like this", attachments=[image])
    assert daemon.next("system/steer_queued")["text"] == "Like this"
    daemon.answer(asked, "deny")
    live = daemon.next("user_message")
    assert live["attachments"] == [{"type": "image", "mediaType": "image/png", "size": 70}]
    daemon.next("approval_request")
    assert "data:image/png;base64" in model.requests[-1].raw.decode()
    daemon.send("steer", text="Too late")
    daemon.send("cancel")
    assert of_kind(daemon.until("done"), "system/notice")[-1]["text"] == "Too late"
    assert messages(daemon)[-1] == live
    daemon.request("session_close")


def test_a_title_given_before_the_first_prompt_stands(scratch):
    daemon, _ = started(scratch)
    for bad in (" ", "x" * 201):
        assert daemon.request("session_rename", title=bad)["code"] == "invalid_request"
    daemon.request("session_rename", title="Mine")
    assert title_after(daemon, "Go") is None
    assert daemon.request("session_list")["sessions"][0]["title"] == "Mine"


def test_a_query_finds_what_was_said_and_nothing_else(scratch, model):
    scratch.write("a.txt", "contents")
    daemon, _ = started(scratch)
    model.play(Call("Read", {"file_path": "a.txt"}), "ß" * 90 + ' Die Straße "C:\\tmp" ist lang')
    daemon.prompt("Look")
    daemon.prompt("ÉCLAIR please")
    daemon.prompt("forgotten")
    daemon.request("session_rename", title="Bakery")

    def found(query):
        return [
            each.get("match") for each in daemon.request("session_list", query=query)["sessions"]
        ]

    assert found("forgotten") == ["forgotten"]
    for _ in range(2):  # a journal with a rewind is read another way
        assert found("bakery") == found(" ") == [None]
        assert found("BAKERY éclair look") == ["ÉCLAIR please"]
        assert found('"c:\\tmp" STRASSE') == ["…" + "ß" * 18 + ' Die Straße "C:\\tmp" ist lang']
        assert found("contents") == found("a.txt") == found("role") == found("look absent") == []
        daemon.request("rewind", promptNumber=3)
        assert found("forgotten") == []


def test_history_describes_attachments_without_their_data(scratch):
    scratch.write("a.txt", "one\ntwo\n")
    daemon, init = started(scratch)
    file = {"type": "file", "path": "a.txt", "startLine": 2}
    text = {"type": "text", "name": "selection", "text": "é"}
    daemon.prompt(
        "Go", attachments=[file, text, {"type": "image", "mediaType": "image/png", "data": PNG}]
    )
    assert messages(daemon)[0]["attachments"] == [
        file,
        {"type": "text", "name": "selection", "size": 2},
        {"type": "image", "mediaType": "image/png", "size": 70},
    ]
    assert "Attached: a.txt:2-, selection, image/png" in daemon.request("session_export")["text"]
    assert "(attached: a.txt:2-)" in scratch.run("sessions", "show", init["sessionId"]).stdout


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_removed_prompt_ends_at_once_and_never_reaches_the_model(scratch, model, is_killed):
    daemon, init = started(scratch)
    model.play(Reply("Slow", hold=(go_on := threading.Event())))
    _, removed, last = (daemon.send("prompt", text=text) for text in ("one", "unwanted", "three"))
    daemon.next("accepted", id=last)
    daemon.send("cancel", promptId=removed)
    done = daemon.next("done")
    assert (done["id"], done["status"]) == (removed, "cancelled")
    assert daemon.request("cancel", promptId=removed)["code"] == "not_running"
    model.wait_for(1)
    if is_killed:
        daemon.process.kill()
        daemon.wait()
        daemon, _ = started(scratch, "--resume", init["sessionId"])
    else:
        go_on.set()
        assert daemon.next("done", id=last)["status"] == "success"
    daemon.prompt("four")
    assert model.requests[-1].user_texts == ["one", "three", "four"]
    assert [each["promptNumber"] for each in messages(daemon)] == [1, 3, 4]
    assert daemon.request("session_list", query="unwanted")["sessions"] == []
    assert daemon.request("rewind", promptNumber=2)["code"] == "not_found"
    assert (
        daemon.request("session_start", fork=init["sessionId"], forkBefore=2)["code"] == "not_found"
    )


def test_cancelling_the_running_prompt_alone_leaves_the_queue(scratch, model):
    daemon, _ = started(scratch)
    model.play(Reply("Slow", hold=threading.Event()))
    first, _ = (daemon.send("prompt", text=text) for text in ("one", "two"))
    model.wait_for(1)
    daemon.send("cancel", promptId=first)
    assert [daemon.next("done")["status"] for _ in range(2)] == ["cancelled", "success"]


def test_a_prompt_that_is_not_accepted_yet_can_be_removed(scratch, model):
    daemon = scratch.daemon()
    lines = [{"type": "prompt", "id": text, "text": text} for text in ("one", "two")]
    lines.append({"type": "cancel", "promptId": "one"})
    daemon.write("".join(json.dumps(line) + "\n" for line in lines).encode())
    assert [daemon.next("done")["status"] for _ in range(2)] == ["cancelled", "success"]
    assert model.requests[-1].user_texts == ["two"]


def test_a_fork_at_a_prompt_leaves_the_original_and_the_files(scratch, model):
    daemon, init = started(scratch)
    id_ = init["sessionId"]
    daemon.prompt("one")
    model.play(Call("Write", {"file_path": "a", "content": "x"}))
    daemon.prompt("two", approve="allow_once")
    daemon.prompt("three")
    live = daemon.request("session_start", fork=id_, forkBefore=2)["sessionId"]
    stored = scratch.run("sessions", "fork", id_, "--before", "2", "--trust").stdout.strip()
    daemon.request("session_start", resume=stored)
    for fork in (live, stored):
        daemon.prompt("other", sessionId=fork)
        assert model.requests[-1].user_texts == ["one", "other"]
        assert [each["promptNumber"] for each in messages(daemon, sessionId=fork)] == [1, 4]
        assert daemon.request("diff", sessionId=fork)["files"] == []
    assert len(messages(daemon)) == 3 and (scratch.project / "a").exists()
    assert daemon.request("session_start", fork=id_, forkBefore=9)["code"] == "not_found"
    assert daemon.request("session_start", forkBefore=1)["code"] == "invalid_request"


def test_the_command_renames_and_searches(scratch, model):
    model.play("It was the cookie.")
    id_ = json.loads(scratch.run("chat", "--trust", "-o", "json", "Why?").stdout.split("\n")[0])[
        "sessionId"
    ]
    assert scratch.run("sessions", "rename", id_, "Login fix").returncode == 0
    listed = scratch.run("sessions", "--query", "cookie").stdout
    assert listed.endswith("Login fix  (It was the cookie.)\n")
    assert "No sessions hold" in scratch.run("sessions", "--query", "cake").stderr
