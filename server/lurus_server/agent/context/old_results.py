"""Keeps count of the tool results that could be cleared, and of what resending them has cost."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.conversation import calls_of

if TYPE_CHECKING:
    from lurus_server.core.messages import Message, ToolCallBlock, ToolResultBlock

KEPT_RESULTS = 10
_MIN_RESULT_TOKENS = 60  # the line that replaces one takes about 20
# These results are instructions, schemas, the user's words, or a subagent's whole work in brief.
_LASTING_TOOLS = ("Skill", "TodoWrite", "AskUser", "ExitPlanMode", "Agent", "McpSearch")


class _Result(NamedTuple):
    call: ToolCallBlock | None  # None for a result that always stays
    tokens: int
    offset: int  # how many tokens come before it
    turn: int


class OldResults:
    """The results that could be cleared, kept up to date at a constant cost for each message."""

    def __init__(self) -> None:
        self.calls: list[ToolCallBlock] = []  # whose results could be cleared now
        self.tokens = 0  # in those results
        self.resent = 0  # those tokens, once for each request that they could have been spared
        self.offset = 0  # how many tokens come before the first
        self._recent: deque[_Result] = deque()
        self._open: dict[str, ToolCallBlock] = {}
        self._turn = 0

    def follow(self, message: Message, tokens: int, offset: int) -> None:
        if message["role"] == "assistant":
            self._open = {call["id"]: call for call in calls_of(message["content"])}
            self._turn += 1
            self.resent += self.tokens
        elif message["role"] == "tool":
            call = self._open.get(message["result"]["id"])
            lasts = tokens < _MIN_RESULT_TOKENS or not call or _lasts(call, message["result"])
            self._recent.append(_Result(None if lasts else call, tokens, offset, self._turn))
        # The model has not seen the results of its latest turn yet, however many they are.
        while len(self._recent) > KEPT_RESULTS and self._recent[0].turn < self._turn:
            if (old := self._recent.popleft()).call:
                self.offset = self.offset if self.calls else old.offset
                self.calls.append(old.call)
                self.tokens += old.tokens


def _lasts(call: ToolCallBlock, result: ToolResultBlock) -> bool:
    is_denial = result["status"] == "denied"
    return is_denial or call["name"] in _LASTING_TOOLS or result.get("hasUserNote", False)


def cleared(result: ToolResultBlock, tool: str, number: int) -> ToolResultBlock:
    """Return the line that stands for a cleared result."""
    size = "image" if result.get("images") else f"{result['text'].count(chr(10)) + 1} lines"
    text = f"[{tool}, {size}, cleared: Recall {number}]"
    return {"type": "tool_result", "id": result["id"], "status": result["status"], "text": text}
