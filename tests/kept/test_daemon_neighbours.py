"""Kept sessions together with the daemon's other features."""

import os
import signal

import psutil
import pytest

from support.daemon import kind, of_kind, said
from support.keepers import is_alive, keeper_of, wait_until
from support.model_server import Call, Reply

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
STALL = Reply("Slow", ending="stall")
CHARGE = {"name": "charge", "description": "A tool.", "inputSchema": {"type": "object"}}


def test_work_is_refused_while_another_client_closes_the_session(keep, scratch):
    begun, go_on = scratch.folder / "begun", scratch.folder / "go-on"
    command = f"touch {begun}; until [ -e {go_on} ]; do sleep 0.02; done"
    scratch.settings(hooks={"SessionEnd": [{"hooks": [{"type": "command", "command": command}]}]})
    kept = keep()
    second = kept.attach()
    kept.first.send("session_close", sessionId=kept.id)
    wait_until(begun.exists)
    assert second.prompt("late", sessionId=kept.id)[-1]["error"]["code"] == "session_not_found"
    assert second.request("compact", sessionId=kept.id)["code"] == "session_not_found"
    assert kept.attach(attachOnly=True).events[-1]["code"] == "not_running"
    go_on.touch()
    assert second.next("system/detached")["reason"] == "closed"
    wait_until(lambda: not is_alive(kept.keeper["pid"]))


@pytest.mark.parametrize("way", ["--resume", "--continue", "session_start"])
def test_a_steer_and_a_cancel_sent_with_the_attaching_reach_the_session(keep, model, scratch, way):
    model.play(STALL)
    kept = keep()
    kept.send("go")
    kept.first.next("assistant/text")
    flags = {"--resume": [way, kept.id], "--continue": [way]}.get(way, ["--no-session"])
    named = {"sessionId": kept.id} if way == "session_start" else {}
    client = scratch.daemon(*flags)
    client.send_together(
        *([{"type": way, "id": "s", "resume": kept.id}] if named else []),
        {"type": "steer", "text": "and this", **named},
        {"type": "cancel", **named},
        {"type": "prompt", "id": "next", "text": "again", **named},
    )
    assert client.next("system/notice")["message"].endswith("and this")
    assert client.next("done")["cancelledBy"] == "client"
    assert client.next("done", id="next")["status"] == "success"


def test_a_cancel_without_attaching_is_refused(keep, scratch):
    refusal = scratch.daemon("--no-session").request("cancel", sessionId=keep().id)
    assert refusal["code"] == "session_not_found"


def test_attaching_twice_at_once_gives_each_event_once(keep, scratch):
    kept = keep()
    kept.first.prompt("one", sessionId=kept.id)
    client = scratch.daemon("--no-session")
    client.send_together(*({"type": "session_start", "id": n, "resumeLatest": True} for n in "ab"))
    assert sorted(kind(client.next("result|error")) for _ in "ab") == ["error", "result"]
    assert said(client.prompt("two", sessionId=kept.id)) == "ok"


def test_a_cursor_outlasts_attaching_detaching_and_other_clients_cursors(keep, model, scratch):
    model.play(text := "word " * 40_000)
    kept, reader = keep(), scratch.daemon("--no-session")
    kept.first.prompt("go", sessionId=kept.id)

    def begin(client):
        return client.request("session_history", sessionId=kept.id)

    def whole(page):
        events = page["events"]
        while page["nextCursor"]:
            page = reader.request("session_history", sessionId=kept.id, cursor=page["nextCursor"])
            events += page["events"] or reader.value(page["overflow"]["events"])
        return said(events)

    early = begin(reader)
    reader.request("session_start", resume=kept.id)
    late = begin(reader)
    for _ in range(20):
        begin(kept.first)
    assert whole(early) == text
    reader.request("session_detach", sessionId=kept.id)
    assert whole(late) == text


def test_others_see_a_prompt_as_the_history_shows_it(keep):
    kept = keep()
    second = kept.attach()
    kept.send("true", shell=True)
    kept.send("look", attachments=[{"type": "text", "name": "n", "text": "abc"}])
    live = of_kind(second.until("done", promptNumber=2), "user_message")
    history = second.request("session_history", sessionId=kept.id)["events"]
    assert live == [each | {"id": None} for each in of_kind(history, "user_message")]


