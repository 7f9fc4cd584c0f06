"""Write the files that derive from the message and storage types. A test checks for drift."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from lurus_protocol import PROTOCOL_VERSION, common, requests, results
from lurus_server.config import formats
from lurus_server.core.validation import COMPILED
from lurus_server.storage import records

ROOT = Path(__file__).resolve().parent.parent

COMPILED_TYPES: dict[str, Any] = {
    "request": requests.Request,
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
        ("Request", "validation", TypeAdapter(requests.Request)),
        ("Output", "validation", TypeAdapter(results.Output)),
    ]
    tops, shared = TypeAdapter.json_schemas(adapters, schema_generator=_Untitled)
    definitions = {name: schema for (name, _), schema in tops.items()}
    return {
        "$schema": _Untitled.schema_dialect,
        "title": f"lurus pipe protocol, version {PROTOCOL_VERSION}",
        "description": "A client writes `Request` lines and reads `Output` lines.",
        "anyOf": [{"$ref": f"#/$defs/{name}"} for name in definitions],
        "$defs": definitions | shared["$defs"],
    }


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
