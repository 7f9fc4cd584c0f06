"""Writes a job's screen as the escape codes that draw it in a person's terminal.

The rows flow as text and name no position, so they fit a terminal of any size.
"""

from __future__ import annotations

import itertools

import pyte
from pyte import graphics
from pyte.screens import Char

_SAVE_CURSOR, _RESTORE_CURSOR, _RESET = "\x1b7", "\x1b8", "\x1b[m"
_FOREGROUNDS = {name: code for code, name in (graphics.FG_ANSI | graphics.FG_AIXTERM).items()}
_BACKGROUNDS = {name: code for code, name in (graphics.BG_ANSI | graphics.BG_AIXTERM).items()}
_EFFECTS = {"bold": 1, "italics": 3, "underscore": 4, "reverse": 7, "strikethrough": 9}


def paint(screen: pyte.Screen, ends_line: list[bool]) -> str:
    """Draw the rows that have text, and the cursor. `ends_line` is false for a wrapped row."""
    cursor, parts = screen.cursor, []
    for y in range(max(len(ends_line), cursor.y + 1)):
        row = screen.buffer[y]
        width = max((x + 1 for x, cell in row.items() if cell != screen.default_char), default=0)
        is_wrapped = y < len(ends_line) and not ends_line[y]
        cells = [row[x] for x in range(min(width, screen.columns))]
        if y == cursor.y:
            before = [row[x] for x in range(cursor.x)]
            parts += [_cells(before), _SAVE_CURSOR, _cells(cells[cursor.x :])]
        else:
            parts.append(_cells([row[x] for x in range(screen.columns)] if is_wrapped else cells))
        parts.append("" if is_wrapped else "\r\n")
    return "".join(parts[:-1]) + _RESTORE_CURSOR


def _cells(cells: list[Char]) -> str:
    runs = (
        (style, "".join(c.data for c in run)) for style, run in itertools.groupby(cells, _style)
    )
    return "".join(f"\x1b[{style}m{text}{_RESET}" if style else text for style, text in runs)


def _style(cell: Char) -> str:
    codes = [str(code) for name, code in _EFFECTS.items() if getattr(cell, name)]
    for colour, named, exact in ((cell.fg, _FOREGROUNDS, 38), (cell.bg, _BACKGROUNDS, 48)):
        if colour == "default":
            continue
        if colour in named:
            codes.append(str(named[colour]))
        elif len(colour) == len("rrggbb"):  # pyte passes on parameters that are out of range
            codes += [str(exact), "2", *map(str, bytes.fromhex(colour))]
    return ";".join(codes)
