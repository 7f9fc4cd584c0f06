"""Replaces the older part of a history with a summary, so that work can outlast the window."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.agent.context.budget_notes import is_budget_note
from lurus_server.agent.context.carried import to_carry
from lurus_server.agent.context.history import estimate, tokens_in
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.model_config import ModelConfig
from lurus_server.agent.side_model import side_config
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_of, user_text
from lurus_server.core.text import clip
from lurus_server.models.base import ModelError
from lurus_server.tools.todos import todo_reminder

if TYPE_CHECKING:
    from lurus_server.core.messages import Message

# Shares of the window.
COMPACT_AT = 0.85
KEEP = 0.15
KEEP_LAST_TURN = 0.4
CARRY = 0.25
WORTH_SUMMARISING = 0.1

SUMMARY_START = "Notes on the earlier conversation:\n\n"
_SHOWN_RESULT_CHARS = 2000
_SUMMARISER = "You write handover notes for a coding agent whose context is about to be cleared."
_TASK = (
    "Summarise the conversation above, so that the agent can go on from your notes alone: "
    "the user's requests and constraints, decisions made, files read and changed, commands that "
    "matter and their results, what failed, and the next steps. Keep exact paths and names. "
    "Be brief, and reply with the notes only."
)


class Compactor:
    """The keeper of one agent's history within its model's window."""

    def __init__(self, runner: TurnRunner) -> None:
        self._runner = runner
        self._context = runner.context
        self._history = runner.context.history
        self._gave_up = False

    async def after_overflow(self) -> bool:
        """Compact because a request did not fit, and return whether that was possible."""
        await self._runner.check_limits()
        # The real window is smaller than we thought.
        window = min(self._context.model_config.window, self._history.tokens)
        return await self.compact("auto", window=window)

    async def make_room(self) -> None:
        """Compact if the window is nearly full."""
        history, window = self._history, self._context.model_config.window
        if history.tokens <= window * COMPACT_AT or self._gave_up:
            return
        await self._runner.check_limits()
        sizes = list(map(estimate, history.epoch.messages))
        if tokens_in(history.epoch.system) > window:
            raise LurusError(
                "context_overflow",
                f"The instructions alone exceed the window of {window:,} tokens. "
                "Shorten AGENTS.md, or choose a larger model.",
            )
        older = sizes[: len(sizes) - _kept(history.epoch.messages, window)]
        if sum(older) < window * WORTH_SUMMARISING:
            return
        try:
            await self.compact("auto", window=window)
        except ModelError as error:
            self._gave_up = True
            self._context.reporter.notice(
                "compaction_failed", f"The history stays as it is: {error}"
            )

    async def compact(
        self, trigger: str, *, window: int, instructions: str = "", notes: str = ""
    ) -> bool:
        """Summarise, or return False if there is nothing to. A failure changes nothing.

        Given `notes`, they take the place of all but the last message.
        """
        history = self._history
        messages = history.epoch.messages
        keep = 0 if trigger == "manual" else 1 if notes else _kept(messages, window)
        older = messages[: len(messages) - keep]
        if not older:
            return False
        await self._context.run_hooks(
            "PreCompact", trigger, trigger=trigger, custom_instructions=instructions
        )
        notes = notes or await self.summarise(older, window, instructions)
        summary = SUMMARY_START + clip(notes, max(window, 2000))
        summary += todo_reminder(history.todos)
        agent = self._context.reporter.address.get("parentToolUseId")
        if running := self._context.environment.jobs.still_running(agent):
            summary += f"\n\n{running}"
        if trigger != "manual" and not any(map(self._is_request, messages[len(older) :])):
            summary += (
                f"\n\nThe request to go on with:\n\n{clip(history.request, max(window // 2, 1000))}"
            )
        carried, left_out = to_carry(older, messages[len(older) :], window * CARRY)
        summary += left_out
        before = history.tokens
        after = max(0, history.estimated - sum(map(estimate, older)))
        after += sum(map(tokens_in, [*carried, summary]))
        self._context.recorder.record(
            {
                "kind": "compaction",
                "prompt": history.prompt,
                "summary": summary,
                "carried": carried,
                "keep": keep,
                "tokensBefore": before,
                "tokensAfter": after,
            }
        )
        self._context.reporter.compacted(before, after)
        await self._context.run_hooks(
            "PostCompact", trigger, trigger=trigger, compact_summary=notes
        )
        if not agent:
            started = await self._context.run_hooks("SessionStart", "compact", source="compact")
            if started.context:
                self._context.recorder.add(user_text(started.context))
        return True

    def _is_request(self, message: Message) -> bool:
        return (
            message["role"] == "user" and text_of(message["content"][-1:]) == self._history.request
        )

    async def summarise(self, messages: list[Message], window: int, instructions: str) -> str:
        """Ask for a summary. The messages go as plain text, which can be cut to any size."""
        transcript = "\n\n".join(_shown(each) for each in messages if not is_budget_note(each))
        context, source = self._context, self._history
        # What is cut here is forgotten, so cut only what would not fit, by the provider's count.
        tokens = (tokens_in(transcript) + 1) * (source.tokens + 1) / (source.estimated + 1)
        chars = max(int(len(transcript) * window * COMPACT_AT / tokens), 2000)
        side = await side_config(context, min(tokens / COMPACT_AT, window))
        if side is not context.model_config:
            try:
                return await self._ask(side, clip(transcript, chars), instructions)
            except ModelError as error:
                if side.choice.backup:  # it overflowed, or said nothing
                    side.session.pass_over_side_model(context.reporter, str(error))
                elif error.code != "context_overflow":
                    raise
        for _ in range(3):
            try:
                return await self._ask(context.model_config, clip(transcript, chars), instructions)
            except ModelError as error:
                if error.code != "context_overflow":
                    raise
                chars = min(chars, len(transcript)) // 3 + 2
        problem = "Not even a short summary request fits the model's window."
        raise ModelError("context_overflow", f"{problem} Choose a larger model.")

    async def _ask(self, config: ModelConfig, transcript: str, instructions: str) -> str:
        config = config.derive(options=config.options._replace(web_search=False))
        request = f"{transcript}\n\n---\n{_TASK} {instructions}"
        recorder = Recorder.aside(config.model.name, _SUMMARISER, [], request)
        runner = TurnRunner(self._context._replace(recorder=recorder, model_config=config), None)
        await runner.ask()
        if not runner.answer.strip():
            raise ModelError("model_rejected", "The model gave an empty summary. Try again.")
        return runner.answer


def _kept(messages: list[Message], window: int) -> int:
    """Count the last messages that stay as they are. A call is never parted from its result."""
    keep = tokens = 0
    for count, message in enumerate(reversed(messages), 1):
        tokens += estimate(message)
        if message["role"] == "tool":
            continue
        unanswered = count == 1 and message["role"] == "user"
        if not unanswered and tokens > window * (KEEP if keep else KEEP_LAST_TURN):
            break
        keep = count
    return keep


def _shown(message: Message) -> str:
    if message["role"] == "tool":
        result = message["result"]
        return f"[result: {result['status']}]\n{clip(result['text'], _SHOWN_RESULT_CHARS)}"
    lines = [f"[{message['role']}]"]
    for block in message["content"]:
        if block["type"] == "text":
            lines.append(block["text"])
        elif block["type"] == "tool_call":
            arguments = clip(codec.dumps(block["input"]).decode(), _SHOWN_RESULT_CHARS)
            lines.append(f"[calls {block['name']} {arguments}]")
    return "\n".join(lines)
