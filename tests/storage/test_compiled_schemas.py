"""The compiled schemas, with nothing but pydantic-core. CI runs this on its newest release too."""

import json
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPILED = ROOT / "server/lurus_server/core/compiled"
# By its path, since CI's run has no lurus installed.
LOADED = runpy.run_path(str(COMPILED.with_name("validation.py")))
SchemaValidator, ValidationError = LOADED["SchemaValidator"], LOADED["ValidationError"]
RELEASED = Path(__file__).with_name("released")
FILES = {
    "user_settings": "state/settings.json",
    "credentials": "state/credentials.json",
    "trust": "state/trust.json",
    "project_settings": "project/.lurus/settings.json",
    "mcp_file": "project/.mcp.json",
}
every_schema = pytest.mark.parametrize(
    "path", sorted(COMPILED.glob("*.json")), ids=lambda p: p.stem
)


def lines(paths):
    return [line for path in paths for line in path.read_text().splitlines()]


def examples(name):
    if name == "request":
        shown = lines(path for path in ROOT.glob("spec/examples/*") if path.stem != "bad-lines")
        return [json.loads(line[1:]) for line in shown if line.startswith("→")]
    if name == "record":
        return list(map(json.loads, lines(RELEASED.glob("state/sessions/*/*.jsonl"))))
    if name == "mcp_server":
        return [{"command": "true", "args": ["a"]}, {"type": "http", "url": "https://example.com"}]
    return [json.loads((RELEASED / FILES[name]).read_text())] if name in FILES else []


def validate(path, value):
    return SchemaValidator(json.loads(path.read_text())).validate_python(value, strict=True)


@every_schema
def test_real_values_pass_unchanged_and_a_list_is_refused(path):
    for value in examples(path.stem):
        assert validate(path, value) == value
    with pytest.raises(ValidationError):
        validate(path, [])


@pytest.mark.parametrize(
    "name, value, problem",
    [
        ("request", {"type": "prompt", "id": "1"}, "missing"),
        ("request", {"type": "prompt", "id": "1", "text": "a", "txet": "a"}, "extra_forbidden"),
        ("request", {"type": "rewind", "id": "1", "promptNumber": "1"}, "int_type"),
        ("request", {"type": "unheard_of", "id": "1"}, "union_tag_invalid"),
        ("record", {"kind": "rewind", "first": 1}, "missing"),
        ("user_settings", {"maxRetries": 101}, "less_than_equal"),
        ("project_settings", {"providers": {}}, "extra_forbidden"),
        ("credentials", {"keys": {"openai": 1}}, "string_type"),
        ("trust", {"projects": {"file:///p": {"trusted": "yes"}}}, "bool_type"),
    ],
)
def test_a_bad_value_is_refused_for_its_reason(name, value, problem):
    with pytest.raises(ValidationError) as caught:
        validate(COMPILED / f"{name}.json", value)
    assert [each["type"] for each in caught.value.errors()] == [problem]
