"""Sends the rows below the scrollback to the terminal, and erases them again."""

from __future__ import annotations

import io
import os

from prompt_toolkit.data_structures import Size
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer

from lurus.terminal import paint

# A terminal that knows these shows all that lies between them at once; others ignore them.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


class Frames(io.StringIO):
    """Buffers stdout and sends each frame in one write, so that nobody sees it half drawn."""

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
        if screen is None or cuts_rows:
            return 0
        cursor = next(iter(screen.cursor_positions.values()), None)
        if cursor is None:
            return 0
        ends = [
            max((x for x, cell in screen.data_buffer[y].items() if cell.char != " "), default=0)
            for y in range(cursor.y)
        ]
        return sum(end // columns for end in (*ends, cursor.x))
