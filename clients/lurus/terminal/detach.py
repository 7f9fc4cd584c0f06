"""Runs `/detach`, which leaves the chat while its session goes on."""

from __future__ import annotations

from lurus.terminal.conversation import Conversation
from lurus_protocol.errors import LurusError

_NEXT_TIME = "A chat that starts with `lurus --keep-alive` can be left at any time."


async def detach(conversation: Conversation, prompt: str) -> None:
    """Leave, after sending `prompt` if there is one. For that, an idle session becomes kept."""
    if not conversation.is_kept:
        _check_movable(conversation, prompt)
        conversation.activity = "Handing over"
        await _hand_over(conversation)
    await conversation.leave(prompt)


def _check_movable(conversation: Conversation, prompt: str) -> None:
    if not conversation.is_saved:
        raise LurusError("usage", "A kept session must be saved. Start lurus without --no-save.")
    if conversation.is_running:
        problem = "This session is not kept, so its running prompt cannot go on without this chat."
        remedy = "Let it end or cancel it, and then type `/detach PROMPT`."
        raise LurusError("busy", f"{problem} {remedy} {_NEXT_TIME}")
    if jobs := conversation.running_jobs:
        problem = "This session is not kept, so its jobs cannot go on without this chat."
        raise LurusError("busy", f"{problem} First type `/jobs stop {jobs[0]}`. {_NEXT_TIME}")
    if not prompt:
        remedy = "`/detach PROMPT` leaves it with work to do, and /exit just leaves."
        raise LurusError("usage", f"This session is not kept, and is idle. {remedy}")


async def _hand_over(conversation: Conversation) -> None:
    """Move the session to a keeper. If that fails, it is open here again."""
    rules: dict[str, list[str]] = {}
    for each in (await conversation.request("permissions"))["rules"]:
        if each["source"] == "session":
            rules.setdefault(each["effect"], []).append(each["rule"])
    await conversation.request("session_close")
    try:
        await _reopen(conversation, rules, keepAlive=True)
    except LurusError:
        try:
            await _reopen(conversation, rules)
        except LurusError as error:
            conversation.end(error)
        raise


async def _reopen(conversation: Conversation, rules: dict[str, list[str]], **options: bool) -> None:
    # Without these the chat's flags would hold again, in place of what was chosen since.
    choices = conversation.choices()
    try:
        await conversation.reopen(resume=conversation.session_id, **choices, **options)
    except LurusError as error:
        if conversation.has_history or error.code != "session_not_found":
            raise
        # Closing has removed it, since it held nothing.
        await conversation.reopen(**choices, **conversation.place(), **options)
        await conversation.request("permissions", add=rules)
