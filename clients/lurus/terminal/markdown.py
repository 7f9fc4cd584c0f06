"""Renders Markdown as it streams. A line is final once it has ended, so it is rendered once.

Only a table waits, for the widths of its columns. HTML stays text, and a link shows its address.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from lurus.terminal import paint

MAX_LINE_CHARS = 4000  # a longer line is broken, which bounds what a frame renders again
MAX_TABLE_ROWS = 200  # a longer table is printed in parts

_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *([\w+#-]*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_MARGIN = re.compile(r"((?: {0,3}> ?){0,8})( *)(?:([-*+]|\d{1,9}[.)]) +)?")
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_DIVIDER = re.compile(r":?-+:?")
_BULLETS = dict.fromkeys("-*+", "•")
_STYLES = {"em": "italic", "strong": "bold", "s": "strike", "a": "underline"}
# A line's colours depend on those before it, such as an open string. They are lexed again with it,
# so they are let go at the first top-level line after this much, and at four times it anywhere.
_CONTEXT_CHARS = 2000


class CodeBlock:
    """A fenced block, coloured. Its lines get no margin or wrapping, so that they copy exactly."""

    def __init__(self, scrollback: paint.Scrollback, opening: re.Match[str]) -> None:
        indent, self._fence, language = opening.groups()
        self._scrollback = scrollback
        self._indent = len(indent)
        lexer = Syntax("", language).lexer
        # This theme has no bright colours, so it can be read on a dark background as well.
        self._syntax = Syntax("", lexer, theme="ansi_light") if lexer else None
        self._context: list[str] = []
        self._chars = 0
        self._unprinted = 0

    def ends_at(self, line: str) -> bool:
        mark = line.strip()
        near = len(line) - len(line.lstrip()) < self._indent + 4
        return near and mark.startswith(self._fence) and not mark.strip(self._fence[0])

    def add(self, line: str) -> None:
        top_level = self._context[-1:] == [""] and line[self._indent :][:1].strip()
        if self._chars > _CONTEXT_CHARS * (1 if top_level else 4):
            self.flush()
            self._context, self._chars = [], 0
        self._context.append(paint.prose(line).plain)
        self._chars += len(line) + 1
        self._unprinted += 1

    def flush(self) -> None:
        """Colour the lines that were added since the last call, and print them."""
        if not self._unprinted:
            return
        first = len(self._context) - self._unprinted
        lines = [Text(line) for line in self._context[first:]]
        if self._syntax:
            coloured = self._syntax.highlight("\n".join(self._context) + "\n")
            rows = list(coloured.split("\n", allow_blank=True))[first:]
            for line, row in zip(lines, rows, strict=False):
                line.spans = row.spans if row.plain == line.plain else []
        self._scrollback.add(lines)
        self._unprinted = 0


class MarkdownStream:
    """One text in Markdown, whose finished lines go to the scrollback.

    Each line is taken in one of three states: inside a fence (`_code`), until the fence closes; in
    a table (`_table`), until a line has no `|` in front; or else as a block of its own.
    """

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
            self._code.flush()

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
                self._code.flush()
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
            self._code = CodeBlock(self._scrollback, fence)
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
    bullet = f"{_BULLETS.get(marker, marker)} " if marker else ""
    text = _inline(line[margin.end() :])
    return paint.wrapped(text, rest + paint.label(bullet, "cyan"), rest + " " * len(bullet))


def _inline(source: str) -> Text:
    # Made safe only after parsing, because `&#x202e;` becomes what it names.
    tokens = _PARSER.parseInline(source)[0].children or []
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
            said = " " if token.type.endswith("break") else token.content
            colour = "cyan" if token.type == "code_inline" else ""
            yield paint.label(said, " ".join([*styles, colour]))


def _cells(line: str) -> list[str]:
    cells = _CELL_EDGE.split(line.strip())[1:]
    return [cell.strip().replace("\\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _is_table(lines: list[str]) -> bool:
    dividers = _cells(lines[1]) if len(lines) > 1 else []
    return bool(dividers) and all(map(_DIVIDER.fullmatch, dividers))


def _table(lines: list[str]) -> list[Text]:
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
