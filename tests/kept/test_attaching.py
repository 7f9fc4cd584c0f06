"""Keeping a session, attaching to it and leaving it."""

import os
import signal
import threading

import pytest

from support.daemon import kind, of_kind, said
from support.keepers import is_alive, keeper_of, wait_until
from support.model_server import Call, Reply

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})


def test_an_approval_outlives_its_client_and_is_answered_by_the_next(keep, model, scratch):
    model.play(Reply("Writing.", calls=[WRITE]), "Done.")
    kept = keep()
    sent = kept.send("go")
    asked = kept.first.next("approval_request")
    kept.first.kill()
    assert (kept.entry()["state"], kept.entry()["keepAlive"]) == ("waiting", True)

    second = kept.attach()
    assert list(map(kind, second.events)) == [
        "ready", "system/init", "accepted", "user_message", "assistant/text", "tool_use_begin",
        "tool_input", "approval_request", "result",
    ]  # fmt: skip
    init, accepted, again = second.events[1], second.events[2], second.events[-2]
    assert (init["keepAlive"], init["liveFrom"], init["id"]) == (True, 1, "r1")
    assert (accepted["text"], accepted["promptId"]) == ("go", sent)
    assert again == asked | {"id": None, "promptNumber": 1}
    assert second.value(again["after"]) == "a\n"
    second.answer(again, "allow_once")
    done = second.next("done")
    assert (done["id"], done["promptNumber"], done["text"]) == (None, 1, "Done.")
    assert (scratch.project / "a.txt").read_text() == "a\n"
    assert kept.entry()["state"] == "idle"


def test_the_flags_keep_a_session_and_attach_to_it(scratch, model):
    first = scratch.daemon("--keep-alive", "--mode=ask")
    init = first.next("system/init")
    assert (init["id"], init["keepAlive"], init["mode"]) == (None, True, "ask")
    assert said(first.prompt("one")) == "ok"
    assert first.finish() == 0

    for number, flags in enumerate([("--resume", init["sessionId"]), ("--continue",)], 2):
        again = scratch.daemon(*flags, trust=False)
        assert again.next("system/init")["liveFrom"] == number
        assert again.prompt("more")[-1]["status"] == "success"
        assert again.finish() == 0


def test_history_and_live_events_meet_with_no_gap_or_repeat(keep, model):
    hold = threading.Event()
    model.play("One.", Reply("Two", hold=hold), "Three.")
    kept = keep()
    for text in ("1", "2", "3"):
        kept.send(text)
    kept.first.until("assistant/text", text="Two")
    second = kept.attach()
    hold.set()
    second.until("done", promptNumber=3)  # so the history holds all three by now
    live = second.events[:]
    before = live[1]["liveFrom"]
    history = second.request("session_history", sessionId=kept.id, before=before)["events"]
    assert said(history + live) == "One.TwoThree."
    assert [each["text"] for each in of_kind(history + live, "user_message")] == ["1", "2", "3"]
    assert said(second.request("session_history", sessionId=kept.id)["events"]) == "One.TwoThree."


def test_detaching_ends_the_prompt_only_for_that_client(keep, model):
    hold = threading.Event()
    model.play(Reply("Slow", hold=hold))
    kept = keep()
    client, prompt = kept.first, kept.send("go")
    client.next("assistant/text")
    events = client.until("result", id=client.send("session_detach", sessionId=kept.id))
    assert [(kind(each), each["id"]) for each in events[:2]] == [
        ("error", prompt),
        ("done", prompt),
    ]
    assert (len(events), events[1]["error"]["code"]) == (3, "detached")
    assert client.request("job_list", sessionId=kept.id)["code"] == "session_not_found"
    assert kept.entry()["state"] == "running"

    assert said(client.until("result", id=client.send("session_start", resume=kept.id))) == "Slow"
    hold.set()
    done = client.next("done")
    assert (done["id"], done["status"]) == (None, "success")


@pytest.mark.parametrize("ending", ["shutdown", "signal"])
def test_a_daemons_exit_leaves_a_kept_prompt_and_cancels_its_own(keep, model, ending):
    model.script = Reply("Slow", ending="stall")
    kept = keep()
    client = kept.first
    own = client.request("session_start")["sessionId"]
    prompts = kept.send("kept"), client.send("prompt", sessionId=own, text="own")
    model.wait_for(2)
    client.send("shutdown") if ending == "shutdown" else client.process.terminate()
    client.wait()
    dones = {each["id"]: each for each in of_kind(client.events, "done")}
    assert (dones[prompts[0]]["error"]["code"], dones[prompts[0]]["cancelledBy"]) == (
        "detached",
        None,
    )
    assert dones[prompts[1]]["cancelledBy"] == ending
    assert kept.entry()["state"] == "running"


