"""Several clients on one kept session."""

import json
import os
import signal
import threading

from support.daemon import kind, of_kind, said
from support.model_server import Call, Reply

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})
READ = Call("Read", {"file_path": "a.txt"})


def tool(name):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"}}


def test_the_first_answer_counts_and_the_other_hears_of_it(keep, model, scratch):
    model.play(WRITE, Call("AskUser", {"question": "Why not?"}))
    kept = keep(canAnswer=True)
    first, second = kept.first, kept.attach()
    kept.send("go")
    asked = second.next("approval_request")["requestId"]
    second.request("approval_response", requestId=asked, decision="deny")
    assert first.next("approval_resolved", approve=lambda _: None)["decision"] == "deny"
    question = first.next("question_request")["requestId"]
    late = first.request("approval_response", requestId=asked, decision="allow_once")
    assert late["code"] == "not_found"
    first.send("question_response", requestId=question, answer="Because.")
    assert second.next("question_resolved")["answer"] == "Because."
    assert not (scratch.project / "a.txt").exists()


def test_clients_may_use_the_same_ids(keep, model):
    model.script = Reply("Slow", ending="stall")
    kept = keep()
    first, second = kept.first, kept.attach()
    kept.send("mine", id="same")
    second.next("assistant/text")
    second.send("prompt", sessionId=kept.id, text="theirs", id="same")
    assert first.next("accepted", promptNumber=2)["id"] is None
    second.send("cancel", sessionId=kept.id, promptId="same")
    assert second.next("done")["id"] == "same"
    assert (first.next("done")["promptNumber"], kept.entry()["state"]) == (2, "running")

    second.send("cancel", sessionId=kept.id, promptNumber=1)
    assert (first.next("done")["id"], second.next("done")["promptNumber"]) == ("same", 1)
    assert [each["text"] for each in of_kind(first.events, "user_message")] == []


def test_a_refused_prompt_concerns_only_its_sender(keep):
    kept = keep()
    second = kept.attach()
    assert kept.first.prompt("go", sessionId=kept.id, jsonSchema={"type": 5})[-1]["error"]
    assert (
        kind(second.until("result", id=second.send("job_list", sessionId=kept.id))[0]) == "result"
    )


def test_others_hear_of_a_rename_a_rewind_and_the_close(keep):
    kept = keep()
    first, second = kept.first, kept.attach()
    first.prompt("go", sessionId=kept.id)
    first.request("session_rename", sessionId=kept.id, title="Named")
    assert second.next("system/settings_changed")["title"] == "Named"
    first.request("rewind", sessionId=kept.id, promptNumber=1)
    assert second.next("system/rewound")["liveFrom"] == 2
    first.request("session_close", sessionId=kept.id)
    assert second.next("system/detached")["reason"] == "closed"
    first.finish()
    assert not of_kind(first.events, "system/detached") + of_kind(first.events, "system/rewound")


def test_a_call_waits_for_a_client_with_its_tool_and_is_marked_when_repeated(keep, model):
    model.play(Call("charge", {}), "Done.")
    kept = keep(tools=[tool("charge")])
    watcher = kept.attach(tools=[])
    kept.send("go")
    call = kept.first.next("client_tool_request")
    assert "repeated" not in call
    kept.first.kill()
    kept.wait_for("waiting")

    runner = kept.attach(tools=[tool("charge")])
    [again] = of_kind(runner.events, "client_tool_request") or [runner.next("client_tool_request")]
    assert (again["repeated"], again["toolUseId"]) == (True, call["toolUseId"])
    runner.send("client_tool_response", requestId=again["requestId"], output="Paid.")
    assert watcher.next("tool_use_end")["output"] == "Paid."
    assert not of_kind(watcher.events, "client_tool_request")


def test_each_client_runs_its_own_tools_and_a_withdrawn_one_fails(keep, model):
    model.play(Call("b", {}), Call("a", {}), "Done.")
    kept = keep(tools=[tool("a")])
    second = kept.attach(tools=[tool("b")])
    kept.send("go")
    asked = second.next("client_tool_request")
    kept.first.request("session_detach", sessionId=kept.id)
    second.send("client_tool_response", requestId=asked["requestId"], output="B.")
    kept.wait_for("waiting")
    second.send("tools_update", sessionId=kept.id, tools=[tool("b")])
    ends = of_kind(second.until("done"), "tool_use_end")
    assert [each["status"] for each in ends] == ["success", "error"]
    assert [{"a", "b"} & set(each.tools) for each in model.requests] == [{"a", "b"}] * 2 + [{"b"}]


def test_buffers_come_from_the_editor_while_it_is_there(keep, model, scratch):
    scratch.write("a.txt", "saved\n")
    model.play(READ, "One.", READ, "Two.")
    kept = keep()
    editor = kept.attach(buffers=True)
    kept.send("go")
    asked = editor.next("buffer_request")
    editor.send("buffer_response", requestId=asked["requestId"], text="typed\n")
    assert "typed" in kept.first.next("tool_use_end")["output"]
    kept.send("again")
    editor.next("buffer_request")
    editor.kill()
    assert "saved" in kept.first.next("tool_use_end")["output"]
    assert not of_kind(kept.first.events, "buffer_request")


def test_a_late_client_gets_a_subagents_work_and_the_end_of_a_commands_output(keep, model):
    command = "seq 20000; echo last; sleep 60"
    model.play(
        Call("Agent", {"description": "Count", "prompt": "Count."}),
        Reply("Counting.", calls=[Call("Bash", {"command": command})]),
    )
    kept = keep(approvals="sandboxed")
    kept.send("go")
    while "last" not in kept.first.next("tool_output")["text"]:
        pass
    events = kept.attach().events
    [words], [output] = of_kind(events, "assistant/subagent_text"), of_kind(events, "tool_output")
    assert (words["text"], words["parentToolUseId"]) == ("Counting.", output["parentToolUseId"])
    assert (len(output["text"]), output["text"][-11:]) == (8000, "20000\nlast\n")


def test_a_client_that_stops_reading_holds_up_no_other_and_loses_nothing(keep, model):
    model.play(text := "word " * 400_000)
    kept = keep()
    stopped = kept.attach()
    os.kill(stopped.process.pid, signal.SIGSTOP)
    assert said(kept.first.prompt("go", sessionId=kept.id)) == text
    os.kill(stopped.process.pid, signal.SIGCONT)
    assert said(stopped.until("done")) == text


def test_a_client_that_is_too_far_behind_is_detached(keep, model):
    hold = threading.Event()
    model.play(Reply("Slow", hold=hold))
    kept = keep()
    stopped = kept.attach()
    os.kill(stopped.process.pid, signal.SIGSTOP)
    kept.send("go")
    for number in range(3):  # each reaches the others in its `accepted`
        request = {
            "type": "prompt",
            "id": f"p{number}",
            "sessionId": kept.id,
            "text": "x" * 24_000_000,
        }
        kept.first.write(json.dumps(request).encode() + b"\n")
        kept.first.next("accepted", id=f"p{number}")
        kept.first.request("cancel", sessionId=kept.id, promptId=f"p{number}")
    hold.set()
    os.kill(stopped.process.pid, signal.SIGCONT)
    assert stopped.next("system/detached")["reason"] == "behind"
    assert kind(stopped.request("session_start", resume=kept.id)) == "result"
