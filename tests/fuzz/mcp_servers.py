"""Any schema is translated, any arguments are mended, and a command's words all find a place."""

import contextlib
import json

from lurus_protocol import codec
from lurus_server.mcp.prompts import read_arguments
from lurus_server.mcp.schemas import mend, translate

SOURCES = ("lurus_server.mcp.schemas", "lurus_server.mcp.prompts")


def schema(data):
    try:
        given = codec.loads(data.decode("utf-8", "replace"))
    except ValueError:
        return
    if not isinstance(given, dict) or codec.too_deep(given):
        return
    top = translate(given)
    assert top["type"] == "object" and top.keys().isdisjoint(["oneOf", "anyOf", "allOf", "$ref"])
    for value in ("[[1], {}]", '{"a": "2"}', ["1", "true"], "text"):
        arguments = dict.fromkeys(top["properties"], value)
        mended = mend(arguments, top)
        assert mended.keys() == arguments.keys() and mend(mended, top) == mended


def arguments(data):
    text = data.decode("utf-8", "replace")
    with contextlib.suppress(ValueError):
        values = read_arguments(text, ["a", "b"])
        assert values.keys() <= {"a", "b"} and bool(values) == bool(text.split())


_TUPLE = {"type": "array", "items": [{"type": ["integer", "null"]}], "additionalItems": False}
_SCHEMAS = [
    {"properties": {"a": _TUPLE, "b": {"minimum": 1, "exclusiveMinimum": True, "$ref": "#"}}},
    {
        "oneOf": [{"$ref": "#/$defs/x"}, {"properties": {"a": {"const": "y"}}, "required": ["a"]}],
        "$defs": {"x": {"allOf": [{"properties": {"a": {"enum": ["x"], "type": "object"}}}]}},
    },
]
PARTS = {"schema": schema, "arguments": arguments}
SEEDS = {"schema": list(map(json.dumps, _SCHEMAS)), "arguments": ["b='x y' it's \"so\"\n a=1 c=2"]}
