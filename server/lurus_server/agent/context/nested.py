"""Gives an agent the instructions for the parts of the project that it touches."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.carried import carried_in, tag_of, tagged
from lurus_server.core.conversation import text_blocks
from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.tools.arguments import text_argument
from lurus_server.tools.catalog import declaration

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock, UserBlock

_MAX_WORDS = 200  # of a command; the rest of a long one is a script or a text


def after_calls(
    context: AgentContext, calls: list[ToolCallBlock], results: list[ToolResultBlock]
) -> list[UserBlock]:
    """Return the instructions that a turn's calls have made relevant."""
    allowed = [c for c, result in zip(calls, results, strict=True) if result["status"] != "denied"]
    return instructions_for(context, [path for each in allowed for path in _paths(context, each)])


def instructions_for(context: AgentContext, paths: Iterable[str]) -> list[UserBlock]:
    """Return the instructions for these paths that the agent does not have yet."""
    if not context.model_config.model.abilities.gets_instructions:
        return []
    usable = {path: None for path in paths if path.isprintable() and len(path) <= MAX_PATH_CHARS}
    workspace = context.environment.workspace
    places = (workspace.cwd if path == "." else workspace.resolve(path) for path in usable)
    sections = {
        each: None for place in places for each in context.briefing.instructions.for_path(place)
    }
    known = carried_in(context.history.epoch.messages) if sections else {}
    blocks = [
        tagged("instructions", name, context.environment.mask(text))
        for name, text in sections
        if tag_of(tagged("instructions", name, "")) not in known
    ]
    return text_blocks(*blocks)


def _paths(context: AgentContext, call: ToolCallBlock) -> Iterator[str]:
    tool = declaration(call["name"])
    yield from tool.paths(call["input"])
    if tool.kind == "command":
        cwd = context.environment.workspace.cwd
        yield (folder := text_argument(call["input"], "workdir") or ".")
        words = re.findall(r"[\w./~@+-]+", text_argument(call["input"], "command"))
        for word in words[:_MAX_WORDS]:
            if os.path.lexists(os.path.join(cwd, folder, word)):
                yield os.path.join(folder, word)
