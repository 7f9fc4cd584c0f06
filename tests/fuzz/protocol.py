"""Protocol lines in and out, and the text of a prompt and of an answer."""

import json
from typing import get_args

from fuzz import chunks
from lurus_protocol import codec
from lurus_protocol.common import ErrorCode
from lurus_protocol.errors import LurusError
from lurus_server.daemon.overflow import OverflowStore
from lurus_server.daemon.parser import Rejected, RequestParser
from lurus_server.session.mentions import mentions as mentions_in
from lurus_server.session.structured import AnswerSchema
from support.schema import check_line, validator

SOURCES = ("lurus_protocol", "lurus_server.session.mentions", "lurus_server.session.structured")
_SMALL_LIMIT = 100
_REFUSALS = get_args(ErrorCode)[: get_args(ErrorCode).index("duplicate_id") + 1]
_ITEM = {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]}
_SCHEMAS = [
    AnswerSchema(True),
    AnswerSchema(
        {
            "properties": {
                "name": {"type": "string", "pattern": "^[a-z]+$", "format": "date"},
                "size": {"type": "integer", "multipleOf": 3, "maximum": 99},
                "items": {"type": "array", "items": _ITEM, "uniqueItems": True},
            },
            "additionalProperties": {"enum": [1, "a", None]},
        }
    ),
]


def lines(data):
    whole = _split([data] if data else [], codec.MAX_INPUT_LINE)
    assert _split(chunks(data), codec.MAX_INPUT_LINE) == whole
    assert _limited(chunks(data)) == _limited([data] if data else [])

    parser, values = RequestParser(), OverflowStore()
    for line in whole:
        request = parser.parse(line)
        if isinstance(request, Rejected):
            assert request.failure["code"] in _REFUSALS
            check_line(
                values.fit(
                    LurusError(**request.failure).event({"id": request.id, "sessionId": None})
                )
            )
        else:
            assert validator("Request").is_valid(request), "the schema refuses what was admitted"
            assert codec.decode(codec.encode(request)) == request


def _split(pieces, limit):
    splitter = codec.LineSplitter(limit)
    return [line for piece in (*pieces, b"") for line in splitter.feed(piece)]


def _limited(pieces):
    """How much is kept of a line that is too long depends on the pieces."""
    return [line if len(line) <= _SMALL_LIMIT else None for line in _split(pieces, _SMALL_LIMIT)]


def event(data):
    """Blows up an object's fields, and reads back those that no longer fit in a line."""
    try:
        fields = codec.loads(data)
    except ValueError:
        return
    if not isinstance(fields, dict) or codec.too_deep(fields):
        return
    times = codec.MAX_OUTPUT_LINE * (1 + len(data) % 3) // len(data)
    large = {
        f"field{number}": value * times if isinstance(value, str | list) else value
        for number, value in enumerate(list(fields.values())[:12])
    }
    values = OverflowStore()
    line = values.fit(large)
    assert len(line) <= codec.MAX_OUTPUT_LINE
    assert line.decode().splitlines() == [line.decode()[:-1]]
    received = codec.decode(line)
    for name, handle in received.pop("overflow", {}).items():
        pages, offset = [], 0
        while offset is not None:
            page, offset = values.read(handle, offset)
            assert len(codec.encode(page)) <= codec.MAX_OUTPUT_LINE - 4000
            pages.append(page)
        received[name] = codec.loads("".join(pages))
    assert received == large


def mentions(data):
    text = data.decode(errors="replace")
    found = mentions_in(text, lambda path: len(path) % 3 == 0)
    assert len(set(found)) == len(found)
    for path, _, _ in found:
        assert path and "\0" not in path and "\n" not in path
        assert path in text, "a path that nobody wrote"


def answer(data):
    for schema in _SCHEMAS:
        if violations := schema.violations(data.decode(errors="replace")):
            assert len(violations.encode()) < codec.MAX_OUTPUT_LINE
        else:
            assert json.loads(schema.text) == schema.value
            assert json.loads(codec.encode({"structuredOutput": schema.value})) == {
                "structuredOutput": schema.value
            }


_TOOL = {"name": "t", "description": "d", "inputSchema": {"type": "object"}, "readOnly": True}
_SERVER = {"type": "stdio", "command": "c", "args": ["a"], "env": {"A": "b"}}
_SETTINGS = {"model": "a/b", "mode": "ask", "effort": "low", "maxMode": True}
_ATTACHMENTS = [
    {"type": "file", "path": "a"},
    {"type": "text", "name": "a", "text": "b"},
    {"type": "image", "mediaType": "image/png", "data": "AA=="},
]
_REQUESTS = [
    {"type": "prompt", "text": "Hi", "attachments": _ATTACHMENTS, "sessionId": "s"},
    {"type": "prompt", "text": "Hi", "maxTurns": 2, "maxCostUsd": 0.5, "jsonSchema": {"a": [1]}},
    {"type": "steer", "text": "é"},
    {"type": "approval_response", "requestId": "r", "decision": "deny", "input": {"a": 1}},
    {"type": "client_tool_response", "requestId": "r", "output": "o", "isError": True},
    {"type": "value_read", "handle": "v1", "offset": 0},
    {"type": "session_start", "settings": _SETTINGS, "tools": [_TOOL], "addDirs": ["a"]},
    {"type": "session_start", "mcpServers": {"s": _SERVER}, "fromPr": 1, "base": "main"},
    {"type": "rewind", "promptNumber": 1, "files": False},
    {"type": "login", "provider": "p", "apiKey": "k", "model": "m"},
    {"type": "trust", "action": "grant", "consents": ["d"]},
    {"type": "mcp_add", "name": "s", "server": _SERVER, "scope": "user"},
]

PARTS = {"lines": lines, "event": event, "mentions": mentions, "answer": answer}
SEEDS = {
    "lines": [
        *(json.dumps(request | {"id": "1"}) + "\n" for request in _REQUESTS),
        '\ufeff{"type":"status","id":"1"}\r\n \n{"type":"cancel","id":"1"}\n{"type":"shutdown"}',
    ],
    "event": ['{"a": "é\\u2028\\"", "b": [1.5, {"c": "\\u0000"}], "d": "😀", "e": 1}'],
    "mentions": [
        'See @src/a.py, (@b.md) and @"c d.txt". Mail a@b.example, `@code`.',
        "@property\n@cache(a)\ndef f(): pass\n```\n@in/code\n```\n@dir/",
    ],
    "answer": [
        '{"size": 3, "items": [{"a": {"size": 6}}, {"a": {}}], "b": 1}',
        'Here:\n```json\n{"name": "abc", "size": 4.5}\n```\nOr:\n  ```\n[1]\n```\r\n',
    ],
}
