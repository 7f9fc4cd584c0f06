"""Renders Markdown as it streams. A line is final once it has ended, so it is rendered once.

Only a table waits, for the widths of its columns. HTML stays text, and a link shows its address.
"""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from markdown_it import MarkdownIt
from rich.text import Text

from lurus.terminal import paint
from lurus.terminal.code import CodeBlock

if TYPE_CHECKING:
    from collections.abc import Iterator

    from markdown_it.token import Token

MAX_LINE_CHARS = 4000  # a longer line is broken, which bounds what a frame renders again
MAX_TABLE_ROWS = 200  # a longer table is printed in parts

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_MARGIN = re.compile(r"((?: {0,3}> ?){0,8})( *)(?:([-*+]|\d{1,9}[.)]) +)?")
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_DIVIDER = re.compile(r":?-+:?")
_STYLES = {"em": "italic", "strong": "bold", "s": "strike", "a": "underline"}


class MarkdownStream:
    def __init__(self, scrollback: paint.Scrollback) -> None:
        self._scrollback = scrollback
        self._unread: list[str] = []
        self._unfinished = ""
        self._code: CodeBlock | None = None
        self._table: list[str] = []

    def feed(self, fragment: str) -> None:
        self._unread.append(fragment)

    def advance(self) -> None:
        """Move what has become final to the scrollback."""
        text, start = self._unfinished + "".join(self._unread), 0
        self._unread.clear()
        while True:
            limit = start + MAX_LINE_CHARS
            if (end := text.find("\n", start, limit)) >= 0:
                following = end + 1
            elif len(text) >= limit:
                end = following = text.rfind(" ", start, limit) + 1 or limit
            else:
                break
            self._take(text[start:end].removesuffix("\r").expandtabs(4))
            start = following
        self._unfinished = text[start:]
        if self._code:
            self._scrollback.add(self._code.take())

    def finish(self) -> None:
        self.advance()
        if self._unfinished:
            self.feed("\n")
            self.advance()
        self._end_table()

    def tail(self, rows: int) -> list[Text]:
        """Draw the last rows of the text that is not final yet."""
        line = self._unfinished.removesuffix("\r").expandtabs(4)
        shown = [paint.cropped(paint.label(row, "dim")) for row in self._table[-rows:]]
        if line.strip(" `") and not _FENCE.match(line):
            shown += paint.wrapped(paint.prose(line)) if self._code else _block(line)
        return shown[-rows:]

    def _take(self, line: str) -> None:
        if self._code:
            if self._code.ends_at(line):
                self._scrollback.add(self._code.take())
                self._code = None
            else:
                self._code.add(line)
            return
        if line.lstrip().startswith("|"):
            if len(self._table) >= MAX_TABLE_ROWS:
                head = self._table[:2] if _is_table(self._table) else []
                self._end_table()
                self._table = head
            self._table.append(line)
            return
        self._end_table()
        if fence := _FENCE.match(line):
            self._code = CodeBlock(len(fence[1]), fence[2], fence[3])
        elif line.strip():
            self._scrollback.add(_block(line))
        else:
            self._scrollback.gap()

    def _end_table(self) -> None:
        lines, self._table = self._table, []
        if _is_table(lines):
            self._scrollback.add(_table(lines))
        else:
            self._scrollback.add(row for line in lines for row in _block(line))


def print_markdown(scrollback: paint.Scrollback, text: str) -> None:
    stream = MarkdownStream(scrollback)
    stream.feed(text)
    stream.finish()


def _block(line: str) -> list[Text]:
    if heading := _HEADING.match(line):
        text = _inline(heading[2])
        text.stylize("bold underline" if len(heading[1]) == 1 else "bold")
        return paint.wrapped(text)
    if _RULE.fullmatch(line):
        return [paint.label("─" * min(paint.width(), 40), "dim")]
    margin = _MARGIN.match(line)
    assert margin  # it matches the empty string
    quotes, indent, marker = margin.groups("")
    rest = paint.label("│ " * quotes.count(">") + indent[: paint.width() // 2], "dim")
    bullet = "" if not marker else "• " if marker in "-*+" else f"{marker} "
    text = _inline(line[margin.end() :])
    return paint.wrapped(text, rest + paint.label(bullet, "cyan"), rest + " " * len(bullet))


@functools.cache
def _parser() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable("strikethrough")


def _inline(source: str) -> Text:
    # Made safe only after parsing, because `&#x202e;` becomes what it names.
    tokens = _parser().parseInline(source)[0].children or []
    return Text.assemble(*_spans(tokens))


def _spans(tokens: list[Token]) -> Iterator[Text]:
    styles: list[str] = []
    address = said = ""
    for token in tokens:
        if token.markup == "__":  # here that is `__init__` far more often than emphasis
            yield paint.label("__", " ".join(styles))
        elif token.nesting > 0:
            styles.append(_STYLES.get(token.tag, ""))
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            styles.pop()
            if token.tag == "a" and address != said:
                yield paint.label(f" ({address})", "dim")
        elif token.type == "image":
            yield paint.label(f"{token.content} ({token.attrs['src']})")
        else:
            said = token.content or " "[: token.type.endswith("break")]
            yield paint.label(said, " ".join([*styles, "cyan" * (token.type == "code_inline")]))


def _cells(line: str) -> list[str]:
    cells = _CELL_EDGE.split(line.strip())[1:]
    return [cell.strip().replace("\\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _is_table(lines: list[str]) -> bool:
    dividers = _cells(lines[1]) if len(lines) > 1 else []
    return bool(dividers) and all(map(_DIVIDER.fullmatch, dividers))


def _table(lines: list[str]) -> list[Text]:
    from rich import box
    from rich.table import Table

    head, dividers, *body = map(_cells, lines)
    columns = max(map(len, (head, dividers, *body)))
    if columns * 10 > paint.width():  # the cells would be a few letters wide
        return [row for line in lines for row in _block(line)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for number in range(columns):
        title, divider = (row[number] if number < len(row) else "" for row in (head, dividers))
        right = divider.endswith(":") and not divider.startswith(":")
        table.add_column(_inline(title), justify="right" if right else "left", overflow="fold")
    for row in body:
        table.add_row(*map(_inline, row))
    return paint.rendered(table)
