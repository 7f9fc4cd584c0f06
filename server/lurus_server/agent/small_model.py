"""What a small model gets in place of the usual system prompt and tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.agent.modest_model import shortened

if TYPE_CHECKING:
    from lurus_server.core.conversation import ToolSpec

SYSTEM_PROMPT = "You are a coding assistant. Use the tools to work with the user's files."

# No Bash: a model of this size makes up commands that nobody asked for, `sudo` among them.
_DESCRIPTIONS = {
    "Read": "Read a file, or list a folder.",
    "Write": "Create a file with the given content.",
}


def small_specs(specs: list[ToolSpec]) -> list[ToolSpec]:
    return [shortened(spec, _DESCRIPTIONS) for spec in specs if spec["name"] in _DESCRIPTIONS]
