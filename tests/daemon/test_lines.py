"""Framing, bad lines, ids and oversized values."""

import json
import threading

from support.daemon import kind, of_kind, said
from support.model_server import Call, Reply

BAD_LINES = {
    "invalid JSON": (b'{"type":', "invalid_json", None),
    "invalid UTF-8": (b'{"type":"status","id":"\xff"}', "invalid_utf8", None),
    "null": (b"null", "invalid_request", None),
    "a list": (b"[1]", "invalid_request", None),
    "NaN": (b'{"type":"status","id":"a","cwd":NaN}', "invalid_json", None),
    "no type": (b'{"id":"b"}', "invalid_request", "b"),
    "unknown type": (b'{"type":"dance","id":"c"}', "unknown_type", "c"),
    "odd type": (b'{"type":["status"],"id":"d"}', "unknown_type", "d"),
    "unknown field": (b'{"type":"status","id":"e","colour":1}', "invalid_request", "e"),
    "wrong field": (b'{"type":"status","id":"f","cwd":7}', "invalid_request", "f"),
    "no id": (b'{"type":"prompt","text":"x"}', "invalid_request", None),
    "numeric id": (b'{"type":"prompt","id":1,"text":"x"}', "invalid_id", None),
    "duplicate id": (b'{"type":"prompt","id":"f","text":"x"}', "duplicate_id", None),
    "deep": (
        b'{"type":"status","id":"g","x":' + b"[" * 300 + b"]" * 300 + b"}",
        "invalid_request",
        "g",
    ),
    "very deep": (b"[" * 100_000, "invalid_json", None),
    "oversized": (
        b'{"type":"prompt","id":"h","text":"' + b"x" * 2**25 + b'"}',
        "line_too_long",
        None,
    ),
    "stale response": (
        b'{"type":"approval_response","requestId":"a9","decision":"deny"}',
        "not_found",
        None,
    ),
}


def test_each_bad_line_gets_a_typed_error_and_the_next_prompt_works(scratch):
    daemon = scratch.daemon()
    daemon.until("system/init")
    for name, (line, code, id_) in BAD_LINES.items():
        daemon.write(line + b"\n")
        error = daemon.read()
        assert (error["type"], error["code"], error["id"]) == ("error", code, id_), name
        assert daemon.prompt("hello")[-1]["status"] == "success", name


def test_early_requests_are_kept_and_served_in_order(scratch):
    daemon = scratch.daemon()
    daemon.write(
        b'\xef\xbb\xbf{"type":"status","id":"1"}\r\n\n  \nnonsense\n'
        b'{"type":"prompt","id":"2","text":"no final newline"}'
    )
    assert daemon.finish() == 0
    assert [kind(event) for event in daemon.events] == [
        "ready", "system/init", "result", "error",
        "accepted", "assistant/text", "system/turn_complete", "done",
    ]  # fmt: skip


REFUSED = [
    ({"text": " "}, "invalid_request"),
    ({"text": "x", "maxTurns": 0}, "invalid_request"),
    ({"text": "x", "maxTurns": True}, "invalid_request"),
    ({"text": "x", "schemaMode": "guide"}, "invalid_request"),
    ({"text": "x", "verify": "a\0"}, "invalid_request"),
    ({"text": "x", "verifyTries": 1}, "invalid_request"),
    ({"text": "x", "sessionId": "nope"}, "session_not_found"),
]


def test_a_refused_prompt_ends_like_any_other(scratch):
    daemon = scratch.daemon()
    good = daemon.prompt("hello")[-1]
    for fields, code in REFUSED:
        error, done = daemon.prompt(**fields)
        assert (error["code"], done["status"], done["error"]["code"]) == (code, "error", code)
        assert done.keys() == good.keys()


def test_long_text_is_split_and_a_large_field_gets_a_handle(scratch, model):
    text = 'é\u2028\x85\x01🙂"' * 30_000
    model.play(text)
    daemon = scratch.daemon()
    events = daemon.prompt("go")
    done = events[-1]
    assert said(events) == text
    assert (done["text"], list(done["overflow"])) == (None, ["text"])
    assert daemon.value(done["overflow"]["text"]) == text
    assert daemon.request("value_read", handle="v99")["code"] == "not_found"
    past_end = daemon.request("value_read", handle=done["overflow"]["text"], offset=10**9)
    assert past_end["code"] == "invalid_request"


def test_a_lone_surrogate_in_a_prompt_is_cleaned(scratch, model):
    daemon = scratch.daemon()
    assert daemon.prompt("cut \ud83d here")[-1]["status"] == "success"
    assert model.requests[0].user_texts == ["cut \ufffd here"]


