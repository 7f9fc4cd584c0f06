"""Shows the chat at an ordinary terminal.

What is final is printed once, into the terminal's own scrollback. Below it stand a few rows that
are drawn again: what is still streaming, the dialog, the draft and the status line.
"""

import io
import math
import os
import time
from collections.abc import Callable

import anyio
from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import History
from prompt_toolkit.layout import (
    BufferControl,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.widgets import SearchToolbar
from rich.text import Text

from lurus.terminal import paint
from lurus.terminal.chat import Chat
from lurus.terminal.composer import Composer
from lurus.terminal.conversation import shell_command
from lurus.terminal.dialogs import Dialog, choice_row
from lurus_protocol.errors import LurusError

_FRAME_SECONDS = 0.03
_TICK_SECONDS = 0.1
_MENU_ROWS = 8
_QUEUED_ROWS = 3
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# A terminal that knows these shows all that lies between them at once; others ignore them.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


class Frames(io.StringIO):
    """A buffer for stdout that sends each frame in one write, so that none is seen half drawn."""

    is_held = False

    def flush(self) -> None:
        if not self.is_held and (text := self.getvalue()):
            self.seek(0)
            self.truncate()
            paint.put(f"{_BEGIN_FRAME}{text}{_END_FRAME}")

    def output(self) -> Vt100_Output:
        def size() -> Size:
            return Size(rows=paint.size().lines, columns=paint.size().columns)

        # Told where the cursor is, prompt_toolkit would claim the window down to its end.
        return Vt100_Output(self, size, enable_cpr=False, enable_bell=False)


class ReflowRenderer(Renderer):
    """A renderer that also erases the extra rows into which a narrowed window breaks ours."""

    def erase(self, leave_alternate_screen: bool = True) -> None:
        self.output.cursor_up(self.added_rows())
        super().erase(leave_alternate_screen)

    def added_rows(self) -> int:
        """Count the rows that narrowing has added above the cursor since the last frame."""
        screen, columns = self.last_rendered_screen, paint.size().columns
        cuts_rows = "XTERM_VERSION" in os.environ and "TMUX" not in os.environ
        if screen is None or cuts_rows or not screen.cursor_positions:
            return 0
        cursor = next(iter(screen.cursor_positions.values()))
        ends = [
            max((x for x, cell in screen.data_buffer[y].items() if cell.char != " "), default=0)
            for y in range(cursor.y)
        ]
        return sum(end // columns for end in (*ends, cursor.x))


class Screen:
    """The rows below the scrollback, and the application that draws them and reads the keys."""

    def __init__(self, chat: Chat, history: History) -> None:
        self._chat = chat
        self._conversation = chat.conversation
        self._composer = composer = Composer(chat, history)
        self._frames = Frames()
        self._above: list[Text] = []
        self._below: list[Text] = []
        self._app: Application[None] = Application(
            layout=self._layout(),
            key_bindings=composer.bindings(),
            output=self._frames.output(),
            include_default_pygments_style=False,
            erase_when_done=True,
            min_redraw_interval=_FRAME_SECONDS,
            before_render=self._before_frame,
            after_render=self._after_frame,
        )
        self._renderer = ReflowRenderer(self._app.renderer.style, self._app.output)
        self._app.renderer = self._renderer
        # How long Esc waits to see whether it begins another key.
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.2
        self._app.key_processor.before_key_press += composer.before_key
        self._app.key_processor.after_key_press += composer.after_key

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._follow)
                try:
                    await self._app.run_async(handle_sigint=False, set_exception_handler=False)
                except (EOFError, OSError):
                    self._chat.leave(LurusError("interrupted", "The terminal has closed."))
        finally:
            if self._chat.failure:  # the draft would be lost, so Up brings it back next time
                self._composer.take_offers()
                self._composer.remember()

    async def _follow(self) -> None:
        """Redraw on a change, and while time moves the spinner, readies a dialog or ends a hint."""
        changed = self._conversation.changed
        while True:
            with anyio.move_on_after(_TICK_SECONDS):
                await changed.wait()
            hinting = time.monotonic() < self._composer.leave_until + 1
            if changed.is_set() or self._chat.can_interrupt or hinting:
                changed.clear()
                self._composer.take_offers()
                self._composer.index_files(self._app)
                self._app.invalidate()

    def _layout(self) -> Layout:
        search = SearchToolbar()
        draft = Window(
            BufferControl(
                self._composer.buffer,
                input_processors=[AfterInput(lambda: _formatted([self._placeholder()]))],
                search_buffer_control=search.control,
                preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=_third_of_height()),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=_draft_margin,
        )
        above, below = _rows(lambda: self._above), _rows(lambda: self._below)
        return Layout(HSplit([above, draft, search, below], align=VerticalAlign.TOP), draft)

    def _before_frame(self, app: Application[None]) -> None:
        self._frames.is_held = True
        final = self._conversation.transcript.take()
        if final or self._renderer.added_rows():
            self._renderer.erase()
            app.output.write_raw(final)
        self._below = self._menu() or self._status()
        draft = min(self._composer.buffer.document.line_count, _third_of_height())
        # Rows that scrolled out of the window could never be erased again.
        room = max(paint.size().lines - 2 - len(self._below) - draft, 1)
        self._above = self._activity(room)[-room:]

    def _after_frame(self, _app: Application[None]) -> None:
        self._frames.is_held = False
        self._frames.flush()
        dialog = self._conversation.dialog
        if dialog and dialog.shown_at == math.inf:
            dialog.shown_at = time.monotonic()

    def _activity(self, room: int) -> list[Text]:
        conversation = self._conversation
        dialog = conversation.dialog
        waiting = [("Queued", text) for text in conversation.steering[-_QUEUED_ROWS:]]
        prompts = list(enumerate(conversation.queued, 1))[-_QUEUED_ROWS:]
        waiting += [(f"Next {place}", prompt.text) for place, prompt in prompts]
        queued = [
            paint.cropped(paint.label(f"{kind}: {' '.join(text[:500].split())}", "dim"))
            for kind, text in waiting
        ]
        rows = [] if dialog else conversation.transcript.tail(room)
        if rows or not conversation.transcript.scrollback.at_gap:
            rows.append(Text())
        if dialog:
            rows += [*self._dialog(dialog, room - 2 - len(queued)), Text()]
        elif self._chat.is_busy:
            rows += [self._spinner(), Text()]
        return rows + queued

    def _dialog(self, dialog: Dialog, room: int) -> list[Text]:
        style = "" if self._composer.is_ready else "dim"
        most = None if len(dialog.choice_rows()) + 2 <= room else 1
        rows = dialog.choice_rows(style, most)
        if dialog.is_question:
            return rows
        if dialog.words_label:
            rows += choice_row("Tab", dialog.words_label, style, most)
        return [paint.cropped(paint.label(dialog.title, "bold yellow")), *rows]

    def _spinner(self) -> Text:
        conversation, now = self._conversation, time.monotonic()
        thinking = conversation.transcript.is_thinking
        doing = conversation.activity or ("Thinking" if thinking else "Working")
        if progress := conversation.progress:
            total = progress["total"]
            doing = progress["label"] + (f" {progress['completed'] / total:.0%}" if total else "")
        minutes, seconds = divmod(int(now - conversation.busy_since), 60)
        elapsed = f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
        keys = "Ctrl-C cancels" + (" · Ctrl-D leaves it running" if conversation.goes_on else "")
        return paint.cropped(
            paint.label(f"{_SPINNER[int(now / _TICK_SECONDS) % len(_SPINNER)]} {doing}", "cyan"),
            paint.label(f" {elapsed} · {keys}", "dim"),
        )

    def _placeholder(self) -> Text:
        composer, dialog = self._composer, self._conversation.dialog
        if composer.buffer.text or self._app.layout.is_searching:
            return Text()
        if not dialog and self._conversation.is_running:
            hint = "Type to steer the run; Tab queues a prompt"
        elif not dialog:
            hint = "Ask anything; @ for files, / for commands"
        elif composer.takes_words:
            hint = f"{dialog.words_label}; Esc goes back"
        elif not composer.is_ready:
            hint = ""
        elif dialog.is_question:
            hint = "Press a number, or type your answer" if dialog.choices else "Type your answer"
        else:
            hint = "Press a key to answer"
        text = paint.label(hint, "dim")
        text.truncate(paint.width() - 3, overflow="ellipsis")
        return text

    def _status(self) -> list[Text]:
        composer, conversation = self._composer, self._conversation
        is_answer = composer.is_ready or composer.takes_words
        if time.monotonic() < composer.leave_until:
            hint = "Press Ctrl-C again to leave"
        elif conversation.dialog and composer.buffer.text and not is_answer:
            hint = "To answer, first send this (Enter) or clear it (Ctrl-U)"
        elif shell_command(composer.buffer.text) and not composer.takes_words:
            hint = "Runs as you, outside the sandbox. The model will see the output"
        else:
            return [Text(), conversation.status_line()] if conversation.state else []
        return [Text(), *paint.wrapped(paint.label(hint, "yellow"))]

    def _menu(self) -> list[Text]:
        suggestions, selected = self._composer.suggestions, self._composer.selected
        count = min(_MENU_ROWS, _third_of_height())
        first = max(selected - count + 1, 0)
        shown = suggestions[first : first + count]
        column = max((len(suggestion.label) for suggestion in shown), default=0)
        rows = [
            paint.cropped(
                paint.label("→ " if number == selected else "  ", "cyan"),
                paint.label(each.label.ljust(column), "bold cyan" if number == selected else ""),
                paint.label(f"  {each.note}".rstrip(), "dim"),
            )
            for number, each in enumerate(shown, first)
        ]
        if len(suggestions) > count:
            rows.append(paint.label(f"  {selected + 1} of {len(suggestions)}", "dim"))
        return rows


def _third_of_height() -> int:
    return max(paint.size().lines // 3, 1)


def _draft_margin(line: int, wraps: int) -> ANSI:
    return _formatted([Text("  ") if line or wraps else paint.label("> ", "bold cyan")])


def _formatted(rows: list[Text]) -> ANSI:
    return ANSI("\n".join(map(paint.ansi, rows)))


def _rows(source: Callable[[], list[Text]]) -> Window:
    control = FormattedTextControl(lambda: _formatted(source()))
    return Window(control, height=lambda: Dimension(max=len(source()), preferred=len(source())))
