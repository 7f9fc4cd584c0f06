"""Draws a terminal's output as a person would see it, and gives the model what is new there.

Theory of operation

`pyte` keeps the rows. One that scrolls off the top is final, and goes straight into the job's
output. The rows that are still on the screen follow whenever the model reads, from the first that
has changed. If the program has redrawn that row, as a menu does, a few rows above it come along,
since they hold the question.

Rows that the terminal wrapped are joined again, or a long secret would not be masked.

A line that was typed stands on the screen behind its prompt. It is no answer, so a pattern that is
awaited does not see it.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyte
from wcwidth import wcwidth

from lurus_server.core.spills import SpillFolder
from lurus_server.core.workspace import Workspace
from lurus_server.environment.shell.escapes import EscapeFilter
from lurus_server.environment.shell.output import Output
from lurus_server.environment.shell.painting import paint
from lurus_server.secrets.masking import Secrets

ROWS, COLUMNS = 40, 120
_CONTEXT_ROWS = 6
_SPINNER = re.compile(r"\s*[\u2800-\u28ff]")  # most are drawn with Braille's dots
_MAX_LINE_CHARS = 64 * 1024
_MAX_CELL_CHARS = 8
_SIGNS_OF_A_CUT = ">+$.…"
_CLEAR = "\x1b[H\x1b[2J"
# What pyte lacks, and what stands in for it. It has no second screen.
_TRANSLATED = {"\x1b[s": "\x1b7", "\x1b[u": "\x1b8", "\x1b[?1049h": _CLEAR, "\x1b[?1049l": _CLEAR}
_UNDERSTOOD = re.compile(r"\x1b(?:\[[\d;]*[@-~]|\[\?[\d;]*[hl]|[78DEMc])")


class _Row(NamedTuple):
    """One row as text, which ends with a newline unless the terminal wrapped it."""

    plain: str
    marked: str  # with « and » around what is highlighted


class _Screen(pyte.Screen):
    """A screen that hands on each row that scrolls off, and knows which rows were wrapped."""

    def __init__(self, on_scroll: Callable[[_Row], None], reply: Callable[[str], None]) -> None:
        super().__init__(COLUMNS, ROWS)
        self._on_scroll, self._reply, self._is_drawing = on_scroll, reply, False

    def draw(self, data: str) -> None:
        self._is_drawing = True
        try:
            if data.isascii() and data.isprintable():
                super().draw(data)
                return
            # At most characters without a width, pyte would drop the rest of the text.
            for has_width, run in itertools.groupby(data, lambda each: wcwidth(each) > 0):
                (super().draw if has_width else self._add_marks)("".join(run))
        finally:
            self._is_drawing = False

    def _add_marks(self, text: str) -> None:
        """Add accents and vowel signs to the letter before the cursor."""
        marks = "".join(each for each in text if unicodedata.category(each).startswith("M"))
        if marks and self.cursor.x:
            row, x = self.buffer[self.cursor.y], self.cursor.x - 1
            row[x] = row[x]._replace(data=(row[x].data + marks)[:_MAX_CELL_CHARS])

    def index(self) -> None:
        row: Any = self.buffer[self.cursor.y]
        if self._is_drawing:  # the note holds until that cell is erased or overwritten
            row.wrapped_after = row.get(self.columns - 1)
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and top == 0:
            self._on_scroll(self.row(0))
        super().index()

    def save_cursor(self) -> None:
        self.savepoints.clear()  # a terminal remembers one place, for any number of returns
        super().save_cursor()

    def restore_cursor(self) -> None:
        super().restore_cursor()
        self.save_cursor()

    def write_process_input(self, data: str) -> None:
        self._reply(data)

    def row(self, number: int) -> _Row:
        return self.read(self.buffer[number])

    def read(self, row: Any) -> _Row:
        cells = [row[x] for x in range(min(max(row, default=-1) + 1, self.columns))]
        runs = itertools.groupby(cells, lambda cell: cell.reverse or cell.underscore)
        texts = [(is_lit, "".join(cell.data for cell in run)) for is_lit, run in runs]
        plain = "".join(text for _, text in texts)
        marked = "".join(f"«{text}»" if is_lit and text.strip() else text for is_lit, text in texts)
        if getattr(row, "wrapped_after", None) is row[self.columns - 1]:
            return _Row(plain, marked)
        return _Row(f"{plain.rstrip()}\n", f"{marked.rstrip()}\n")


class ScreenOutput(Output):
    """The output of a job that has a terminal."""

    def __init__(
        self,
        secrets: Secrets,
        spills: SpillFolder,
        workspace: Workspace,
        reply: Callable[[str], None],
    ) -> None:
        """`reply` takes the answer to a program's question, such as where the cursor is."""
        super().__init__(secrets, spills, workspace)
        self._secrets = secrets
        self._escapes = EscapeFilter(_translate)
        self._screen = _Screen(self._scroll, reply)
        self._stream = pyte.Stream(self._screen)
        self._seen: list[_Row] = []  # the screen's rows when the model last read them
        self._scrolled: list[_Row] = []  # not yet in the output
        # The rows on which a line was typed since then: each, its prompt, and that with the line.
        self._typed_on: list[tuple[Any, str, str]] = []
        self.has_answered = False  # it has printed since the last key

    @property
    def is_at_prompt(self) -> bool:
        """Tell whether the cursor stands behind some text that may be a question."""
        cursor = self._screen.cursor
        return cursor.x > 0 and not _SPINNER.match(self._screen.row(cursor.y).plain)

    def expect_answer(self, keys: str) -> None:
        """Note that these keys are about to be typed."""
        self.has_answered = False
        line, enter, _ = keys.partition("\r")
        if enter:
            row = self._screen.buffer[self._screen.cursor.y]  # the same object after it has moved
            prompt = self._screen.read(row).plain
            self._typed_on = [*self._typed_on[-ROWS:], (row, prompt, prompt + line)]

    @contextlib.contextmanager
    def watching(self, matches: Callable[[str], bool]) -> Iterator[Callable[[], bool]]:
        with super().watching(lambda text: matches(self._without_echoes(text))) as has_matched:
            yield has_matched

    def screen(self, *, is_raw: bool = False) -> str:
        """Return the whole screen, masked. It counts as read by nobody."""
        rows = [*self._scrolled, *self._rows()]
        if not is_raw:
            return self._secrets.mask(self._text(rows))
        plain = "".join(row.plain for row in rows)
        masked = self._secrets.mask(self._mask_edges(plain, may_go_on=True))
        if masked != plain:  # a mask has no cells, so such a screen goes without its colours
            return masked.removesuffix("\n").replace("\n", "\r\n")
        return paint(
            self._screen, [row.plain.endswith("\n") for row in rows[len(self._scrolled) :]]
        )

    def catch_up(self) -> None:
        rows = self._rows()
        if text := self._text([*self._scrolled, *self._unseen(rows)]):
            self._add(self._masker.feed(text) + self._masker.flush())
        self._seen, self._scrolled, self._typed_on = rows, [], []

    def _without_echoes(self, text: str) -> str:
        for row, prompt, typed in self._typed_on:
            now = self._screen.read(row).plain
            if now != prompt and "".join(typed.split()).startswith("".join(now.split())):
                text = text.replace(now.strip(), "", 1)
        return text

    def _unfinished(self) -> str:
        rows = [*self._scrolled, *self._unseen(self._rows())]
        # A prompt is often awaited with the space at its end.
        text = self._mask_edges("".join(row.plain for row in rows), may_go_on=True)
        return self._secrets.mask(text.removesuffix("\n") + " ")

    def _take_in(self, text: str) -> None:
        self.has_answered = True
        for piece in re.split("(?=\x1b)", text.replace("\x9d", "").replace("\x1b]", "")):
            with contextlib.suppress(Exception):  # pyte raises at parameters that it did not expect
                self._stream.feed(piece)
        ends = [n + 1 for n, row in enumerate(self._scrolled) if row.plain.endswith("\n")]
        is_endless = len(self._scrolled) > _MAX_LINE_CHARS // COLUMNS
        if count := len(self._scrolled) if is_endless else max(ends, default=0):
            text = "".join(row.plain for row in self._scrolled[:count])
            self._add(self._masker.feed(self._mask_edges(text)))
            del self._scrolled[:count]

    def _scroll(self, row: _Row) -> None:
        if not self._seen or self._seen.pop(0) != row or not row.plain.endswith("\n"):
            self._scrolled.append(row)

    def _rows(self) -> list[_Row]:
        rows = list(map(self._screen.row, range(ROWS)))
        while rows and not rows[-1].plain.strip():
            rows.pop()
        return rows

    def _unseen(self, rows: list[_Row]) -> list[_Row]:
        pairs = itertools.zip_longest(rows, self._seen)
        start = next((n for n, (row, seen) in enumerate(pairs) if row != seen), len(rows))
        # What is typed appears on the last row that was seen, and is no redrawing.
        if start < len(self._seen) - 1:
            start = max(start - _CONTEXT_ROWS, 0)
        while start and not rows[start - 1].plain.endswith("\n"):
            start -= 1
        return rows[start:]

    def _mask_edges(self, text: str, *, may_go_on: bool = False) -> str:
        """Mask a secret that is cut off by the screen's edge, or is not yet printed to its end."""
        lines = text.split("\n")
        last = len(text.removesuffix("\n").split("\n")) - 1 if may_go_on else None
        for number, line in enumerate(lines):
            if len(line) >= COLUMNS - 1 or number == last:
                shown = line.rstrip(_SIGNS_OF_A_CUT)
                lines[number] = self._secrets.mask_cut(shown) + line[len(shown) :]
        return "\n".join(lines)

    def _text(self, rows: Iterable[_Row]) -> str:
        plain, marked = map("".join, zip(_Row("", ""), *rows, strict=True))
        # A mark inside a secret would keep it from being recognised.
        text = self._mask_edges(plain, may_go_on=True)
        if marked != plain and self._secrets.mask(text) == plain:
            text = marked
        return re.sub(r"\n{4,}", "\n\n\n", text)  # a menu leaves its last words at the very bottom


def _translate(code: str) -> str:
    return _TRANSLATED.get(code) or (code if _UNDERSTOOD.fullmatch(code) else "")
