"""Help for models of under four billion weights, which would only hinder a larger one.

Such a model describes a change instead of making it, miscopies long paths, and fills in every
parameter that it is shown.
"""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from lurus_server.core.conversation import calls_of

if TYPE_CHECKING:
    from lurus_server.core.conversation import AssistantBlock, ToolSpec

ROLE = """\
You are a coding agent. You change the user's files yourself, by calling tools. Make one call, \
then stop and wait for its result.
- To change a file, first Read it. Then Write the whole file, changed and with all the rest kept. \
Use Edit only for a long file.
- If you do not know which file, Grep for one word.
- When the change is made, say so in one sentence."""

SHOWN_NOT_MADE = "No file has changed yet. Call Write now, with the whole corrected file."


_DESCRIPTIONS = {
    "Read": "Read a file.",
    "Edit": "Replace old_string with new_string in a long file.",
    "Write": "Write a whole file, without line numbers.",
    "Bash": "Run a shell command.",
    "Grep": "Find which files contain a word.",
}
_LEFT_OUT = ("Job", "Glob", "TodoWrite", "WebFetch", "Agent")
_SPEAKS_OF_A_CHANGE = (
    r"(?i)```|\n    |\b(?:I've|I have|I'll|I will|has been|have been|was|should|now)\b[^.]*"
    r"\b(?:fix|chang|updat|add|replac|renam|remov|delet|creat|writ|implement|correct|modif|set)"
)
MAX_REMINDERS = 2


@functools.cache
def is_modest(name: str) -> bool:
    """Say whether the name gives such a size, as `llama3.2:3b` does. `30b-a3b` has thirty."""
    name = name.lower().rpartition("/")[2]
    sizes = re.findall(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", name) if "b" in name else []
    return bool(sizes) and max(map(float, sizes)) < 4


def speaks_of_a_change(answer: str) -> bool:
    return bool(re.search(_SPEAKS_OF_A_CHANGE, answer[:4000]))


def first_call_only(content: list[AssistantBlock]) -> list[AssistantBlock]:
    """Drop the calls after the first, which such a model writes with its result only imagined."""
    later = calls_of(content)[1:]
    return [block for block in content if not any(block is call for call in later)]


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
