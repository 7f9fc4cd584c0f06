"""Lets a session go on after its provider has refused something in its history.

Every request repeats the history, so a message that is refused once would be refused for ever.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.agent.agent_context import AgentContext
from lurus_server.agent.context.compaction import Compactor
from lurus_server.agent.context.recorder import Recorder
from lurus_server.agent.turn import TurnRunner
from lurus_server.core.conversation import text_of
from lurus_server.models.base import ModelError

if TYPE_CHECKING:
    from lurus_server.core.messages import Message

_WITHHELD = "The provider refused the earlier conversation, so requests and results are left out."


async def recover(runner: TurnRunner, compactor: Compactor, refusal: ModelError) -> bool:
    """Replace the history with a summary if it is what was refused, and return whether it was.

    A summary loses detail, so this waits until a prompt follows one that got no answer either.
    """
    context = runner.context
    *older, latest = context.history.epoch.messages
    if not older or latest["role"] != "user" or older[-1]["role"] == "assistant":
        return False
    await runner.check_limits()
    if not await _accepts_the_rest(context):
        return False
    window = context.model_config.window
    if not (notes := await _summary(compactor, older, window)):  # a filter objects to the words
        notes = f"{_WITHHELD}\n\n{await _summary(compactor, _own_words(older), window)}"
    message = f"The provider refuses this history, so a summary takes its place. {refusal}"
    context.reporter.notice("history_refused", message)
    return await compactor.compact("auto", window=window, notes=notes)


async def _accepts_the_rest(context: AgentContext) -> bool:
    """Try the same model, settings and tools without the history."""
    epoch, request = context.history.epoch, "Reply with the word OK, and do nothing else."
    recorder = Recorder.aside(context.model_config.model.name, epoch.system, epoch.tools, request)
    try:
        await TurnRunner(context._replace(recorder=recorder), None).ask()
    except ModelError:
        return False
    return True


async def _summary(compactor: Compactor, messages: list[Message], window: int) -> str:
    """Return a summary, or nothing if the provider refuses these messages as plain text too."""
    try:
        return await compactor.summarise(messages, window, "") if messages else ""
    except ModelError as error:
        if error.code != "model_rejected":
            raise
        return ""


def _own_words(messages: list[Message]) -> list[Message]:
    texts = (text_of(m["content"]) for m in messages if m["role"] == "assistant")
    return [{"role": "assistant", "content": [{"type": "text", "text": t}]} for t in texts if t]
