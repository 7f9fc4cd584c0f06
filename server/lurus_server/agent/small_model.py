"""What a small model gets in place of the usual system prompt and tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_server.core.conversation import ToolSpec

SYSTEM_PROMPT = "You are a coding assistant. Use the tools to work with the user's files."

# No Bash: a model of this size makes up commands that nobody asked for, `sudo` among them.
_DESCRIPTIONS = {
    "Read": "Read a file, or list a folder.",
    "Write": "Create a file with the given content.",
}


def small_specs(specs: list[ToolSpec]) -> list[ToolSpec]:
    return [_shortened(spec) for spec in specs if spec["name"] in _DESCRIPTIONS]


def _shortened(spec: ToolSpec) -> ToolSpec:
    required, properties = spec["parameters"]["required"], spec["parameters"]["properties"]
    parameters = {
        "type": "object",
        "properties": {name: {"type": properties[name]["type"]} for name in required},
        "required": required,
    }
    name = spec["name"]
    return {"name": name, "description": _DESCRIPTIONS[name], "parameters": parameters}
