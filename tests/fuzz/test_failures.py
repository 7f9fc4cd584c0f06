"""Every input that once made a target fail, and what it should have given."""

import pytest

import fuzz
from fuzz import batch, journals, streams
from fuzz.batch import state_file
from fuzz.guard import cpu_limit
from fuzz.journals import answer, call, record, result, thinking
from lurus_server.session.mentions import mentions
from lurus_server.session.structured import AnswerSchema

_DEEP = "[" * 1020 + "]" * 1020
_LISTED = [f"src/module_{number}.py" for number in range(30)]


def _journal(*records):
    return "journal\n" + journals.written(*records).decode().replace('"DEEP"', _DEEP[10:-10])


def _chat(*deltas):
    return "openai-chat\n" + streams.chat(*deltas).decode()


def _fragment(arguments):
    return {"tool_calls": [{"function": {"name": "Write", "arguments": arguments}}]}


_TOOL = {"name": "a", "description": "d", "parameters": {"a": "DEEP"}}
_EPOCH = record("epoch", model="m", date="d", system="s", tools=[_TOOL])

INPUTS = {
    "checkouts: a deep address of an install": (
        'origin\n{"dir_info":{"editable":true},"url":' + _DEEP[1:-1] + "}"
    ),
    "checkouts: many digits in a header's name": (
        "settings\n[http]\nextraHeader = Auth" + "5" * 70 + "x: YTpiM2Q2ZjdoOQ=="
    ),
    "policy: a link that may not be read": "command\nls /proc/1/root/etc/*/x",
    "protocol: one long word after a mention": "mentions\n@a\n@" + "a" * 300_000 + "\nx",
    "protocol: fences that never close": "answer\n" + "```a\n" * 100_000,
    "protocol: a long key in a violation": 'answer\n{"' + "a" * 100_000 + '":2}',
    "streams: a deep error": 'refusal\n400\n\n{"metadata":{"raw":' + _DEEP + "}}",
    "streams: control characters in a redirect": "refusal\n301\nlocation: /\x9b2J\n\n",
    "streams: a name in each fragment": _chat(
        _fragment('{"a":"'), *[_fragment("a" * 99 + "}")] * 20_000
    ),
    "journals: a thinking field that is no name": _journal(answer(thinking(field={}), call("a"))),
    "extensions: a NUL in a model": 'agent\n---\ndescription: a\nmodel: "a/\\0"\n---\n',
    "batch: a result of the wrong type": "state\n" + state_file(tokens="3"),
    "batch: a denial with no fields": "state\n" + state_file(deniedActions=[{}]),
    "journals: a deep record": _journal(_EPOCH),
    "journals: a repeated call id": _journal(answer(call("a")), result("a"), answer(call("a"))),
    "tools: two carriage returns": "patch\n*** Begin Patch\n*** Add File: a\n+\r\r\n*** End Patch",
    "tools: a digit inside a real U+FFFD": "edit\ngb18030\n1\n\n表\ufffd\n",
    "diffs: the same line removed twice": "hunks\n" + "@@ -1 +0,0 @@\n-a\n" * 2,
    "protocol: a long line that starts blank": "lines\n" + " " * 3000 + "x" + " " * 3000 + "\n",
    "servers: a blank that is none to float": "limits\nx-ratelimit-remaining:\x1f0",
    "checkouts: a NUL in a path": "paths\n/a\0",
    "checkouts: a NUL in a mapped path": "finder\n'a': '/\0/a'",
    "checkouts: a deep origin": "origin\n" + _DEEP,
    "checkouts: a number for an origin": 'origin\n{"url": 1, "dir_info": {"editable": true}}',
}


@pytest.mark.parametrize("case", INPUTS)
def test_input(case):
    with cpu_limit(fuzz.HANG_SECONDS):
        fuzz.check(fuzz.load(case.partition(":")[0]), INPUTS[case].encode())


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("".join(f"@{path}\n" for path in _LISTED) + "Explain these.", _LISTED),
        ('@"a `b` c.txt" and `@d.txt`', ["a `b` c.txt"]),
    ],
)
def test_mentions(text, paths):
    with cpu_limit(fuzz.HANG_SECONDS):
        assert [each.path for each in mentions(text, lambda _: True)] == paths


def test_a_fence_that_never_closes_hides_no_earlier_block():
    schema = AnswerSchema(True)
    assert not schema.violations("```json\n[1]\n```\n```json\n[2]")
    assert schema.value == [1]


@pytest.mark.parametrize("step", [1, 1 << 20])
def test_a_call_ends_at_its_closing_brace_whatever_follows(step):
    data = streams.chat(*map(_fragment, ['{"a":"\\', '"}', '"}']), _fragment(""), _fragment("{}"))
    data = data.replace(b'"Write", "arguments": ""', b'null, "arguments": " "')
    _, reply = streams.read("openai-chat", [data[n : n + step] for n in range(0, len(data), step)])
    assert [block["input"] for block in reply.content] == [{"a": '"}'}, {}]


def test_pieces_of_reasoning_details_are_joined_and_count_as_progress():
    details = [
        {"index": 0, "text": "a"},
        {"index": 0, "text": "b", "signature": "s"},
        {"data": "c"},
    ]
    parser = streams.FORMATS["openai-chat"].parser()
    size = parser.size
    parser.feed(streams.chat(*({"reasoning_details": [detail]} for detail in details)))
    assert parser.size == size + 3
    assert parser.reply(set()).content[0]["opaque"]["details"] == [
        {"index": 0, "text": "ab", "signature": "s"},
        {"data": "c"},
    ]


def test_a_deep_value_in_a_stored_denial():
    denial = {"toolUseId": "1", "tool": "a", "category": "rule", "summary": "s", "reason": "r"}
    data = state_file(deniedActions=[denial | {"more": "DEEP"}]).replace('"DEEP"', _DEEP[20:-20])
    batch.state(data.encode())
