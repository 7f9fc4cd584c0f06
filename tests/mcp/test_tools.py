"""A server's tools and results, as the model gets them."""

import base64
import json
import re

import pytest
from jsonschema import Draft202012Validator

from lurus_server.core.errors import ToolError
from lurus_server.mcp import process
from lurus_server.mcp.schemas import mend, translate

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20) + b"IEND\xaeB`\x82").decode()


def listing(*names, schema=None):
    tools = [{"name": name, "inputSchema": schema or {"type": "object"}} for name in names]
    return json.dumps(tools)


async def test_bad_answers_are_errors_of_that_call_alone(connect, odd):
    session = connect(s=odd())
    with pytest.raises(ToolError, match=r"error -32602: colour is required$"):
        await session.call("refuse")
    with pytest.raises(ToolError, match="does not follow the protocol"):
        await session.call("garble")
    with pytest.raises(ToolError, match="does not follow the protocol"):
        await session.call("answer", content=[{"type": "text"}])
    assert [await session.text("pid")] == odd.heard("start")


async def test_an_overlong_message_ends_the_call(connect, odd, monkeypatch):
    monkeypatch.setattr(process, "MAX_MESSAGE_BYTES", 1 << 20)
    with pytest.raises(ToolError, match="message of over 1 MiB"):
        await connect(s=odd(TOOLS=listing("flood"))).call("flood", size=3 << 20)


async def test_every_kind_of_content(connect, odd):
    session = connect(s=odd())
    result = await session.call(
        "answer",
        content=[
            {"type": "text", "text": "first"},
            {"type": "image", "mimeType": "image/jpeg", "data": PNG},
            {"type": "resource", "resource": {"uri": "demo://a", "text": "inside"}},
            {"type": "resource", "resource": {"uri": "demo://b", "blob": PNG}},
            {"type": "resource_link", "uri": "demo://c", "name": "C"},
            {"type": "image", "mimeType": "image/png", "data": "bm90IGFuIGltYWdl"},
            {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        ],
    )
    assert [line.partition(". It is not")[0] for line in result.text.splitlines()] == [
        "first",
        "[Image: image/png]",
        "[demo://a]",
        "inside",
        "[Image: image/png]",
        "[Resource C: demo://c]",
        "[Left out: image/png data",
        "[Left out: audio/wav data",
    ]
    assert result.images == ({"type": "image", "mediaType": "image/png", "data": PNG},) * 2
    assert await session.text("answer", content=[], structuredContent={"a": None}) == '{"a":null}'
    assert await session.text("answer", content=[]) == "[No content]"


async def test_names_are_portable_distinct_and_reach_their_tools(connect, odd):
    names = ["a.b", "a_b", "a/b", "größe", "x" * 80 + "1", "x" * 80 + "2"]
    session = connect(s=odd(TOOLS=listing(*names)))
    specs = await session.specs()
    assert all(re.fullmatch(r"mcp__s__[A-Za-z0-9_-]{1,56}", name) for name in specs)
    reached = [await session.text(name.removeprefix("mcp__s__")) for name in specs]
    assert sorted(reached) == sorted(names)
    assert await session.text("a_b") == "a_b"
    assert await connect(s=odd(TOOLS=listing(*reversed(names)))).specs() == specs


async def test_servers_whose_names_clash_keep_their_own_tools(connect, odd):
    session = connect(**{"a.b": odd(TOOLS=listing("t")), "a b": odd(TOOLS=listing("t"))})
    assert len(await session.specs()) == 2


async def test_a_schema_is_a_plain_object_at_its_top(connect, odd):
    path, url = {"path": {"type": "string"}}, {"url": {"type": "string"}}
    schema = {
        "type": "object",
        "$schema": "x",
        "anyOf": [{"properties": path}, {"properties": url}],
    }
    specs = await connect(s=odd(TOOLS=listing("t", schema=schema))).specs()
    assert specs["mcp__s__t"]["parameters"] == {
        "type": "object",
        "properties": path | url,
        "description": "Give one of these sets of arguments: path?; or url?.",
    }


async def test_structured_content_is_added_unless_the_text_repeats_it(connect, odd):
    session = connect(s=odd())
    for texts, structured, added in [
        (["Found 12."], {"ids": [1, 2]}, ['{"ids":[1,2]}']),
        (['{"a": 1, "b": 2}'], {"b": 2, "a": 1}, []),
        (["plain"], {"result": "plain"}, []),
        (["1", "2"], {"result": [1, 2]}, []),
    ]:
        content = [{"type": "text", "text": text} for text in texts]
        text = await session.text("answer", content=content, structuredContent=structured)
        assert text.splitlines() == texts + added


async def test_resources_are_listed_and_read(connect, everything):
    session = connect(s=everything)
    lines = (await session.text("resources")).splitlines()
    assert any("{resourceId}" in line for line in lines)
    uri = lines[0].split()[0]
    assert (await session.text("resources", uri=uri)).startswith(f"[{uri}]\n#")
    with pytest.raises(ToolError, match="not found"):
        await session.call("resources", uri="demo://none")


def test_alternatives_at_the_top_are_all_shown():
    def form(action, name):
        properties = {"action": {"const": action}, name: {"type": "string"}}
        return {"properties": properties, "required": ["action", name]}

    branches = [form("create", "title"), {"$ref": "#/$defs/delete"}]
    top = translate({"oneOf": branches, "$defs": {"delete": form("delete", "id")}})
    assert top["properties"]["action"] == {"type": "string", "enum": ["create", "delete"]}
    assert (list(top["properties"]), top["required"]) == (["action", "title", "id"], ["action"])
    assert 'action="create", title; or action="delete", id' in top["description"]


NUMBER = {"type": "number"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            {"type": "array", "items": [NUMBER], "additionalItems": False},
            {"type": "array", "prefixItems": [NUMBER], "items": {}, "maxItems": 1},
        ),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"type": "any", "required": True, "description": None}, {}),
        ({"default": {"items": [1]}}, {"default": {"items": [1]}}),
    ],
)
def test_older_drafts_become_2020_12(old, new):
    top = translate({"properties": {"items": old}})
    Draft202012Validator.check_schema(top)
    assert top["properties"] == {"items": new}


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        ({"type": "array"}, "[1]", [1]),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, '{"a": "{}"}', {"a": {}}),
        ({"type": "array", "items": NUMBER}, ["5", "x"], [5, "x"]),
        ({"type": ["array", "string"]}, "[1]", "[1]"),
        ({}, "[1]", "[1]"),
        ({"type": "array"}, "{}", "{}"),
    ],
)
def test_json_in_a_string_is_decoded_where_no_string_fits(schema, given, meant):
    assert mend({"a": given}, translate({"properties": {"a": schema}})) == {"a": meant}
