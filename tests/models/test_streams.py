"""The parsers alone: servers' quirks, and any bytes at all."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lurus_protocol import codec
from lurus_server.models.base import ModelError
from lurus_server.models.formats import load_format, parsing
from support.model_client import APIS
from support.model_server import Call, Reply, Request
from support.model_streams import MIDWAY, PAUSE, STREAMS, frame


def parse(api, data, step=1 << 30):
    """What was passed on, and the reply or the error."""
    parser, heard = load_format(api).parser(), {"text": "", "thinking": ""}
    for piece in [*(data[n : n + step] for n in range(0, len(data), step)), b""]:
        for kind, text in parser.feed(piece):
            heard[kind] += text
        if parser.error or parser.finished:
            break
    try:
        return heard, parser.error or parser.reply(set())
    except ModelError as error:
        return heard, error


def events(api):
    body = json.dumps({"model": "m", "messages": [], "input": []}).encode()
    reply = Reply(["Hé", "😀"], [Call("Read", {"a": "\n"}, "c")], "Hm")
    stream = STREAMS[api](reply, Request("/v1/messages", {}, body, 1))
    return [event for event in stream if event is not PAUSE and event is not MIDWAY]


def chat(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return b"".join(map(frame, [*chunks, {"choices": [{"finish_reason": finish}]}, "[DONE]"]))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("step", [1, 7, 1 << 30])
def test_framing_makes_no_difference(api, step):
    clean = b"".join(map(frame, events(api)))
    odd = clean.replace(b'{"', b'{\ndata: "').replace(b"data: ", b"data:")
    odd = odd.replace(b"\n\n", b"\n\n\n: data: note\n\nid: 1\n").replace(b"\n", b"\r\n")
    unended = clean.rstrip()
    for data in (clean, b"\xef\xbb\xbf" + odd, unended):
        heard, reply = parse(api, data, step)
        assert heard == {"text": "Hé😀", "thinking": "Hm"}
        assert reply == parse(api, clean)[1]


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_ends_early_has_failed(api):
    frames = list(map(frame, events(api)))
    for length in range(len(frames) - (2 if api == "openai-chat" else 0)):
        assert parse(api, b"".join(frames[:length]))[1].code == "stream_broken"


def call(name=None, arguments=None, **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [call("A", '{"x":1}', index=0, id="a"), call("B", "{}", index=0, id="b")],
        [call("A", '{"x":'), call(None, "1}"), call("B")],
        [call("A", {"x": 1}, index=0), call("B", "", index=0)],
        [call("A", '{"x"', index=0, id="a"), call("B", index=1), call("A", ":1}", index=0, id="a")],
        [None, call("A", '{"x"', index=0), call("A", ":1}", index=0, id=""), call("B", index=1)],
    ],
)
def test_calls_as_compatible_servers_send_them(deltas):
    reply = parse("openai-chat", chat(*deltas))[1]
    assert [(c["name"], c["input"]) for c in reply.content] == [("A", {"x": 1}), ("B", {})]
    assert len({c["id"] for c in reply.content}) == 2


def test_one_tool_called_twice_with_no_id_or_index():
    reply = parse("openai-chat", chat(call("A", '{"x":1}'), call("A", '{"x":2}')))[1]
    assert [c["input"] for c in reply.content] == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    ("text", "thinking", "said"),
    [
        ("<think>a<b</think>\n\nHi <think>", "a<b", "Hi <think>"),
        ("<thin", "", "<thin"),
        ("<table>", "", "<table>"),
        ("<think>cut </th", "cut </th", ""),
    ],
)
def test_think_tags(text, thinking, said):
    for pieces in ([text], text):
        heard, _ = parse("openai-chat", chat(*({"content": piece} for piece in pieces)), 50)
        assert heard == {"text": said, "thinking": thinking}


def test_content_in_parts_and_reasoning_counted_only_in_the_total():
    parts = [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "Hi"}]
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 14}
    start = frame({"choices": None, "usage": usage | {"prompt_cache_hit_tokens": 4}})
    heard, reply = parse("openai-chat", start + chat({"content": parts}, finish="model_length"))
    assert heard == {"text": "Hi", "thinking": "Hm"}
    assert (reply.stop, list(reply.usage.values())) == ("length", [5, 5, 4, 0, 14])


@pytest.mark.parametrize(
    ("api", "event", "code"),
    [
        (
            "anthropic",
            {"type": "error", "error": {"type": "overloaded_error"}},
            "model_unavailable",
        ),
        ("openai", {"type": "error", "code": "rate_limit_exceeded"}, "rate_limited"),
        (
            "openai",
            {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
            "context_overflow",
        ),
        ("openai-chat", {"error": {"code": 402, "message": "Pay"}}, "billing"),
        ("openai-chat", {"choices": [{"finish_reason": "error"}]}, "stream_broken"),
    ],
)
def test_errors_inside_a_stream(api, event, code):
    assert parse(api, frame(event))[1].code == code


def test_endless_events_and_answers_are_cut_off(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_EVENT_BYTES", 1000)
    monkeypatch.setattr(parsing, "MAX_ANSWER_CHARS", 1000)
    assert "an event is over" in parse("openai", b"data: " + b"x" * 2000, 100)[1].message
    assert parse("openai-chat", chat(*[{"content": "x" * 99}] * 20), 100)[1].code == "output_limit"
    calls = [call("A", index=n) for n in range(parsing.MAX_BLOCKS)]
    assert parse("openai-chat", chat(*calls))[1].code == "output_limit"


def places(value):
    for key in range(len(value)) if isinstance(value, list) else list(value):
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


ODD = [None, 1, -1, 1e400, 2**70, True, "", "\ud800", [], [1], [{}], {}, {"type": 1}, [[["x"]]]]


@pytest.mark.parametrize("api", APIS)
def test_any_value_in_any_place_gives_a_storable_reply_or_a_typed_error(api):
    stream = json.loads(json.dumps(events(api)))
    for holder, key in list(places(stream)):
        original = holder[key]
        for holder[key] in ODD:
            data = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in stream[:-1])
            last = b"[DONE]" if stream[-1] == "[DONE]" else json.dumps(stream[-1]).encode()
            check(*parse(api, data + b"data: %b\n\n" % last))
        holder[key] = original


@settings(max_examples=150)
@given(st.sampled_from(APIS), st.integers(0, 3000), st.integers(0, 30), st.binary(max_size=8))
def test_damaged_bytes_give_a_storable_reply_or_a_typed_error(api, start, length, noise):
    data = b"".join(map(frame, events(api)))
    start %= len(data)
    check(*parse(api, data[:start] + noise + data[start + length :], 64))


def check(heard, outcome):
    assert codec.loads(codec.dumps(heard)) == heard
    if isinstance(outcome, ModelError):
        assert outcome.retryable
    else:
        assert codec.loads(codec.dumps(outcome.content)) == outcome.content
        assert heard["text"] == "".join(b["text"] for b in outcome.content if b["type"] == "text")


@pytest.mark.parametrize(("step", "is_shown"), [(1 << 30, False), (1, True)])
def test_a_second_message_replaces_the_first_unless_its_text_was_shown(step, is_shown):
    whole = events("anthropic")
    start = whole[0] | {"message": whole[0]["message"] | {"id": "abandoned"}}
    spliced = b"".join(map(frame, [start, *whole[1:-3], *whole]))
    heard, outcome = parse("anthropic", spliced, step)
    assert heard["text"] == "Hé😀"
    if is_shown:
        assert outcome.code == "stream_broken"
    else:
        assert outcome == parse("anthropic", b"".join(map(frame, whole)))[1]