def test_the_end_of_input_finishes_what_needs_no_answer(keep, model, scratch):
    model.play(WRITE)
    kept = keep()
    kept.send("go")
    kept.first.next("approval_request")
    client = scratch.daemon("--resume", kept.id)
    history, queued = client.send("session_history"), client.send("prompt", text="more")
    assert client.finish() == 0
    assert [kind(each) for each in client.events if each.get("id") == history] == ["result"]
    own = [kind(each) for each in client.events if each.get("id") == queued]
    assert own == ["accepted", "error", "done"]


def test_the_end_of_another_prompt_does_not_hide_an_open_approval(keep, model):
    model.play(WRITE)
    kept = keep()
    client = kept.attach()
    kept.send("go")
    client.next("approval_request")
    kept.first.send("cancel", sessionId=kept.id, promptId=accepted(kept, "never"))
    client.next("done")
    client.send("prompt", sessionId=kept.id, text="more")
    assert client.finish() == 0
    assert client.events[-1]["reason"] == "end_of_input"


def accepted(kept, text):
    return kept.first.next("accepted", id=kept.send(text), approve=lambda _: None)["id"]


def test_a_call_that_waits_for_its_client_is_told_and_ends_the_wait_of_others(keep, model, scratch):
    model.play(Call("charge", {}))
    kept = keep(tools=[CHARGE])
    kept.first.request("session_detach", sessionId=kept.id)
    for _ in ("while attached", "on attaching"):
        client = scratch.daemon("--resume", kept.id)
        client.send("prompt", text="go")
        assert client.finish() == 0
        assert [each["code"] for each in of_kind(client.events, "system/notice")] == ["tool_waits"]
        assert client.events[-1]["reason"] == "end_of_input"
    assert not of_kind(kept.attach(tools=[CHARGE]).events, "system/notice")


def test_an_optional_tool_is_not_awaited_and_displaces_no_other(keep, model):
    model.play(Call("look", {}), Call("charge", {}))
    kept = keep(tools=[CHARGE])
    kept.first.request("session_detach", sessionId=kept.id)
    editor = kept.attach(tools=[CHARGE | {"name": "look", "optional": True}])
    editor.request("session_detach", sessionId=kept.id)
    client = kept.attach()
    client.send("prompt", sessionId=kept.id, text="go")
    assert "Go on without it" in client.next("tool_use_end")["output"]
    assert client.next("system/notice")["message"].startswith("charge waits")


def test_a_frozen_keeper_holds_up_no_other_session(keep):
    kept = keep()
    own = kept.first.request("session_start")["sessionId"]
    os.kill(kept.keeper["pid"], signal.SIGSTOP)
    stuck = kept.send("x" * 2_000_000)
    assert said(kept.first.prompt("go", sessionId=own)) == "ok"
    os.kill(kept.keeper["pid"], signal.SIGKILL)
    assert kept.first.next("done", id=stuck)["error"]["code"] == "daemon_died"
    assert kept.first.finish() == 0


def test_a_patch_can_be_undone_in_the_kept_session_that_made_it(keep, model, scratch):
    model.play(WRITE, "Done.")
    kept = keep()
    kept.first.prompt("go", sessionId=kept.id, approve="allow_once")
    patch = kept.first.request("diff", sessionId=kept.id)["diff"]
    (scratch.project / "a.txt").unlink()
    before = kept.first.request("undo_list", sessionId=kept.id)["entries"]
    assert kept.first.request("patch_apply", sessionId=kept.id, patch=patch)["files"] == ["a.txt"]
    assert len(kept.first.request("undo_list", sessionId=kept.id)["entries"]) == len(before) + 1


@pytest.mark.parametrize("options", [{"fromPr": 1}, {"configCwd": "."}])
def test_attaching_ignores_no_option_of_the_opening(keep, options):
    assert keep().attach(**options).events[-1]["code"] == "session_locked"


def test_a_keeper_is_no_child_of_a_daemon_that_has_run_commands(scratch, model):
    model.play(Call("Bash", {"command": "sleep 60", "run_in_background": True}))
    client = scratch.daemon()
    client.prompt("go", approve="allow_once")
    session = client.request("session_start", keepAlive=True)["sessionId"]
    assert psutil.Process(keeper_of(scratch.state, session)["pid"]).ppid() != client.process.pid
