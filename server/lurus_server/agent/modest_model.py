"""Help for models of under four billion weights, which would only hinder a larger one.

Such a model describes a change instead of making it, miscopies long paths, and fills in every
parameter that it is shown.
"""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lurus_server.core.conversation import ToolSpec

ROLE = """\
You are a coding agent. You change the user's files yourself, by calling tools. Never just \
describe a change.
1. Read the file first. If you do not know which file, Grep for one word.
2. Change it with Edit. Create a new file with Write.
3. When the change is made, say so in one sentence.
Paths are relative to the project."""

SHOWN_NOT_MADE = (
    "No file has changed. If the task needs this change, make it now with Edit or Write."
)

_DESCRIPTIONS = {
    "Read": "Read a file.",
    "Edit": "Replace old_string with new_string in a file. Copy old_string exactly from the file, "
    "without line numbers.",
    "Write": "Write a whole file.",
    "Bash": "Run a shell command.",
    "Grep": "Find which files contain a word.",
}
_LEFT_OUT = ("Job", "Glob", "TodoWrite", "WebFetch", "Agent")


@functools.cache
def is_modest(name: str) -> bool:
    """Say whether the name gives such a size, as `llama3.2:3b` does. `30b-a3b` has thirty."""
    sizes = re.findall(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", name.lower().rpartition("/")[2])
    return bool(sizes) and max(map(float, sizes)) < 4


def modest_specs(specs: list[ToolSpec]) -> list[ToolSpec]:
    return [shortened(spec, _DESCRIPTIONS) for spec in specs if spec["name"] not in _LEFT_OUT]


def shortened(spec: ToolSpec, descriptions: dict[str, str]) -> ToolSpec:
    """Return a tool that `descriptions` names with that text, and only its required parameters."""
    if (name := spec["name"]) not in descriptions:
        return spec
    required, properties = spec["parameters"]["required"], spec["parameters"]["properties"]
    parameters = {
        "type": "object",
        "properties": {key: {"type": properties[key]["type"]} for key in required},
        "required": required,
    }
    return {"name": name, "description": descriptions[name], "parameters": parameters}
