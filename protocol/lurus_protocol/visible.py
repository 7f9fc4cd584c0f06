"""Reduces Markdown to what a forge shows of it, so that no text reaches the model unseen."""

from __future__ import annotations

import html
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock

MAX_TEXT_CHARS = 20_000
MAX_SOURCE_CHARS = 500_000
# As a browser finds them. Python's parser shows one that is never closed, and rejects some others.
_COMMENT = re.compile(r"(?s)<!--.*?(?:-->|$)|<[!?][^>]*>?")
_FOOTNOTE = re.compile(r"\[\^[^\]\s]+\]:[ \t]*")
# What a forge's filter removes with all that it holds, or a browser does not draw.
_UNSHOWN = (
    "script", "style", "template", "video", "audio", "noscript", "iframe", "object", "svg", "math",
    "noembed", "noframes", "xmp", "plaintext", "rp",
)  # fmt: skip
# A block in these languages is shown as a picture, which leaves out its comments.
_DRAWN = {f"language-{name}" for name in ("mermaid", "math", "geojson", "topojson", "stl")}
_BLOCKS = ("p", "div", "table", "details", "summary", "hr", "dt", "dd")
# What stands before and after an element's text.
_MARKS = {
    **dict.fromkeys(_BLOCKS, ("\n\n", "\n\n")),
    **{f"h{level}": (f"\n\n{'#' * level} ", "\n\n") for level in range(1, 7)},
    "blockquote": ("\n\n[quotation]\n", "\n[end of quotation]\n\n"),
    "pre": ("\n\n```\n", "```\n\n"),
    "code": ("`", "`"),
    "ul": ("\n", "\n"),
    "ol": ("\n", "\n"),
    "tr": ("\n", "|"),
    "td": ("| ", " "),
    "th": ("| ", " "),
    "s": ("~~", "~~"),
    "br": ("\n", ""),
    "img": ("[image]", ""),
}
_QUOTING = ("code", "pre", "blockquote")


def _skip_footnote(state: StateBlock, line: int, end: int, is_probe: bool) -> bool:
    """Drop a footnote's text, which a forge shows only if something refers to it."""
    start = state.bMarks[line] + state.tShift[line]
    label = _FOOTNOTE.match(state.src, start, state.eMarks[line])
    if not label or state.is_code_block(line):
        return False
    if not is_probe:  # it ends as a list's item would, whose lines are indented by four
        count, saved = len(state.tokens), (state.blkIndent, state.sCount[line], state.tShift[line])
        state.blkIndent = state.sCount[line] = state.blkIndent + 4
        state.tShift[line] += len(label[0])
        state.level += 1  # the parser limits the nesting by this
        state.md.block.tokenize(state, line, end)
        state.level -= 1
        state.blkIndent, state.sCount[line], state.tShift[line] = saved
        del state.tokens[count:]
    return True


_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_MARKDOWN.block.ruler.before(
    "table", "footnote", _skip_footnote, {"alt": ["paragraph", "reference", "blockquote"]}
)


def visible_text(markdown: str | None) -> str:
    """Return the text without HTML comments, attributes, images' words or invisible characters."""
    text = _without_invisible(_Page(markdown).shown).strip()
    return text if len(text) <= MAX_TEXT_CHARS else f"{text[:MAX_TEXT_CHARS]}\n[The rest is cut.]"


def visible_title(title: str) -> str:
    """Return a title without invisible characters. A forge reads no markup in it."""
    return visible_text(f"<p>{html.escape(title)}</p>")


def mentions(markdown: str | None, name: str) -> bool:
    """Tell whether the writer's own words hold `name`. Code and quotations do not count."""
    words = " ".join(_Page(markdown).own_words)
    return bool(re.search(rf"(?i)(?<![\w/@-]){re.escape(name)}(?![\w/-])", words))


class _Page(HTMLParser):
    """The text of rendered Markdown, gathered in one pass. A tree's time grows with its depth.

    No attribute is kept, not even a link's address, which can hold words that nobody reads.
    """

    def __init__(self, markdown: str | None) -> None:
        super().__init__()
        self.shown: list[str] = []
        self.own_words: list[str] = []
        self._open = Counter[str]()
        self._lists: list[Iterator[str]] = []  # the bullets of each open one
        self._hidden_by: tuple[str, int] | None = None  # a tag, and how many such were open then
        if len(markdown := markdown or "") > MAX_SOURCE_CHARS:
            markdown = "[This text is too long.]"  # a cut could uncover what its end hides
        # Without `close`, a tag that never ends stays hidden, as it does in a browser.
        self.feed(_COMMENT.sub(" ", _MARKDOWN.render(markdown)) + "\n")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        is_drawn = any(name == "class" and (value or "").lower() in _DRAWN for name, value in attrs)
        self._mark(tag, 0)
        if tag in ("ul", "ol"):
            start = dict(attrs).get("start") or ""
            first = int(start) if re.fullmatch(r"[0-9]{1,9}", start) else 1
            numbers = (f"{number}." for number in itertools.count(first))
            self._lists.append(numbers if tag == "ol" else itertools.repeat("-"))
        elif tag == "li" and self._lists:
            self._separate(f"\n{'  ' * min(len(self._lists) - 1, 8)}{next(self._lists[-1])} ")
        elif is_drawn:
            self._show("[image]\n")
        if not self._hidden_by and (is_drawn or tag in _UNSHOWN):
            self._hidden_by = tag, self._open[tag]
        self._open[tag] += 1

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)  # in HTML, the slash of `<video/>` closes nothing

    def handle_endtag(self, tag: str) -> None:
        if self._open[tag]:
            self._open[tag] -= 1
            if self._hidden_by == (tag, self._open[tag]):
                self._hidden_by = None
            self._mark(tag, 1)
            if tag in ("ul", "ol"):
                self._lists.pop()

    def handle_data(self, data: str) -> None:
        if data.strip("\n") or self._open["pre"]:
            self._show(data)
        elif self.shown and not self.shown[-1].endswith(("\n", " ")):
            self._show("\n")
        if not (self._hidden_by or any(self._open[tag] for tag in _QUOTING)):
            self.own_words.append(data)

    def _mark(self, tag: str, side: int) -> None:
        is_in_item = tag == "p" and side == 0 and self._open["li"]
        if tag in _MARKS and not (self._open["pre"] or is_in_item):
            self._separate(_MARKS[tag][side])

    def _separate(self, mark: str) -> None:
        """Show a mark, without the line breaks that are there already."""
        before = "".join(self.shown[-2:])[-2:]
        breaks = len(before) - len(before.rstrip("\n"))
        self._show(re.sub(rf"^\n{{0,{breaks}}}", "", mark))

    def _show(self, text: str) -> None:
        if text and not self._hidden_by:
            self.shown.append(text)


def _without_invisible(pieces: list[str]) -> str:
    return "".join(each for piece in pieces for each in piece if not _is_invisible(each))


def _is_invisible(character: str) -> bool:
    is_selector = "\U000e0100" <= character <= "\U000e01ef" or "\ufe00" <= character <= "\ufe0d"
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Co")
    return is_selector or (is_control and character not in "\n\t")
