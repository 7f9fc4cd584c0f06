"""Streams that are not server-sent events, model lists and headers give a result or ModelError."""

import base64
import contextlib
import functools
import json
import math
import struct
import zlib

from fuzz import chunks
from lurus_protocol import codec
from lurus_server.models import failures, listing
from lurus_server.models.base import ModelError
from lurus_server.models.formats import bedrock_stream, ollama_stream
from support.schema import check_line

SOURCES = (
    "lurus_server.models.formats.bedrock_stream",
    "lurus_server.models.formats.ollama_stream",
    "lurus_server.models.listing",
    "lurus_server.models.rate_limits",
)


def stream(decoder, data):
    assert _read(decoder, chunks(data)) == _read(decoder, [data] if data else [])


def _read(decoder, pieces):
    parser = decoder()
    for piece in (*pieces, b""):
        parser.feed(piece)
        if parser.error or parser.finished:
            break
    assert parser.error or parser.finished
    if not parser.error:
        with contextlib.suppress(ModelError):
            codec.encode(parser.reply(set()).content)
    return parser.error and parser.error.code, [draft.text for draft in parser.drafts]


def listed(data):
    try:
        model = codec.loads(data)
    except ValueError:
        return
    if isinstance(model, dict):
        assert listing._chats("name", model) in (True, False)
        found = listing._listed(model)
        assert found.window is None or found.window > 0
        assert found.prices is None or min(found.prices.values()) >= 0


def limits(data):
    lines = (line.partition(":") for line in data.decode("latin-1").splitlines())
    headers = {name.lower(): value for name, _, value in lines}
    error = failures.http_failure(429, headers, headers.get("body", ""))
    assert error.retry_after is None or 0 <= error.retry_after < math.inf
    event = {"type": "system", "subtype": "rate_limit", "id": None, "sessionId": None}
    check_line(codec.encode(event | {"model": "a/b", "limits": error.limits}))
    assert all(each["remaining"] >= 0 <= (each["resetSeconds"] or 0) for each in error.limits)


def aws_frame(payload, **headers):
    head = b""
    for name, value in headers.items():
        name = f":{name}-type"
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value))
        head += value.encode()
    body = json.dumps(payload).encode()
    data = struct.pack(">II", len(head) + len(body) + 16, len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + body
    return data + struct.pack(">I", zlib.crc32(data))


def aws_events(events):
    parts = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events]
    return b"".join(aws_frame(part, message="event", event="chunk") for part in parts)


_TEXT = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}}
PARTS = {
    "ollama": functools.partial(stream, ollama_stream.OllamaParser),
    "bedrock": functools.partial(stream, bedrock_stream.BedrockParser),
    "listed": listed,
    "limits": limits,
}
SEEDS = {
    "ollama": [
        '{"message": {"thinking": "a", "content": "é"}}\n'
        '{"message": {"tool_calls": [{"function": {"name": "Read", "arguments": {"a": 1}}}]}}\r\n'
        '{"done": true, "done_reason": "stop", "prompt_eval_count": 3, "eval_count": 2}\n',
        '{"error": "error parsing tool call"}',
    ],
    "bedrock": [
        aws_events([_TEXT, {"type": "message_stop"}]),
        aws_frame({"message": "Wait"}, message="exception", exception="throttlingException"),
    ],
    "limits": [
        "x-ratelimit-limit-tokens: 90\nx-ratelimit-remaining-tokens: 0\n"
        "x-ratelimit-reset-tokens: 6m0.5s",
        "anthropic-ratelimit-input-tokens-remaining: 0\n"
        "anthropic-ratelimit-input-tokens-reset: 2030-01-01T00:00:00Z\nretry-after: 3",
        'body:{"error": {"metadata": {"headers": '
        '{"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1893456000000"}}}}',
    ],
    "listed": [
        '{"context_length": 9, "pricing": {"prompt": "0.1", "completion": "2"}, "type": "chat"}',
        '{"meta": {"n_ctx": 8}, "architecture": {"input_modalities": ["image"]}}',
    ],
}
