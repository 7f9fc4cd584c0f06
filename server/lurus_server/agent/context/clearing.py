"""Clears old tool results from the model's context, and brings one back when the model asks.

Every request pays again for all earlier results, if only the price of reading the provider's
cache. Clearing stops that, but all that follows a cleared result must be written to the cache anew.
So results go in large batches: once resending them has cost as much as that rebuilding will.
"""

from __future__ import annotations

from collections.abc import Mapping

from lurus_server.agent.agent_context import AgentContext
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.fingerprints import version_at
from lurus_server.policy.access import Access
from lurus_server.storage.reader import find_result, read_journal
from lurus_server.tools.base import Call, Tool, ToolResult, tool_spec

MIN_BATCH_TOKENS = 8000
# As multiples of the price of plain input. These are Anthropic's; with a dearer cache, or none,
# clearing pays sooner.
_CACHE_READ, _CACHE_WRITE = 0.1, 1.25
# Reading their cache is free, and rebuilding it slow. The last is a recording that names no model.
_FREE_CACHE = ("local/", "ollama/", "replay/")


def clear_and_offer(context: AgentContext, tools: Mapping[str, Tool]) -> Mapping[str, Tool]:
    """Clear old results if that pays, and return `tools` with Recall once it has any use."""
    # A client's tool has the name, or a rule denies it, so nothing could be brought back.
    if "Recall" in tools or context.environment.rules.forbids_tool("Recall"):
        return tools
    _clear(context)
    return {**tools, "Recall": Recall(context)} if context.history.cleared else tools


def _clear(context: AgentContext) -> None:
    history, model = context.history, context.model_config.model
    old = history.old_results
    if not model.abilities.gets_clearing:
        return
    if old.tokens < MIN_BATCH_TOKENS or f"{model.acts_as}/".startswith(_FREE_CACHE):
        return
    # Claude finds its cache only near a mark, and the unchanged start of the messages has none.
    # The first clearing adds a tool, which comes before all messages.
    unchanged = 0 if "claude" in model.acts_as.lower() or not history.cleared else old.offset
    rebuilt = history.tokens - unchanged - old.tokens
    if _CACHE_READ * old.resent < (_CACHE_WRITE - _CACHE_READ) * rebuilt:
        return
    calls = [call["id"] for call in old.calls]
    context.recorder.record({"kind": "clearing", "prompt": history.prompt, "toolUseIds": calls})


class Recall(Tool):
    """The tool that brings a result back. It is offered only from the first clearing on."""

    concurrent = True
    spec = tool_spec("Recall", "Show a cleared result again.", {"number": {"type": "integer"}})

    def __init__(self, context: AgentContext) -> None:
        self._cleared, self._journal = context.history.cleared, context.environment.journal

    def access(self, input_: Json) -> Access:
        return Access("Recall", "none", f"result {input_['number']}")

    async def run(self, call: Call) -> ToolResult:
        number, count = call.input["number"], len(self._cleared)
        result = None
        if 0 < number <= count:
            id_ = self._cleared[number - 1]
            result = await read_journal(self._journal.path, lambda each: find_result(each, id_))
        if not result:
            raise ToolError(f"There is no such result. The cleared ones are numbered 1 to {count}.")
        text, seen = result["text"], result.get("seen", [])
        reads = [each for each in seen if "rows" in each]
        current = [each for each in reads if version_at(each["path"]) == each["version"]]
        if len(current) < len(reads):
            text += "\n[The file has changed since, so this is its old text. Read it again.]"
        return ToolResult(text, images=tuple(result.get("images", ())), seen=tuple(current))
