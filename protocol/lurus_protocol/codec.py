"""Converts messages to lines and back: UTF-8, one JSON object per line, ended by LF."""

from __future__ import annotations

import json
import re
from typing import Any

import orjson

from lurus_protocol.errors import LurusError

MAX_OUTPUT_LINE = 64 * 1024
MAX_INPUT_LINE = 32 * 1024 * 1024
MAX_DEPTH = 200

_ORJSON_DEPTH = 254
_SURROGATE = "[\ud800-\udfff]"
# Line readers in several languages split on these, although JSON allows them raw.
_LINE_BREAKS = [(c.encode(), b"\\u%04x" % ord(c)) for c in "\u2028\u2029\x85"]


def clean(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, by U+FFFD."""
    return text if text.isascii() else re.sub(_SURROGATE, "\ufffd", text)


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # orjson refuses lone surrogates and integers over 64 bits
        return clean(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def loads(data: bytes | str) -> Any:
    """Parse JSON, forgiving an escaped lone surrogate. Raise ValueError if it is none."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as refusal:
        try:
            text = data if isinstance(data, str) else data.decode()
            return orjson.loads(clean(json.dumps(json.loads(text), ensure_ascii=False)))
        except (ValueError, RecursionError):
            raise refusal from None


def too_deep(value: object, limit: int = MAX_DEPTH) -> bool:
    """Return whether parsed JSON nests beyond `limit`. MAX_DEPTH leaves room for a message."""
    for _ in range(_ORJSON_DEPTH - limit):
        value = [value]
    try:
        orjson.dumps(value)
    except TypeError:
        return True
    return False


def encode(message: object) -> bytes:
    line = dumps(message)
    if not line.isascii():
        for raw, escaped in _LINE_BREAKS:
            line = line.replace(raw, escaped)
    return line + b"\n"


def decode(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_INPUT_LINE:
        limit = f"A line may hold {MAX_INPUT_LINE >> 20} MiB."
        raise LurusError("line_too_long", f"{limit} Put large content in a file and name that.")
    try:
        message = loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        problem = f"The line is not UTF-8 at byte {error.start}. Encode it as UTF-8."
        raise LurusError("invalid_utf8", problem) from None
    except ValueError as error:
        problem = f"The line is not JSON ({error}). Send one JSON object per line."
        raise LurusError("invalid_json", problem) from None
    if not isinstance(message, dict):
        raise LurusError("invalid_request", 'A line must be a JSON object with a "type".')
    return message


class LineSplitter:
    """A buffer that cuts a byte stream into its lines, skipping blank ones.

    Of a line over `limit` only enough is kept to see that it is too long.
    """

    def __init__(self, limit: int = MAX_INPUT_LINE) -> None:
        self._limit = limit
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes. Empty `data` ends the last line."""
        *lines, tail = (data or b"\n").split(b"\n")
        if lines and self._rest:
            lines[0] = bytes(self._rest) + lines[0]
            self._rest.clear()
        if len(self._rest) <= self._limit:
            self._rest += tail
        return [line for line in lines if len(line) > self._limit or line.strip()]
