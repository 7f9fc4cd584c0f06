import pytest

from support.daemon import kind, of_kind
from support.model_server import Call


def write(*statuses):
    todos = [
        {"content": f"step {n}", "status": status, "activeForm": "as Claude sends it"}
        for n, status in enumerate(statuses)
    ]
    return Call("TodoWrite", {"todos": todos})


def shown(events):
    return [[todo["status"] for todo in e["todos"]] for e in of_kind(events, "system/todos")]


def test_the_list_is_reported_live_in_history_on_resume_and_after_a_rewind(scratch, model):
    daemon = scratch.daemon("--mode", "ask")
    model.play(write("in_progress", "pending"), "one", write("completed", "pending"), "two")
    [first] = of_kind(daemon.prompt("first"), "system/todos")
    assert first["todos"] == [
        {"text": "step 0", "status": "in_progress"},
        {"text": "step 1", "status": "pending"},
    ]
    daemon.prompt("second")
    history = daemon.request("session_history")["events"]
    assert shown(history) == [["in_progress", "pending"], ["completed", "pending"]]
    daemon.finish()

    daemon = scratch.daemon("--continue")
    events = daemon.until("system/todos")
    assert kind(events[-2]) == "system/init" and shown(events) == [["completed", "pending"]]
    for number, left in ((2, ["in_progress", "pending"]), (1, [])):
        daemon.send("rewind", promptNumber=number)
        assert shown(daemon.until("result")) == [left]


def test_the_list_outlasts_two_compactions(scratch, model):
    daemon = scratch.daemon()
    model.play(write("completed", "in_progress"), "one", "NOTES", "two", "NOTES", "three")
    daemon.prompt("first")
    for _ in range(2):
        daemon.request("compact")
        daemon.prompt("more")
        summary = model.requests[-1].user_texts[0]
        assert "- [completed] step 0\n- [in_progress] step 1" in summary


def test_a_secret_in_a_todo_is_masked(secret, scratch, model):
    model.play(Call("TodoWrite", {"todos": [{"content": secret, "status": "pending"}]}), "done")
    [event] = of_kind(scratch.daemon().prompt("go"), "system/todos")
    assert event["todos"][0]["text"] == "[masked secret]"


@pytest.mark.parametrize(
    ("todos", "problem"),
    [
        ([{"content": "a", "status": "later"}], "in_progress"),
        ([{"status": "pending"}], "content"),
        ([{"content": " ", "status": "pending"}], "no content"),
        ([{"content": "a", "status": "pending"}] * 101, "100 todos"),
    ],
)
def test_a_bad_list_is_refused(tools, todos, problem):
    assert problem in tools.error("TodoWrite", todos=todos)
