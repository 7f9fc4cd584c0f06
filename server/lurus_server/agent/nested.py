"""Gives an agent the instructions for the parts of the project that it touches."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from lurus_server.agent.carried import carried_in, tag_of, tagged
from lurus_server.core.conversation import text_blocks
from lurus_server.core.workspace import MAX_PATH_CHARS

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import ToolCallBlock, ToolResultBlock, UserBlock

_MAX_WORDS = 200  # of a command; the rest of a long one is a script or a text


def after_calls(
    context: AgentContext, calls: list[ToolCallBlock], results: list[ToolResultBlock]
) -> list[UserBlock]:
    """Return the instructions that a turn's calls have made relevant."""
    allowed = [c for c, result in zip(calls, results, strict=True) if result["status"] != "denied"]
    return instructions_for(context, [path for each in allowed for path in _paths(context, each)])


def instructions_for(context: AgentContext, paths: Iterable[str]) -> list[UserBlock]:
    """Return the instructions for these paths that the agent does not have yet."""
    if context.model_config.model.small:  # it gets none, since it has no room for them
        return []
    usable = {path: None for path in paths if path.isprintable() and len(path) <= MAX_PATH_CHARS}
    workspace = context.workspace
    places = (workspace.cwd if path == "." else workspace.resolve(path) for path in usable)
    sections = {each: None for place in places for each in context.instructions_at(place)}
    known = carried_in(context.history.epoch.messages) if sections else {}
    blocks = [
        tagged("instructions", name, context.mask(text))
        for name, text in sections
        if tag_of(tagged("instructions", name, "")) not in known
    ]
    return text_blocks(*blocks)


def _paths(context: AgentContext, call: ToolCallBlock) -> Iterator[str]:
    texts = {key: value for key, value in call["input"].items() if isinstance(value, str)}
    if call["name"] == "Bash":
        folder = texts.get("workdir", ".")
        yield folder
        for word in re.findall(r"[\w./~@+-]+", texts.get("command", ""))[:_MAX_WORDS]:
            if os.path.lexists(os.path.join(context.workspace.cwd, folder, word)):
                yield os.path.join(folder, word)
    elif call["name"] == "apply_patch":
        for text in texts.values():
            yield from re.findall(r"(?m)^\*\*\* (?:\w+ File|Move to): *(.*\S)", text)
    elif call["name"] in ("Read", "Edit", "Write", "Grep", "Glob"):
        yield from (texts[key] for key in ("file_path", "path") if key in texts)
