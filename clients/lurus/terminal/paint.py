"""Makes styled lines. Text from outside becomes one only through `prose` or `label`.

Rich is never given a bare string, so it reads no markup, and no style here holds a link.
"""

import contextlib
import os
from collections.abc import Iterable

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.text import Text

from lurus.shared.console import STDOUT, safe_text, write

_NARROWEST = 8  # the room that text keeps, however wide its margin is
_CONSOLE = Console(markup=False, emoji=False, highlight=False, tab_size=4)


def is_dumb() -> bool:
    return os.environ.get("TERM", "") in ("dumb", "unknown")


def size() -> os.terminal_size:
    try:
        columns, rows = os.get_terminal_size(STDOUT)
    except OSError:  # the terminal has hung up
        columns = rows = 0
    return os.terminal_size((columns or 80, rows or 24))


def width() -> int:
    """Return the usable width. The last column stays free, since terminals differ on filling it."""
    return max(size().columns - 1, _NARROWEST)


def prose(text: str, style: str = "") -> Text:
    return Text.assemble((safe_text(text).expandtabs(4), style))


def label(text: str, style: str = "") -> Text:
    """Make a styled line of `text`, escaping line ends as well as control characters."""
    return Text.assemble((safe_text(text, one_line=True), style))


def wrapped(text: Text, first: Text | None = None, rest: Text | None = None) -> list[Text]:
    """Wrap text to the window, each row behind a margin: `first`, then `rest` or else spaces."""
    first = Text() if first is None else first
    rest = Text(" " * first.cell_len) if rest is None else rest
    room = max(width() - first.cell_len, _NARROWEST)
    fits = text.cell_len <= room and "\n" not in text.plain
    rows = [text] if fits else text.wrap(_CONSOLE, room, overflow="fold")
    return [(rest if number else first) + row for number, row in enumerate(rows)]


def hanging(text: Text) -> list[Text]:
    """Wrap text that belongs to the row above it."""
    return wrapped(text, label("  └ ", "dim"))


def quoted(text: str) -> list[Text]:
    """Wrap text behind a margin, which keeps it from passing for ours."""
    margin = label("  │ ", "dim")
    return wrapped(prose(text), margin, margin)


def cropped(*parts: Text) -> Text:
    line = Text.assemble(*parts)
    line.truncate(width(), overflow="ellipsis")
    return line


def rendered(renderable: RenderableType) -> list[Text]:
    rows = _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(width()), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]


def ansi(line: Text) -> str:
    """Encode a line for the terminal in the sixteen standard colours, which follow its theme."""
    if is_dumb() or not line.spans:
        return line.plain
    colourless = bool(os.environ.get("NO_COLOR"))
    parts = []
    for text, style, _ in line.render(_CONSOLE):
        style = style.without_color if style and colourless else style
        parts.append(style.render(text, color_system=ColorSystem.STANDARD) if style else text)
    return "".join(parts)


def put(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal has hung up, which ends the chat
        write(STDOUT, text.encode(errors="replace"))


class Scrollback:
    """Lines that are final, waiting to be printed."""

    def __init__(self) -> None:
        self._lines: list[Text] = []
        self.at_gap = True

    def add(self, lines: Iterable[Text]) -> None:
        for line in lines:
            self._lines.append(line)
            self.at_gap = not line.plain

    def gap(self) -> None:
        """Add a blank line, unless the last one is blank."""
        if not self.at_gap:
            self.add([Text()])

    def take(self) -> str:
        lines, self._lines = self._lines, []
        return "".join(f"{ansi(line)}\n" for line in lines)
