"""Runs a chat and its screen on asyncio, which prompt_toolkit needs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import anyio

from lurus.client import blocking
from lurus.client.asynchronous import Connection
from lurus.terminal import paint
from lurus.terminal.chat import Chat
from lurus.terminal.history import PromptHistory
from lurus.terminal.line_screen import LineScreen
from lurus.terminal.screen import Screen

if TYPE_CHECKING:
    from lurus_protocol.requests import StatusReport


def converse(
    owner: blocking.BlockingConnection,
    log: int,
    status: StatusReport,
    opening: dict[str, object],
    *,
    is_saved: bool,
) -> Chat:
    """Run a chat, and return it once it is over. The daemon is still `owner`'s to end."""
    connection = Connection(owner.daemon)
    connection.core = owner.core

    async def main() -> Chat:
        chat = Chat(connection, is_saved=is_saved)
        transcript = chat.conversation.transcript
        place = f" {status['version']} · {status['projectRoot']}"
        transcript.block(paint.wrapped(paint.label("lurus", "bold") + paint.label(place, "dim")))
        history = PromptHistory(status["settingsPath"], status["projectRoot"], stores=is_saved)
        screen = LineScreen(chat) if paint.is_dumb() else Screen(chat, history)
        await chat.run(opening, screen.run, lambda: _show_log(chat, log))
        transcript.block([])
        paint.put(transcript.take())
        return chat

    return anyio.run(main)


async def _show_log(chat: Chat, log: int) -> None:
    while True:
        await anyio.wait_readable(log)
        if not (data := os.read(log, 65536)):
            return
        chat.conversation.transcript.note(data.decode(errors="replace").rstrip())
        chat.conversation.changed.set()