def test_the_end_of_input_waits_for_a_prompt_but_denies_nothing(scratch, model):
    model.play("First.", WRITE)
    client = scratch.daemon("--keep-alive")
    first, second = client.send("prompt", text="1"), client.send("prompt", text="2")
    assert client.finish() == 0
    dones = {each["id"]: each for each in of_kind(client.events, "done")}
    assert (dones[first]["text"], dones[second]["error"]["code"]) == ("First.", "detached")
    assert client.events[-1]["reason"] == "end_of_input"
    [entry] = scratch.daemon("--no-session").request("session_list")["sessions"]
    assert entry["state"] == "waiting"


def test_trust_is_asked_through_the_keeper_and_denied_at_the_end_of_input(scratch):
    asked = scratch.daemon("--keep-alive", trust=False)
    assert asked.next("system/init", approve="allow_once")["keepAlive"]
    unasked = scratch.daemon("--keep-alive", trust=False)
    assert unasked.finish() == 1
    assert of_kind(unasked.events, "error")[0]["code"] == "not_trusted"


def test_requests_sent_together_keep_their_order(scratch, model):
    model.play(Reply("Slow", ending="stall"))
    client = scratch.daemon("--keep-alive")
    gone, prompt = "gone", "go"
    client.send_together(
        {"type": "settings_update", "id": "mode", "settings": {"mode": "ask"}},
        {"type": "prompt", "id": gone, "text": "never"},
        {"type": "cancel", "id": "cancel", "promptId": gone},
        {"type": "prompt", "id": prompt, "text": "go"},
        {"type": "steer", "id": "steer", "text": "and this"},
    )
    assert client.next("done", id=gone)["cancelledBy"] == "client"
    assert client.next("user_message")["text"] == "and this"
    assert "'Write'" not in str(model.wait_for(1).body["tools"])
    client.send("cancel")
    assert client.next("done", id=prompt)["cancelledBy"] == "client"


def test_closing_ends_the_keeper_and_a_resume_is_then_plain(keep, scratch):
    kept = keep()
    kept.first.prompt("go", sessionId=kept.id)
    closing = kept.first.send("session_close", sessionId=kept.id)
    resuming = kept.first.send("session_start", resume=kept.id)
    events = kept.first.until("result|error", id=resuming)
    assert [(kind(each), each["id"]) for each in events] == [
        ("result", closing), ("system/init", resuming), ("result", resuming),
    ]  # fmt: skip
    assert "keepAlive" not in events[1]
    wait_until(lambda: not is_alive(kept.keeper["pid"]))
    assert not os.path.exists(kept.keeper["socket"])
    assert not list(scratch.state.glob("sessions/*/*.log"))


def test_a_dead_keeper_is_told_and_gives_a_plain_resume(keep, model):
    model.play(Reply("Slow", ending="stall"))
    kept = keep()
    client, prompt = kept.first, kept.send("go")
    client.next("assistant/text")
    client.request("steer", sessionId=kept.id, text="unseen")
    os.kill(kept.keeper["pid"], signal.SIGKILL)
    assert client.next("done", id=prompt)["error"]["code"] == "daemon_died"
    assert client.next("system/detached")["reason"] == "died"
    assert kept.entry()["state"] == "closed"
    assert client.request("session_start", resume=kept.id, attachOnly=True)["code"] == "not_running"

    assert "keepAlive" not in kept.attach().events[1]
    history = client.request("session_history", sessionId=kept.id)["events"]
    assert of_kind(history, "system/notice")[0]["message"].endswith("unseen")
    assert history[-1]["error"]["code"] == "daemon_died"


def test_an_answer_for_a_dead_keeper_approves_nothing_in_the_next(keep, model):
    model.script = WRITE
    kept = keep()
    client = kept.first
    kept.send("go")
    old = client.next("approval_request")
    os.kill(kept.keeper["pid"], signal.SIGKILL)
    client.next("system/detached")
    client.request("session_start", resume=kept.id, keepAlive=True)
    kept.send("again")
    client.next("approval_request")
    late = client.request("approval_response", requestId=old["requestId"], decision="allow_once")
    assert (late["code"], kept.entry()["state"]) == ("not_found", "waiting")


def test_a_signal_to_the_keeper_cancels_and_says_so(keep, model):
    model.play(Reply("Slow", ending="stall"))
    kept = keep()
    kept.send("go")
    kept.first.next("assistant/text")
    os.kill(kept.keeper["pid"], signal.SIGTERM)
    assert kept.first.next("done")["cancelledBy"] == "signal"
    assert kept.first.next("system/detached")["reason"] == "closed"
    history = kept.first.request("session_history", sessionId=kept.id)["events"]
    assert history[-1]["cancelledBy"] == "signal"


def test_two_clients_that_keep_one_session_at_once_share_a_keeper(scratch):
    plain = scratch.daemon()
    session = plain.prompt("go")[-1]["sessionId"]
    plain.finish()
    clients = [scratch.daemon("--keep-alive", "--resume", session) for _ in range(2)]
    assert all(each.next("system/init")["keepAlive"] for each in clients)
    clients[0].prompt("more")
    assert clients[1].next("done")["promptNumber"] == 2


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--deny=Bash(git push *)"], {}),
        (["--no-project-config"], {}),
        ([], {"builtinTools": []}),
        ([], {"systemPrompt": "Another."}),
        ([], {"worktree": True}),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(keep, flags, options):
    assert keep().attach(*flags, **options).events[-1]["code"] == "session_locked"


