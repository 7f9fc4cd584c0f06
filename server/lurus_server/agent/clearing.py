"""Clears old tool results from the model's context, and brings one back when the model asks.

Every request pays again for all earlier results, if only the price of reading the provider's
cache. Clearing stops that, but all that follows a cleared result must be written to the cache anew.
So results go in large batches: once resending them has cost as much as that rebuilding will.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.tools.base import Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import Json, ToolCallBlock
    from lurus_server.tools.base import Call

MIN_BATCH_TOKENS = 8000
# As multiples of the price of plain input. These are Anthropic's; with a dearer cache, or none,
# clearing pays sooner.
_CACHE_READ, _CACHE_WRITE = 0.1, 1.25
# Reading their cache is free, and rebuilding it slow. The last is a recording that names no model.
_FREE_CACHE = ("local/", "ollama/", "replay/")


def clear_and_offer(context: AgentContext, tools: Mapping[str, Tool]) -> Mapping[str, Tool]:
    """Clear old results if that pays, and return `tools` with Recall once it has any use."""
    # A client's tool has the name, or a rule denies it, so nothing could be brought back.
    if "Recall" in tools or context.toolbox.is_forbidden("Recall"):
        return tools
    _clear(context)
    return {**tools, "Recall": Recall(context)} if context.history.cleared else tools


def _clear(context: AgentContext) -> None:
    history, model = context.history, context.model_config.model
    old = history.old_results
    if old.tokens < MIN_BATCH_TOKENS or model.small or f"{model.acts_as}/".startswith(_FREE_CACHE):
        return
    # Claude finds its cache only near a mark, and the unchanged start of the messages has none.
    # The first clearing adds a tool, which comes before all messages.
    unchanged = 0 if "claude" in model.acts_as.lower() or not history.cleared else old.offset
    rebuilt = history.tokens - unchanged - old.tokens
    if _CACHE_READ * old.resent < (_CACHE_WRITE - _CACHE_READ) * rebuilt:
        return
    # A Write must not rest on text that the model can no longer see.
    for path in _files(context, old.calls, "Read") - _files(context, old.recent, "Read", "Write"):
        history.seen_files.pop(path, None)
    calls = [call["id"] for call in old.calls]
    history.record({"kind": "clearing", "prompt": history.prompt, "toolUseIds": calls})


def _files(context: AgentContext, calls: list[ToolCallBlock], *tools: str) -> set[Path]:
    paths = (call["input"].get("file_path") for call in calls if call["name"] in tools)
    return {context.workspace.resolve(path) for path in paths if isinstance(path, str)}


class Recall(Tool):
    """Is offered from the first clearing on, so that short sessions do not pay for it."""

    concurrent = True
    spec = tool_spec("Recall", "Show a cleared result again.", {"number": {"type": "integer"}})

    def __init__(self, context: AgentContext) -> None:
        self._cleared, self._read_result = context.history.cleared, context.read_result

    def access(self, input_: Json) -> Access:
        return Access("Recall", "none", f"result {input_['number']}")

    async def run(self, call: Call) -> ToolResult:
        number, count = call.input["number"], len(self._cleared)
        result = await self._read_result(self._cleared[number - 1]) if 0 < number <= count else None
        if not result:
            raise ToolError(f"There is no such result. The cleared ones are numbered 1 to {count}.")
        return ToolResult(result["text"], images=tuple(result.get("images", ())))
