"""The /commands that name a session or switch to another."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING

from lurus.terminal import paint
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import DEFAULT_SETTINGS

if TYPE_CHECKING:
    from lurus.terminal.commands import Commands
    from lurus.terminal.conversation import Conversation
    from lurus_protocol.results import SessionEntry

NUMBER = r"[1-9][0-9]{0,8}"
SESSION_ID = re.compile(r"[0-9a-f-]{36}")


async def clear(commands: Commands, _: str) -> None:
    conversation = commands.conversation
    state, way_back = conversation.state, _way_back(conversation)
    assert state
    settings = {name: state.get(name) for name in ("model", *DEFAULT_SETTINGS)}
    kept = {name: value for name, value in state.items() if name in ("cwd", "approvals", "addDirs")}
    await conversation.open(settings=settings, **kept)
    conversation.transcript.note(f"A new session has begun.{way_back}")


async def resume(commands: Commands, words: str) -> None:
    conversation = commands.conversation
    if SESSION_ID.fullmatch(words):
        await conversation.open(**{"resume" if conversation.is_saved else "fork": words})
        commands.options.pop("resume", None)
        await commands.learn()
        return
    conversation.await_alone("Searching")
    request = {"type": "session_list", "query": words}
    sessions: list[SessionEntry] = await conversation.connection.paged(request, "sessions")
    options = {
        entry["sessionId"]: _described(entry)
        for entry in sessions
        if entry["sessionId"] != conversation.session_id
    }
    if_none = (
        "No other session holds those words." if words else "This project has no other session."
    )
    commands.choose("resume", options, if_none)


async def fork(commands: Commands, number: str) -> None:
    conversation = commands.conversation
    prompts = await conversation.prompts()
    if not number:
        options = {"all": "the whole conversation"} if prompts else {}
        options |= {n: f"before: {text}" for n, text in prompt_options(prompts).items()}
        commands.choose("fork", options, "There is nothing to fork yet.")
        return
    if number != "all" and number not in prompts:
        raise LurusError("usage", "/fork takes a prompt's number, or `all`. Give none to see them.")
    before, way_back = (
        {} if number == "all" else {"forkBefore": int(number)},
        _way_back(conversation),
    )
    await conversation.open(fork=conversation.session_id, **before)
    commands.options.pop("fork", None)
    where = f" from before prompt {number}" if before else ""
    conversation.transcript.note(f"This is a copy{where}. Files stay as they are.{way_back}")
    if before:
        conversation.give_back(prompts[number])


async def rename(commands: Commands, title: str) -> None:
    if not title:
        raise LurusError("usage", "/rename takes the session's new title.")
    renamed = await commands.conversation.request("session_rename", title=title)
    commands.conversation.transcript.note(f"Renamed to: {renamed['title']}")


def prompt_options(prompts: dict[str, str]) -> dict[str, str]:
    return {number: " ".join(text[:300].split()) for number, text in reversed(prompts.items())}


def _way_back(conversation: Conversation) -> str:
    can_return = conversation.has_history and conversation.is_saved
    return f" `/resume {conversation.session_id}` returns to the last one." if can_return else ""


def _described(entry: SessionEntry) -> str:
    title = entry["title"]
    if "match" in entry:  # which must stay in view
        title = f"{title if len(title) <= 24 else title[:23] + '…'} · {entry['match']}"
    return f"{_age(entry['updatedAt'])}  {title}"


def _age(moment: float) -> str:
    seconds = time.time() - moment
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{paint.counted(int(seconds // length), unit)} ago"
    return "just now"