def test_output_is_utf8_in_any_locale_and_logs_are_json(scratch, model):
    model.play("naïve ☃")
    env = {"LANG": "C", "LC_ALL": "C", "PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
    daemon = scratch.daemon("--log-level", "debug", env=env)
    assert said(daemon.prompt("é")) == "naïve ☃"
    daemon.finish()
    logs = [json.loads(line) for line in daemon.stderr.splitlines()]
    assert {"request", "prompt ended"} <= {log["message"] for log in logs}
    assert all({"level", "timestamp"} <= log.keys() for log in logs)


def test_sessions_run_side_by_side_and_prompts_to_one_queue(scratch, model):
    release = threading.Event()
    model.play(Reply("slow", hold=release))
    daemon = scratch.daemon()
    first, second = daemon.send("prompt", text="one"), daemon.send("prompt", text="two")
    daemon.until("accepted", id=second)
    model.wait_for(1)
    other = daemon.request("session_start")["sessionId"]
    assert daemon.prompt("three", sessionId=other)[-1]["status"] == "success"
    release.set()
    daemon.until("done", id=second)
    assert [done["id"] for done in of_kind(daemon.events, "done")][1:] == [first, second]
    assert [request.user_texts for request in model.requests] == [
        ["one"],
        ["three"],
        ["one", "two"],
    ]


def test_cancel_ends_running_and_queued_prompts_and_keeps_what_was_said(scratch, model):
    model.play(Reply("so far", ending="stall"))
    daemon = scratch.daemon()
    ids = [daemon.send("prompt", text=text) for text in ("one", "two")]
    daemon.until("assistant/text")
    daemon.send("cancel")
    daemon.until("done", id=ids[1])
    endings = [
        (done["id"], done["status"], done["text"]) for done in of_kind(daemon.events, "done")
    ]
    assert endings == [(ids[0], "cancelled", "so far"), (ids[1], "cancelled", "")]
    daemon.prompt("three")
    assert [m["content"] for m in model.requests[-1].body["messages"][1:]] == [
        "one",
        "so far",
        "three",
    ]


def test_cancel_reaches_a_prompt_that_it_overtakes(scratch, model):
    daemon = scratch.daemon(trust=False)
    id_ = daemon.send("prompt", text="never")
    trust = daemon.next("approval_request")
    daemon.send("cancel")
    assert daemon.next("done", id=id_)["status"] == "cancelled"
    daemon.answer(trust, "allow_once")
    assert daemon.finish() == 0
    assert (len(of_kind(daemon.events, "done")), model.requests) == (1, [])


def test_steering_arrives_at_the_next_turn_boundary(scratch, model):
    release = threading.Event()
    model.play(Reply("first", hold=release), "second")
    daemon = scratch.daemon()
    id_ = daemon.send("prompt", text="go")
    daemon.until("assistant/text")
    scratch.write("a.txt", "ALPHA")
    assert daemon.request("steer", text="and @a.txt")["type"] == "result"
    release.set()
    events = daemon.until("done", id=id_)
    assert [event["text"] for event in of_kind(events, "user_message")] == ["and @a.txt"]
    steer = "".join(model.requests[1].user_texts[1:])
    assert events[-1]["text"] == "second" and "ALPHA" in steer and steer.endswith("and @a.txt")
    assert daemon.request("steer", text="late")["code"] == "not_running"


def test_a_client_tool_is_called_over_the_pipe(scratch, model):
    tool = {"name": "diagnostics", "description": "d", "inputSchema": {}, "readOnly": True}
    model.play(Call("diagnostics", {"file": "a.py"}), "done")
    daemon = scratch.daemon()
    assert (
        daemon.request("tools_update", tools=[tool | {"name": "Read"}])["code"] == "invalid_request"
    )
    daemon.request("tools_update", tools=[tool])
    daemon.send("prompt", text="go")
    call = daemon.next("client_tool_request")
    assert (call["name"], call["input"]) == ("diagnostics", {"file": "a.py"})
    daemon.send("client_tool_response", requestId=call["requestId"], output="2 errors")
    daemon.until("done")
    assert model.requests[1].tool_results == ["2 errors"]


def test_the_model_may_ask_only_a_client_that_can_answer(scratch, model):
    scratch.daemon().prompt("go")
    assert "AskUser" not in model.requests[0].tools
    model.play(Call("AskUser", {"question": "Which?", "options": ["a", "b"]}), "done")
    daemon = scratch.daemon("--can-answer")
    daemon.send("prompt", text="go")
    question = daemon.next("question_request")
    assert (question["question"], question["options"]) == ("Which?", ["a", "b"])
    daemon.send("question_response", requestId=question["requestId"], answer="b")
    daemon.until("done")
    assert model.requests[-1].tool_results == ["b"]
