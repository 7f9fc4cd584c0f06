"""Decides whether a turn without tool calls is an answer that can stand."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Collection
from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.agent.agent_context import AgentContext

if TYPE_CHECKING:
    from lurus_server.config.formats import HookEvent
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock

MAX_ASKS = 2
MAX_HOOK_RETRIES = 8
_SHORT_ANSWER_CHARS = 200
_MAX_CALL_CHARS = 1 << 20
_TAG_ENDS = ("</function>", "</tool_call>", "</invoke>", "</function_calls>", "</parameter>")
# Qwen's and Llama's tags, Claude's, and the JSON of Hermes and Mistral.
_TAGGED = r"""<function=([\w.-]+)>|<invoke name="([\w.-]+)">|<tool_call>\s*([\w.-]+)\s*<arg_key>"""
_JSON = r"""\{\s*"(?:name|tool)"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters|input)"\s*:"""
# Neither JSON, nor the word alone, nor a comparison such as "above 5" or "above the limit".
_REFERS_BACK = r"""(?s)(?!\s*(?:[{["]|```)).*\S \(?above\b(?! (?:\W?\d|(?:the|an?|zero)\b))"""
_SHOWS = r"(?i)\b(?:example|e\.g\.|looks? like|format|syntax|would|such as|shape)\b"
_SPEAKS_OF_A_CHANGE = (
    r"(?i)```|\n    |\b(?:I've|I have|I'll|I will|has been|have been|was|should|now)\b[^.]*"
    r"\b(?:fix|chang|updat|add|replac|renam|remov|delet|creat|writ|implement|correct|modif|set)"
)


class StopHooks:
    """The hooks that may send one agent back to work when it has answered, a few times at most."""

    def __init__(
        self, context: AgentContext, event: HookEvent, agent: str = "", **payload: str
    ) -> None:
        self._context, self._event, self._agent, self._payload = context, event, agent, payload
        self._retries = 0

    async def feedback(self, answer: str) -> str | None:
        outcome = await self._context.run_hooks(
            self._event,
            self._agent,
            stop_hook_active=self._retries > 0,
            last_assistant_message=answer,
            **self._payload,
        )
        if outcome.blocked is None or outcome.stop is not None:
            return None
        if self._retries == MAX_HOOK_RETRIES:
            problem = f"A {self._event} hook still objects after {MAX_HOOK_RETRIES} more tries"
            raise LurusError("hook_blocked", f"{problem}: {outcome.blocked}")
        self._retries += 1
        return f"A hook says that you are not finished: {outcome.blocked}"


class Endings:
    """The reasons to send a model back to work: it gave no answer, or has work of its own open."""

    def __init__(self, context: AgentContext) -> None:
        self._context = context
        self._agent = context.reporter.address.get("parentToolUseId")
        self._asks = 0
        self._remarks: deque[str] = deque(maxlen=3)  # what the latest turns said beside calls
        self._reminders = context.model_config.model.abilities.reminders

    def news(self) -> str:
        """Return what the model should know before its next turn."""
        news = self._context.environment.jobs.take_news(self._agent)
        if not self._agent:
            news = "\n\n".join(filter(None, [news, self._context.environment.hooks.take_news()]))
        return news and self._context.environment.mask(news)

    def progressed(
        self, text: str, calls: list[ToolCallBlock], results: list[ToolResultBlock]
    ) -> None:
        self._remarks.append(text.strip())
        for call, result in zip(calls, results, strict=True):
            if call["name"] not in ("Read", "Grep") and result["status"] == "success":
                self._reminders = 0
        self._asks = 0

    def feedback(self, answer: str, tools: Collection[str], *, is_last: bool) -> str:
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
        if is_last:  # what follows would only cost the answer
            return ""
        if self._is_only_shown(answer):
            return "No file has changed yet. Call Write now, with the whole corrected file."
        if news := self.news():
            return f"{news}\n\nTake this into account, and give your whole final answer again."
        environment = self._context.environment
        # With a person there, or kept jobs, the answer ends nothing.
        are_at_stake = environment.unattended and not environment.keeps_jobs
        return environment.jobs.take_reminder(self._agent) if are_at_stake else ""

    def whole(self, answer: str) -> str:
        """Return an answer, after the report that the model wrote beside its last calls, if any.

        A parent can skip what it does not need. A user's program may expect an exact form, so it
        gets more only where the answer refers to it.
        """
        refers_back = len(answer) < _SHORT_ANSWER_CHARS and re.match(_REFERS_BACK, answer)
        if not (self._agent or refers_back):
            return answer
        return "\n\n".join([*(each for each in self._remarks if len(each) > len(answer)), answer])

    def _is_only_shown(self, answer: str) -> bool:
        """Tell whether a weak model speaks of a change although it has made none."""
        if not self._reminders:
            return False
        self._reminders -= 1
        return self._context.mode == "agent" and bool(re.search(_SPEAKS_OF_A_CHANGE, answer[:4000]))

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
    try:
        end = json.JSONDecoder(strict=False).raw_decode(text)[1]
    except (ValueError, RecursionError):
        return True  # a server leaves a call in the text just because it is malformed
    return text[end:].strip() in ("", "]", "</tool_call>")
