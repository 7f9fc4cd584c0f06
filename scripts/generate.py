"""Write the files that derive from the message and storage types. A test checks for drift."""

import functools
import json
import operator
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from lurus_protocol import PROTOCOL_VERSION, common, events, requests, results
from lurus_server.config import formats
from lurus_server.core.validation import COMPILED
from lurus_server.storage import records

ROOT = Path(__file__).resolve().parent.parent


class Acknowledged(common.Open):
    pass


def _union(members: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, members)


REQUESTS = {
    get_args(shape.__annotations__["type"])[0]: shape
    for shape in vars(requests).values()
    if isinstance(shape, type) and {"type", "id"} <= shape.__annotations__.keys()
}
RESULTS = {
    name: requests.RESULTS.get(shape, Acknowledged)
    for name, shape in REQUESTS.items()
    if name != "prompt"
}

COMPILED_TYPES: dict[str, Any] = {
    "request": Annotated[_union(REQUESTS.values()), Field(discriminator="type")],
    "record": records.Record,
    "user_settings": formats.UserSettings,
    "project_settings": formats.ProjectSettings,
    "mcp_file": formats.McpFile,
    "mcp_server": common.McpServer,
    "credentials": formats.Credentials,
    "trust": formats.TrustFile,
    "project_record": formats.ProjectRecord,
}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def protocol_schema() -> dict[str, Any]:
    adapters: list[Any] = [
        ("Request", "validation", TypeAdapter(COMPILED_TYPES["request"])),
        ("Output", "validation", TypeAdapter(_union([events.Event, *RESULTS.values()]))),
    ]
    tops, shared = TypeAdapter.json_schemas(adapters, schema_generator=_Untitled)
    for fields in set(RESULTS.values()):
        names = [name for name in RESULTS if RESULTS[name] is fields]
        _complete_result(shared["$defs"][fields.__name__], names)
    definitions = {name: schema for (name, _), schema in tops.items()}
    return {
        "$schema": _Untitled.schema_dialect,
        "title": f"lurus pipe protocol, version {PROTOCOL_VERSION}",
        "description": "A client writes `Request` lines and reads `Output` lines.",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in definitions],
        "$defs": definitions | shared["$defs"],
    }


def _complete_result(schema: dict[str, Any], names: list[str]) -> None:
    """Add the fields that every result has to the schema of the one that answers `names`."""
    shared = TypeAdapter(results.Result).json_schema(schema_generator=_Untitled)
    allowed = {"const": names[0]} if len(names) == 1 else {"enum": names}
    shared["properties"]["request"] = allowed | {"type": "string"}
    schema["properties"] = shared["properties"] | schema["properties"]
    schema["required"] = shared["required"] + schema.get("required", [])


def portable(node: Any) -> Any:
    """A core schema without the parts that name objects of this process."""
    if isinstance(node, list | tuple):
        return [portable(item) for item in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # fields or choices, keyed by names of ours
        return {key: portable(value) for key, value in node.items()}
    dropped = ("cls", "metadata", "config", "computed_fields")
    schema = {key: portable(value) for key, value in node.items() if key not in dropped}
    for key in {"ref", "schema_ref"} & schema.keys():
        schema[key] = schema[key].partition(":")[0]
    return schema


def generated() -> dict[Path, str]:
    files = {ROOT / "spec/schema.json": json.dumps(protocol_schema(), indent=1)}
    for name, shape in COMPILED_TYPES.items():
        schema = portable(TypeAdapter(shape).core_schema)
        files[COMPILED / f"{name}.json"] = json.dumps(schema, separators=(",", ":"))
    return {path: f"{text}\n" for path, text in files.items()}


if __name__ == "__main__":
    COMPILED.mkdir(exist_ok=True)
    for path, text in generated().items():
        path.write_text(text)
