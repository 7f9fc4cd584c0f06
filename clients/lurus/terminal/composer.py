"""Holds the draft, and decides what each key does to it.

Every printable key goes into the draft, even while a dialog is open. A draft answers the dialog
only if it was begun after the dialog had stood for a moment with the keyboard quiet, and is one
choice's key that nothing follows. So neither typing ahead nor a word of a message can answer.
"""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, Filter, has_focus
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from lurus.terminal.chat import Chat
from lurus.terminal.dialogs import Dialog
from lurus.terminal.suggestions import Suggester, Suggestion
from lurus_protocol.display import counted

LONE_KEY_SECONDS = 0.35  # longer than the gap between two letters of a word
LEAVE_SECONDS = 2.0
FOLDED_LINES, FOLDED_CHARS = 10, 2000  # a larger paste stands in the draft as a short mark
_FOLDED = re.compile(r"\[Paste \d+: [\d,]+ lines?\]")
_SHIFT_ENTER = "\x1b[27;2;13~"  # prompt_toolkit reports it as Enter


class Composer:
    """The draft, its menu of suggestions, and the keys.

    A draft is a message, unless it belongs to the dialog on the screen. It is `_begun_for` that
    dialog if its first key was typed once the dialog was ready; it may then be a choice, or a
    question's answer. It is `_words_for` the dialog after Tab, or a paste into a question; it is
    then never a choice. Both name the dialog itself, so that a later one gets nothing.
    """

    def __init__(self, chat: Chat, history: History) -> None:
        self._chat = chat
        self._conversation = chat.conversation
        self.suggester = Suggester(chat.commands)
        self.buffer = Buffer(
            history=history,
            on_text_changed=self._on_change,
            on_cursor_position_changed=self._on_move,
        )
        self.suggestions: list[Suggestion] = []
        self.selected = 0
        self.leave_until = 0.0  # while a second Ctrl-C would leave
        self.last_key_at = 0.0
        self._previous = ""
        self._wants_files = False
        self._begun_for: Dialog | None = None  # the dialog that was ready when the draft began
        self._words_for: Dialog | None = None
        self._lone_key: asyncio.TimerHandle | None = None
        self._pastes: dict[str, str] = {}

    @property
    def text(self) -> str:
        """Return the draft, with its pastes unfolded."""
        return _FOLDED.sub(lambda mark: self._pastes.get(mark[0], mark[0]), self.buffer.text)

    @property
    def is_ready(self) -> bool:
        """Return whether a key would now answer the dialog."""
        dialog = self._conversation.dialog
        if dialog and self.buffer.text:
            return self._begun_for is dialog and dialog.choice(self.buffer.text) is not None
        return dialog is not None and dialog.is_ready(self.last_key_at)

    @property
    def takes_words(self) -> bool:
        """Return whether Enter would give the draft to the dialog."""
        dialog = self._conversation.dialog
        return dialog is not None and (
            self._words_for is dialog or (dialog.is_question and self._begun_for is dialog)
        )

    def take_offers(self) -> None:
        """Put texts that came back into the draft, or a command whose options are on offer."""
        while self._conversation.returned:
            self._begun_for = None
            self.last_key_at = time.monotonic()
            texts = self.buffer.text, self._conversation.returned.pop(0)
            self.buffer.document = Document("\n".join(filter(None, texts)))
            self.suggestions = []
        if (name := self._chat.commands.take_offer()) and not self.buffer.text:
            self.buffer.document = Document(f"/{name} ")

    def index_files(self, app: Application[None]) -> None:
        """Learn the project's files for a typed `@`, if the session is open by now."""

        async def index(cwd: str) -> None:
            await self.suggester.index(self._conversation.connection, cwd)
            self.suggest()
            app.invalidate()

        if self._wants_files and (state := self._conversation.state):
            self._wants_files = False
            app.create_background_task(index(state["cwd"]))

    def suggest(self) -> None:
        text = self.buffer.document.text_before_cursor
        self.suggestions = [] if _is_for_a_job(text) else self.suggester.suggest(text)
        self.selected = 0

    def bindings(self) -> KeyBindings:
        keys, focused = KeyBindings(), has_focus(self.buffer)
        menu = focused & Condition(lambda: bool(self.suggestions))
        empty = focused & Condition(lambda: not self.buffer.text)

        def bind(action: Callable[[], None], *sequence: str, when: Filter = focused) -> None:
            keys.add(*sequence, filter=when)(lambda _: action())

        keys.add("enter", filter=focused)(self._on_enter)
        keys.add(Keys.BracketedPaste, filter=focused)(self._on_paste)
        keys.add(Keys.Any, filter=empty)(self._on_first_key)
        keys.add("@", filter=focused)(self._on_mention)
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        for sequence in (["c-j"], ["escape", "enter"], ["escape", *"[13;2u"]):
            bind(lambda: self.buffer.insert_text("\n"), *sequence)
        bind(self._on_tab, "tab")
        bind(self._chat.next_mode, "s-tab")
        bind(self._on_interrupt, "c-c")
        bind(self._on_escape, "escape")
        bind(self._chat.leave, "c-d", when=empty)
        for key, step in (("up", -1), ("c-p", -1), ("down", 1), ("c-n", 1)):
            bind(partial(self._move, step), key, when=menu)
        return keys

    def before_key(self, _sender: object) -> None:
        if self._lone_key:
            self._lone_key.cancel()

    def after_key(self, _sender: object) -> None:
        self.last_key_at = time.monotonic()

    def _clear(self) -> None:
        self.buffer.reset()
        self.suggestions, self._previous, self._begun_for, self._words_for = [], "", None, None

    def _on_change(self, _buffer: Buffer) -> None:
        text = self.buffer.text
        if not text:
            self._begun_for = None
        # An earlier prompt that Up has fetched opens no menu, which would take the next Up.
        typed = abs(len(text) - len(self._previous)) == 1 or bool(self.suggestions)
        self._previous = text
        if typed or text.endswith(" "):
            self.suggest()

    def _on_first_key(self, event: KeyPressEvent) -> None:
        """Handle a draft's first key. Only a typed one can be a choice, not a paste or Up."""
        dialog = self._conversation.dialog if self.is_ready else None
        if event.data.isprintable():
            self.buffer.insert_text(event.data)
            self._begun_for = dialog
            self._lone_key = asyncio.get_running_loop().call_later(LONE_KEY_SECONDS, self._choose)

    def _on_mention(self, event: KeyPressEvent) -> None:
        self.buffer.insert_text("@")
        self._wants_files = True  # afresh each time, since runs make files
        self.index_files(event.app)

    def _on_move(self, _buffer: Buffer) -> None:
        if self.suggestions:
            self.suggest()

    def _choose(self) -> bool:
        dialog = self._conversation.dialog
        if dialog is None or dialog is not self._begun_for or dialog is self._words_for:
            return False
        if choice := dialog.choice(self.buffer.text):
            self._clear()
            self._conversation.respond(choice.response)
        return choice is not None

    def _on_enter(self, event: KeyPressEvent) -> None:
        if event.data == _SHIFT_ENTER:
            self.buffer.insert_text("\n")
        elif self.buffer.document.char_before_cursor == "\\" and self.buffer.text:
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
        elif self._complete() and self.text.strip():
            answered = self._choose()
            if not answered:
                self._send()

    def _complete(self) -> bool:
        """Take the selected suggestion, and return whether to send the draft.

        A path that this completes is not sent yet.
        """
        if not self.suggestions:
            return True
        suggestion, before = self.suggestions[self.selected], self.buffer.text
        self._accept(suggestion)
        return suggestion.is_command or self.buffer.text.rstrip() == before

    def _send(self) -> None:
        text, dialog = self.text.rstrip(), self._conversation.dialog
        if dialog and self.takes_words:
            self._conversation.respond(dialog.with_words(text))
        else:
            self.remember()
            self._chat.submit(text)
        self._clear()

    def remember(self) -> None:
        text, history = self.text.rstrip(), self.buffer.history
        if text and not _is_for_a_job(text) and history.get_strings()[-1:] != [text]:
            history.append_string(text)

    def _accept(self, suggestion: Suggestion) -> None:
        document = self.buffer.document
        before = document.text[: suggestion.start] + suggestion.text
        self.buffer.document = Document(before + document.text_after_cursor, len(before))
        self.suggest()

    def _on_tab(self) -> None:
        dialog = self._conversation.dialog
        if self.suggestions:
            self._accept(self.suggestions[self.selected])
        elif dialog and dialog.words_label and not self.buffer.text and self.is_ready:
            self._words_for = dialog
        elif self._conversation.is_running and self.text.strip() and not dialog:
            self.remember()
            self._chat.queue(self.text.rstrip())
            self._clear()

    def _move(self, step: int) -> None:
        self.selected = (self.selected + step) % len(self.suggestions)

    def _on_paste(self, event: KeyPressEvent) -> None:
        text = re.sub("\r\n?", "\n", event.data)
        lines = text.rstrip("\n").count("\n") + 1
        if lines > FOLDED_LINES or len(text) > FOLDED_CHARS:
            mark = f"[Paste {len(self._pastes) + 1}: {counted(lines, 'line')}]"
            self._pastes[mark], text = text, mark
        dialog = self._conversation.dialog
        if dialog and dialog.is_question and self.is_ready:
            self._words_for = dialog
        self.buffer.insert_text(text)
        self.suggestions = []

    def _on_escape(self) -> None:
        if self.suggestions:
            if self.suggestions[0].is_command and self.buffer.text.endswith(" "):
                self._clear()
            self.suggestions = []
        elif self._words_for and self._words_for is self._conversation.dialog:
            self._clear()
        elif self._chat.can_interrupt:
            self._chat.interrupt()

    def _on_interrupt(self) -> None:
        if self._chat.can_interrupt:
            self._chat.interrupt()
        elif self.buffer.text:
            self._clear()
        elif time.monotonic() < self.leave_until:
            self._chat.leave()
        else:
            self.leave_until = time.monotonic() + LEAVE_SECONDS


def _is_for_a_job(draft: str) -> bool:
    """Tell whether a draft holds keys for a program, which may be a password and name no file."""
    return draft.split(maxsplit=2)[:2] in (["/jobs", "type"], ["/jobs", "press"])
