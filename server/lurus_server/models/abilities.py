"""What a model can cope with. Weak models get help that would only hinder a stronger one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolSpec


class Abilities(NamedTuple):
    """How the agent must treat one kind of model. The defaults suit an ordinary model."""

    role: str = ""  # replaces the usual role, rules of conduct and description of the place
    gets_instructions: bool = True  # the project's, and the notes on the mode and the tools
    short_tools: Mapping[str, str] = {}  # get this description, and only required parameters
    gets_other_tools: bool = True
    hidden_tools: tuple[str, ...] = ()
    max_result_chars: int | None = None
    gets_clearing: bool = True  # old results may be removed, since it can recall them
    gets_warnings: bool = True  # of its budget, which a weak model takes for a new task
    one_call_a_turn: bool = False
    must_call_first: bool = False  # its first answer to the user has to be a tool call
    reminders: int = 0  # how often it is sent back when it only speaks of a change

    def offered(self, specs: list[ToolSpec]) -> list[ToolSpec]:
        """Return the tools that the model is offered, as they are described to it."""
        offered = []
        for spec in specs:
            if description := self.short_tools.get(spec["name"]):
                offered.append(_shortened(spec, description))
            elif self.gets_other_tools and spec["name"] not in self.hidden_tools:
                offered.append(spec)
        return offered


ORDINARY = Abilities()

# Under four billion weights. Such a model describes a change instead of making it, miscopies long
# paths, fills in every parameter that it is shown, and imagines the results of its calls.
MODEST = Abilities(
    role="""\
You are a coding agent. You change the user's files yourself, by calling tools. Make one call, \
then stop and wait for its result.
- To change a file, first Read it. Then Write the whole file, changed and with all the rest kept. \
Use Edit only for a long file.
- If you do not know which file, Grep for one word.
- When the change is made, say so in one sentence.""",
    short_tools={
        "Read": "Read a file.",
        "Edit": "Replace old_string with new_string in a long file.",
        "Write": "Write a whole file, without line numbers.",
        "Bash": "Run a shell command.",
        "Grep": "Find which files contain a word.",
    },
    hidden_tools=("Job", "Glob", "TodoWrite", "WebFetch", "Agent"),
    gets_warnings=False,
    one_call_a_turn=True,
    must_call_first=True,
    reminders=2,
)


def abilities_of(name: str, *, small: bool = False) -> Abilities:
    """Return the abilities of a model. `small` says that it is the embedded small one."""
    abilities = MODEST if _is_modest(name) else ORDINARY
    if not small:
        return abilities
    return abilities._replace(
        role="You are a coding assistant. Use the tools to work with the user's files.",
        gets_instructions=False,  # it has no room for them
        # No Bash: a model of this size makes up commands that nobody asked for, `sudo` among them.
        short_tools={
            "Read": "Read a file, or list a folder.",
            "Write": "Create a file with the given content.",
        },
        gets_other_tools=False,
        max_result_chars=6000,  # more makes it ramble, and it cannot write a usable summary
        gets_clearing=False,
        gets_warnings=False,
    )


def _is_modest(name: str) -> bool:
    """Say whether the name gives such a size, as `llama3.2:3b` does. `30b-a3b` has thirty."""
    name = name.lower().rpartition("/")[2]
    sizes = re.findall(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", name)
    return bool(sizes) and max(map(float, sizes)) < 4


def _shortened(spec: ToolSpec, description: str) -> ToolSpec:
    required, properties = spec["parameters"]["required"], spec["parameters"]["properties"]
    parameters = {
        "type": "object",
        "properties": {key: {"type": properties[key]["type"]} for key in required},
        "required": required,
    }
    return {"name": spec["name"], "description": description, "parameters": parameters}
