"""The client core, fed by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lurus.client.core import Core, response_to, unattended
from lurus.shared.console import safe_text
from lurus_protocol.errors import LurusError, empty_done
from support.schema import check_event


def lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def sent(core):
    requests = [json.loads(line) for line in core.outgoing.splitlines()]
    core.outgoing.clear()
    return requests


def text(id_, words):
    return {"type": "assistant", "subtype": "text", "id": id_, "sessionId": "s", "text": words}


def done(id_, **fields):
    return empty_done({"id": id_, "sessionId": "s"}, None) | {"status": "success"} | fields


def serve_values(core, values):
    """Answers each `value_read` with a page of three characters."""
    while requests := sent(core):
        [request] = requests
        whole, start = json.dumps(values[request["handle"]]), request["offset"]
        following = start + 3 if start + 3 < len(whole) else None
        page = {"text": whole[start : start + 3], "nextOffset": following}
        core.receive(lines({"type": "result", "id": request["id"], **page}))


@given(st.integers(1, 200))
def test_overflowed_fields_are_refilled_in_order_however_the_bytes_arrive(size):
    core = Core()
    prompt = core.open({"type": "prompt", "text": "hi"})
    sent(core)
    slim = done("1", text=None, changedFiles=None, overflow={"text": "a", "changedFiles": "b"})
    data = lines(text("1", "x"), slim, text("other", "later"))
    for start in range(0, len(data), size):
        core.receive(data[start : start + size])
    assert (list(prompt.messages), list(core.unclaimed)) == ([text("1", "x")], [])

    serve_values(core, {"a": "a long answer", "b": ["one", "two"]})
    whole = done("1", text="a long answer", changedFiles=["one", "two"])
    assert list(prompt.messages) == [text("1", "x"), whole]
    assert list(core.unclaimed) == [text("other", "later")]
    assert prompt.finished and not core.busy


@pytest.mark.parametrize(
    ("last_words", "code"),
    [
        (b"", "daemon_died"),
        (b'{"type":"assis', "daemon_died"),
        (lines(done("1", text=None, overflow={"text": "a"})), "daemon_died"),
        (b"Welcome to Python\n", "internal"),
        (
            lines(LurusError("invalid_json", "No.").event({"id": None, "sessionId": None})),
            "invalid_json",
        ),
    ],
)
def test_every_open_request_is_ended_once_when_the_daemon_is_lost(last_words, code):
    core = Core()
    prompt, status = core.open({"type": "prompt", "text": "hi"}), core.open({"type": "status"})
    core.receive(lines(text("1", "x")) + last_words)
    core.receive(b"")
    core.receive(b"")
    late = core.open({"type": "prompt", "text": "again"})

    def kinds(exchange):
        return [(check_event(m)["type"], m.get("code")) for m in exchange.messages]

    assert kinds(prompt) == [("assistant", None), ("error", code), ("done", None)]
    assert (prompt.messages[-1]["sessionId"], prompt.messages[-1]["status"]) == ("s", "error")
    assert kinds(status) == [("error", code)]
    assert kinds(late) == [("error", code), ("done", None)]


def test_a_failed_start_is_the_cause_given_to_requests_that_were_never_read():
    core = Core()
    status = core.open({"type": "status"})
    core.receive(lines(LurusError("no_model", "Log in.").event({"id": None, "sessionId": None})))
    core.receive(b"")
    assert status.messages[0]["code"] == "no_model"


def test_a_closed_session_is_forgotten_and_a_later_error_is_no_failed_start():
    core = Core()
    core.receive(lines({"type": "system", "subtype": "init", "id": None, "sessionId": "s"}))
    assert list(core.sessions) == ["s"]
    core.open({"type": "session_close", "sessionId": "s"})
    late = LurusError("not_found", "Too late.").event({"id": None, "sessionId": None})
    core.receive(lines({"type": "result", "id": "1", "request": "session_close"}, late))
    core.receive(b"")
    assert (core.sessions, core.ended.code) == ({}, "daemon_died")


def test_signals_get_no_id_and_sessions_save_no_defaults():
    core = Core()
    assert (core.send({"type": "cancel"}), core.send({"type": "session_start"})) == (None, "1")
    assert sent(core) == [
        {"type": "cancel"},
        {"type": "session_start", "id": "1", "persist": False},
    ]


def test_a_request_over_the_line_limit_is_refused_and_leaves_nothing_open():
    core = Core()
    with pytest.raises(LurusError, match="32 MiB"):
        core.open({"type": "prompt", "text": "x" * (32 << 20)})
    assert not core.busy and not core.outgoing


@pytest.mark.parametrize(
    ("mode", "allowed"),
    [
        ("agent", {"edit", "command", "mcp"}),
        ("ask", {"edit", "command"}),
        (None, {"edit", "command"}),
    ],
)
def test_the_unattended_column(mode, allowed):
    names = "edit command mcp outside secret dangerous protected rule trust consent plan newer"
    request = {"type": "approval_request", "requestId": "a"}
    decisions = {
        name: unattended(request | {"category": name}, mode)["decision"] for name in names.split()
    }
    assert decisions == {n: "allow_once" if n in allowed else "deny" for n in names.split()}


def test_safe_text_spells_out_what_a_terminal_would_act_on():
    hostile = "é\x1b]0;title\x07\x9b2J\u202e\rover\r\n\tnext"
    assert safe_text(hostile) == "é\\x1b]0;title\\x07\\x9b2J\\u202e\\rover\n\tnext"
    assert safe_text("a\n\tb", one_line=True) == "a\\n\\tb"


def asked(type_):
    return {"type": type_, "id": "1", "sessionId": "s", "requestId": "r", "toolUseId": "c"}


CALL_END = {"type": "tool_use_end", "id": "1", "sessionId": "s", "toolUseId": "c"}
RESOLVED = {"type": "approval_resolved", "id": "1", "sessionId": "s", "requestId": "r"}


@pytest.mark.parametrize(
    ("type_", "then", "closes"),
    [
        ("approval_request", lines(RESOLVED), True),
        ("approval_request", lines(RESOLVED | {"requestId": "other"}), False),
        ("approval_request", lines(CALL_END), False),
        ("question_request", lines(CALL_END), True),
        ("client_tool_request", lines(CALL_END), True),
        ("client_tool_request", lines(CALL_END | {"sessionId": "other"}), False),
        ("client_tool_request", lines(CALL_END | {"toolUseId": "other"}), False),
        ("buffer_request", lines(done("1")), True),
        ("buffer_request", lines(done("2")), False),
        ("question_request", b"", True),
    ],
)
def test_what_closes_a_question(type_, then, closes):
    core, closed = Core(), []
    prompt = core.open({"type": "prompt", "text": "hi"})
    core.receive(lines(asked(type_)))
    [question] = prompt.messages
    core.questions.when_closed(question, lambda: closed.append(True))
    core.receive(then)
    assert (closed, core.questions.waiting()) == (([True], []) if closes else ([], [question]))


def test_an_answer_closes_its_question_once():
    core, closed = Core(), []
    core.receive(lines(asked("approval_request")))
    [question] = core.questions.waiting()
    core.questions.when_closed(question, lambda: closed.append("early"))
    core.send(response_to(question, {"decision": "deny"}))
    core.questions.when_closed(question, lambda: closed.append("late"))
    core.receive(lines(RESOLVED))
    assert closed == ["early", "late"]
    assert sent(core) == [{"type": "approval_response", "requestId": "r", "decision": "deny"}]
