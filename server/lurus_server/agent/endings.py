"""Decides whether a turn without tool calls is an answer, and joins one that came in pieces."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent.modest_model import (
    MAX_REMINDERS,
    SHOWN_NOT_MADE,
    is_modest,
    speaks_of_a_change,
)

if TYPE_CHECKING:
    from collections.abc import Collection

    from lurus_server.agent.context import AgentContext
    from lurus_server.core.conversation import ToolCallBlock, ToolResultBlock

MAX_ASKS = 2
_SAME_CHARS = 20  # two texts that share this many are not alike by chance
_MAX_CALL_CHARS = 1 << 20
_TAG_ENDS = ("</function>", "</tool_call>", "</invoke>", "</function_calls>", "</parameter>")
# Qwen's and Llama's tags, Claude's, and the JSON of Hermes and Mistral.
_TAGGED = r"""<function=([\w.-]+)>|<invoke name="([\w.-]+)">|<tool_call>\s*([\w.-]+)\s*<arg_key>"""
_JSON = r"""\{\s*"(?:name|tool)"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters|input)"\s*:"""
_SHOWS = r"(?i)\b(?:example|e\.g\.|looks? like|format|syntax|would|such as|shape)\b"


class Endings:
    """Sends a model back to work if it stops without an answer, or with work of its own open."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._agent = context.reporter.address.get("parentToolUseId")
        self._asks = 0
        self._reminders = MAX_REMINDERS

    def news(self) -> str:
        """Return what the model should know before its next turn."""
        news = self._context.shell.jobs.take_news(self._agent)
        if not self._agent:
            news = "\n\n".join(filter(None, [news, self._context.hooks.take_news()]))
        return news and self._context.mask(news)

    def progressed(self, calls: list[ToolCallBlock], results: list[ToolResultBlock]) -> None:
        for call, result in zip(calls, results, strict=True):
            if call["name"] not in ("Read", "Grep") and result["status"] == "success":
                self._reminders = 0
        self._asks = 0

    def objection(self, answer: str, tools: Collection[str]) -> str:
        """Return why the answer cannot stand, if it cannot. Raise once asking has not helped."""
        if not answer.strip():
            self._ask_again(LurusError("no_answer", "The model ended without an answer."))
            return "Your reply was empty. Go on with the task, or give your final answer."
        # An answer that quotes the request, or that it asked for, is no attempt at a call.
        call = written_call(answer, tools)
        if call and call[1] not in self._context.history.request:
            problem = f"The model wrote a call to {call[0]} as text, so it was not run."
            self._ask_again(LurusError("call_as_text", problem))
            return (
                f"You wrote a call to {call[0]} as text, so nothing was run. Make it a real tool "
                "call. If you only meant to show it, answer again and end with a sentence."
            )
        self._asks = 0
        if self._is_only_shown(answer):
            return SHOWN_NOT_MADE
        if news := self.news():
            return f"{news}\n\nTake this into account, and give your whole final answer again."
        return self._context.shell.jobs.take_reminder(self._agent)

    def _is_only_shown(self, answer: str) -> bool:
        """Tell whether a modest model speaks of a change although it has made none."""
        context = self._context
        if not (self._reminders and is_modest(context.model_config.model.acts_as)):
            return False
        self._reminders -= 1
        return context.mode == "agent" and speaks_of_a_change(answer)

    def _ask_again(self, failure: LurusError) -> None:
        if self._asks == MAX_ASKS:
            remedy = "Try another model, or check the server's chat template and tool parser."
            raise LurusError(failure.code, f"{failure} Asking again did not help. {remedy}")
        self._asks += 1
        self._context.reporter.notice(failure.code, f"{failure} It is asked again.")


def written_call(answer: str, tools: Collection[str]) -> tuple[str, str] | None:
    """Return the tool and the text of a call with which an answer ends, in place of making it."""
    text = answer[-_MAX_CALL_CHARS:].rstrip()
    fenced = text.endswith("```")
    text = text.removesuffix("```").rstrip()
    if text.endswith((*_TAG_ENDS, "}")) and (tags := list(re.finditer(_TAGGED, text))):
        found = tags[-1]
        name = found[1] or found[2] or found[3]
    elif text.endswith(("}", "]", "</tool_call>")) and (calls := list(re.finditer(_JSON, text))):
        found, name = calls[-1], calls[-1][1]
        if not _is_last(text[found.start() :]):
            return None
    else:
        return None
    lead = text[max(0, found.start() - 200) : found.start()]
    if name.lower() not in map(str.lower, tools) or (fenced and re.search(_SHOWS, lead)):
        return None
    return name, text[found.start() :]


def _is_last(text: str) -> bool:
    """Tell whether only a call's closing marks follow the JSON object at the start of `text`."""
    import json

    try:
        end = json.JSONDecoder(strict=False).raw_decode(text)[1]
    except (ValueError, RecursionError):
        return True  # a server leaves a call in the text just because it is malformed
    return text[end:].strip() in ("", "]", "</tool_call>")


def joined(before: str, after: str) -> str:
    """Join an answer that broke off to what the model said when it was asked to go on.

    Some models start over, or go back to the start of the sentence. Text that recurs in `before`,
    such as the start of a table's rows, shows neither.
    """
    opening = before.strip()[:_SAME_CHARS]
    if " " in opening and after.lstrip().startswith(opening) and before.count(opening) == 1:
        return after
    resumed = after.lstrip()[:_SAME_CHARS]
    if len(resumed) == _SAME_CHARS and before.count(resumed) == 1:
        start = before.index(resumed)
        if after.lstrip().startswith(before[start:]):
            return before[:start] + after.lstrip()
    return before + after
