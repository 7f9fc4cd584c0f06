"""A model's stream ends in a reply that can be stored and sent back, or else in a ModelError."""

import functools
import re
from types import SimpleNamespace

from fuzz import chunks
from fuzz.encoders import FORMATS, check_calls, check_request
from lurus_protocol import codec
from lurus_server.agent.context.history import History
from lurus_server.agent.context.recorder import Recorder
from lurus_server.core.conversation import text_of, user_text
from lurus_server.core.validation import validator
from lurus_server.models.base import ModelError
from lurus_server.models.failures import http_failure
from support.model_server import Call, Reply
from support.model_streams import STREAMS, frame
from support.schema import check_line

SOURCES = (
    "lurus_server.models.formats",
    "lurus_server.models.formats.parsing",
    "lurus_server.models.failures",
)


def stream(api, data):
    whole = read(api, [data] if data else [])
    assert _without_new_ids(read(api, chunks(data))) == _without_new_ids(whole)
    said, outcome = whole
    "".join(said.values()).encode()
    if isinstance(outcome, ModelError):
        _check_error(outcome)
        return
    assert sorted(said["text"]) == sorted(text_of(outcome.content))
    assert min(outcome.usage.values()) >= 0
    history = History()
    recorder = Recorder(history, SimpleNamespace(append=_store))
    recorder.add(user_text("Go."))
    recorder.add_answer(outcome.content, None, 0)
    recorder.close_turn()
    check_calls(history.epoch.messages)
    check_request(history.epoch, api)


def read(api, pieces):
    parser, said = FORMATS[api].parser(), {"text": "", "thinking": ""}
    for piece in (*pieces, b""):
        for kind, text in parser.feed(piece):
            said[kind] += text
        if parser.error or parser.finished:
            break
    for kind in said:
        # Blocks that overlap in time, which no provider sends, are passed on block by block.
        if sum(draft.kind == kind and not draft.empty for draft in parser.drafts) > 1:
            said[kind] = "".join(sorted(said[kind]))
    try:
        return said, parser.error or parser.reply({"used"})
    except ModelError as error:
        return said, error


def _without_new_ids(reading):
    return re.sub("call_[0-9a-f]{24}", "", repr(reading))


def _store(record):
    assert validator("record").validate_python(codec.loads(codec.encode(record)), strict=True)


def refusal(data):
    """A status, `name: value` headers, a blank line and a body."""
    head, _, body = data.partition(b"\n\n")
    status, *lines = head.decode("latin-1").split("\n")
    if re.fullmatch("[1-9][0-9]{2}", status):
        headers = {name: value for name, _, value in (line.partition(": ") for line in lines)}
        _check_error(http_failure(int(status), headers, body.decode(errors="replace")))


def _check_error(error):
    assert isinstance(error, ModelError)
    assert error.retry_after is None or 0 <= error.retry_after < float("inf")
    assert not re.search("[\0-\x1f\x7f-\x9f]", error.message)
    check_line(codec.encode(error.event({"id": "1", "sessionId": "s"})))


def framed(*events):
    return b"".join(frame(event) for event in events if isinstance(event, dict | str))


def chat(*deltas):
    return framed(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")


def _seeds(api):
    request = SimpleNamespace(raw=b"", digest=lambda: "1", signature=lambda _: "signed")
    replies = [
        Reply(["Hé", "llo \ud83d", "\ude00"], thinking="Hm.", cached=4),
        Reply("Ok", [Call("Read", {"a": [1]}, "one"), Call("Bash", "{broken", "used")], "Hm."),
        Reply("Too lo", [Call("Read", {}, "one")], ending="length"),
        Reply("No.", ending="refusal"),
    ]
    streams = [framed(*STREAMS[api](reply, request)) for reply in replies]
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Wait", "code": 429}}
    return [
        *streams,
        b"\xef\xbb\xbf" + streams[0].replace(b"\n", b"\r\n").replace(b', "', b',\ndata: "', 2),
        b": ping\n\n" + framed(error),
    ]


_CALL = {"function": {"name": "Read", "arguments": {"a": 1}}, "extra_content": {"google": {}}}
_DETAIL = {"type": "reasoning.text", "index": 0, "text": "a", "signature": "s"}
_WHOLE_BLOCKS = [
    {"type": "redacted_thinking", "data": "d"},
    {"type": "tool_use", "id": "a", "name": "Read", "input": {"a": 1}},
    {"type": "server_tool_use"},
]

PARTS = {api: functools.partial(stream, api) for api in FORMATS} | {"refusal": refusal}
SEEDS = {api: _seeds(api) for api in FORMATS}
SEEDS["openai-chat"] += [
    chat(*({"content": text} for text in ("\n<thi", "nk>a<", "b</th", "ink>\n", "\nc"))),
    chat({"reasoning_details": [_DETAIL]}, {"reasoning_details": [_DETAIL, {"data": "d"}]}),
    chat({"tool_calls": [_CALL]}, {"tool_calls": [_CALL]}, {"refusal": ""}),
    chat({"content": [{"text": "a"}, {"thinking": [{"text": "b"}]}]}),
]
SEEDS["anthropic"].append(
    framed(
        *({"type": "content_block_start", "index": 0, "content_block": b} for b in _WHOLE_BLOCKS),
        {"type": "message_stop"},
    )
)
SEEDS["openai"].append(framed({"type": "response.failed", "response": {"error": {"code": "a"}}}))
SEEDS["refusal"] = [
    '429\nretry-after-ms: 20\nx-should-retry: false\n\n{"error": {"message": "Slow down."}}',
    "503\nretry-after: Wed, 21 Oct 2026 07:28:00 +0100\n\n<html>Bad gateway</html>",
    '400\nretry-after: 2\n\n[{"error": {"message": "a", "metadata": {"raw": "prompt too long"}}}]',
    "301\nlocation: /v2?key=a\n\n",
    '401\n\n{"detail": "No key."}',
]