def test_the_same_options_attach_and_settings_apply(keep, scratch):
    (scratch.folder / "more").mkdir()
    flags = ("--deny=Bash(git push *)", "--add-dir=../more", "--append-system-prompt=Hm.")
    kept = keep(*flags)
    second = kept.attach(*flags, settings={"mode": "plan"}, worktree=False, allowHosts=[])
    assert (second.events[1]["mode"], kind(second.events[-1])) == ("plan", "result")
    assert kept.first.next("system/settings_changed")["mode"] == "plan"


def test_attaching_does_not_change_the_mode_of_a_running_prompt(keep, model):
    model.play(Reply("Slow", ending="stall"))
    kept = keep()
    kept.send("go")
    kept.first.next("assistant/text")
    assert kept.attach("--mode=ask").events[-1]["code"] == "session_locked"
    assert kept.attach("--mode=agent").events[1]["mode"] == "agent"


def test_a_fork_in_the_middle_of_a_prompt_says_so_and_leaves_it_running(keep, model):
    model.play(Reply("Slow", ending="stall"))
    kept = keep()
    kept.send("go")
    kept.first.next("assistant/text")
    fork = kept.first.request("session_start", fork=kept.id)["sessionId"]
    done = kept.first.request("session_history", sessionId=fork)["events"][-1]
    assert done["error"]["message"].startswith("This copy was made before")
    assert kept.entry()["state"] == "running"


def test_what_cannot_be_kept_is_refused(scratch):
    client = scratch.daemon()
    assert client.request("session_detach")["code"] == "invalid_request"
    assert client.request("session_start", keepAlive=True, save=False)["code"] == "invalid_request"
    failed = client.request("session_start", keepAlive=True, settings={"model": "none/x"})
    assert failed["code"] == "unknown_provider"
    wait_until(lambda: not list(scratch.state.glob("scratch/*/keeper")))
    recording = scratch.daemon("--no-session", "--record=r.jsonl")
    assert recording.request("session_start", keepAlive=True)["code"] == "usage"


def test_a_large_value_can_be_read_after_the_keeper_has_gone(keep, model):
    model.play(text := "long " * 40_000)
    kept = keep()
    done = kept.first.prompt("go", sessionId=kept.id)[-1]
    kept.first.request("session_close", sessionId=kept.id)
    wait_until(lambda: not is_alive(kept.keeper["pid"]))
    assert kept.first.value(done["overflow"]["text"]) == text


def test_a_long_path_of_the_state_folder_is_no_obstacle(scratch, monkeypatch):
    scratch.state = scratch.folder / ("long" * 40)
    scratch.env["LURUS_HOME"] = str(scratch.state)
    session = scratch.daemon("--keep-alive").next("system/init")["sessionId"]
    assert len(keeper_of(scratch.state, session)["socket"]) > 160
    assert scratch.daemon("--resume", session).next("system/init")["keepAlive"]


def test_a_client_that_is_not_attached_can_apply_stop_and_delete(keep, model, scratch):
    scratch.write("b.txt", "b\n")
    scratch.git("add", "."), scratch.git("commit", "-qm", "b")
    model.play(WRITE, "Done.")
    kept, other = keep(worktree=True), scratch.daemon("--no-session")
    kept.send("go")
    asked = kept.first.next("approval_request")
    assert other.request("session_apply", sessionId=kept.id)["code"] == "session_locked"
    kept.first.answer(asked, "allow_once")
    kept.first.next("done")
    assert other.request("session_apply", sessionId=kept.id)["files"] == ["a.txt"]
    assert other.request("session_delete", sessionId=kept.id)["code"] == "session_locked"
    kept.first.request("session_detach", sessionId=kept.id)
    assert kind(other.request("session_delete", sessionId=kept.id)) == "result"
    wait_until(lambda: not is_alive(kept.keeper["pid"]))
    assert not list(scratch.state.glob(f"sessions/*/{kept.id}*"))


def test_the_list_gives_the_state_of_a_session_that_is_not_kept(scratch, model):
    hold = threading.Event()
    model.play(Reply("Hm", calls=[WRITE], hold=hold))
    owner, lister = scratch.daemon(), scratch.daemon("--no-session")

    def state():
        [entry] = lister.request("session_list")["sessions"]
        assert "keepAlive" not in entry
        return entry["state"]

    owner.send("prompt", text="go")
    owner.next("assistant/text")
    states = [state()]
    hold.set()
    asked = owner.next("approval_request")
    states.append(state())
    owner.answer(asked, "deny")
    owner.next("done")
    states.append(state())
    owner.kill()
    assert [*states, state()] == ["running", "waiting", "idle", "closed"]
