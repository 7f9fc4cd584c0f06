"""Shows the chat at a terminal that cannot move its cursor: whole lines in, whole lines out."""

import contextlib
import math
import os
import time

import anyio

from lurus.terminal import paint
from lurus.terminal.chat import Chat
from lurus.terminal.dialogs import Dialog

_LISTED_OPTIONS = 30
_TICK_SECONDS = 0.05


class LineScreen:
    """The screen of a dumb terminal."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._conversation = chat.conversation
        self._transcript = chat.conversation.transcript
        self._prompted = False
        self._last_line_at = 0.0

    async def run(self) -> None:
        try:
            await self._read_lines()
        finally:
            self._show_offers()

    async def _read_lines(self) -> None:
        draft = ""
        while True:
            self._print()
            with anyio.move_on_after(_TICK_SECONDS) as waited:
                await anyio.wait_readable(0)
            if waited.cancelled_caught:
                continue
            data = b""
            with contextlib.suppress(OSError):  # the terminal has hung up
                data = os.read(0, 65536)
            if not data:
                self._chat.leave()
                return
            draft += data.decode(errors="replace")
            if draft.endswith("\\\n"):
                draft = f"{draft[:-2]}\n"
            elif draft.endswith("\n"):
                self._take(draft.rstrip())
                draft, self._prompted, self._last_line_at = "", False, time.monotonic()

    def _take(self, line: str) -> None:
        dialog = self._conversation.dialog
        choice = dialog.choice(line) if dialog else None
        if dialog and dialog.is_ready(self._last_line_at) and line:
            if choice:
                self._conversation.respond(choice.response)
            elif dialog.is_question or line.startswith("n "):
                words = line if dialog.is_question else line[2:]
                self._conversation.respond(dialog.with_words(words))
            else:
                self._chat.submit(line)
        elif line and not choice:
            self._chat.submit(line)

    def _show_offers(self) -> None:
        while self._conversation.returned:
            self._transcript.note(f"Taken back: {self._conversation.returned.pop(0)}")
        if name := self._chat.commands.take_offer():
            listed = list(self._chat.commands.options[name].items())[:_LISTED_OPTIONS]
            self._transcript.block(
                paint.label(f"/{name} {value}  {note}") for value, note in listed
            )

    def _print(self) -> None:
        conversation = self._conversation
        dialog = conversation.dialog
        self._show_offers()
        if dialog and dialog.shown_at == math.inf:
            self._transcript.block(dialog.choice_rows())
            dialog.shown_at = time.monotonic()
        text = self._transcript.take()
        if text and self._prompted:
            text, self._prompted = f"\n{text}", False
        if not self._prompted:
            if dialog and dialog.is_ready(self._last_line_at):
                text, self._prompted = text + _how_to_answer(dialog), True
            elif conversation.state and not dialog and self._chat.is_waiting:
                text += f"\n{conversation.status_line().plain}\n> "
                self._prompted = True
        paint.put(text)


def _how_to_answer(dialog: Dialog) -> str:
    if dialog.is_question:
        return "Your answer: "
    return "Type a letter, or `n` and a reason: " if dialog.words_label else "Type a letter: "
