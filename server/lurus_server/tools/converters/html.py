"""Turns a web page into Markdown."""

import contextlib
import re
import sys
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ProcessingInstruction, Tag
from markdownify import MarkdownConverter
from w3lib.encoding import html_to_unicode
from w3lib.html import get_meta_refresh

_UNREAD = ("script", "style", "noscript", "template", "svg", "nav", "iframe", "head")
_MAX_SPAN = 1000  # as in a browser
_REPEATED_CHARS = 100  # of a cell that spans rows
_CELLS = ("td", "th", "p")
# The open elements that each start tag ends, since HTML lets their end tags be left out.
_ENDS = {
    "li": ("li", "p"), "dt": ("dt", "dd", "p"), "dd": ("dt", "dd", "p"), "option": ("option",),
    "td": _CELLS, "th": _CELLS, "tr": ("tr", *_CELLS), "tbody": ("thead", "tr", *_CELLS),
    **dict.fromkeys(("p", "pre", "div", "table", "ul", "ol", "h1", "h2", "h3", "h4"), ("p",)),
}  # fmt: skip


class _Spanning(NamedTuple):
    """A cell that reaches into the next `rows`."""

    text: str
    columns: int
    rows: int


class _BrowserSoup(BeautifulSoup):
    """A page whose elements end as in a browser. Python's parser would nest list items."""

    def handle_starttag(self, name: str, *arguments: Any, **options: Any) -> Tag | None:
        self.endData()
        while self.currentTag and self.currentTag.name in _ENDS.get(name, ()):
            self.popTag()
        return super().handle_starttag(name, *arguments, **options)


class _Converter(MarkdownConverter):
    """markdownify's conversion, with the elements whose meaning it would lose."""

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        is_clear = not text.strip() or re.fullmatch(r"\[[^]]*\]", text)  # as a footnote's is
        return text if is_clear else f"<{el.name}>{text}</{el.name}>"

    convert_sub = convert_sup

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        # Only a bar that looks like a border: one within a secret must stay, for it to be masked.
        text = re.sub(r"(?<!\S)\|(?!\S)", r"\\|", text.strip().replace("\n", " "))
        return f" {text}{' |' * _span(el, 'colspan')}"

    convert_th = convert_td

    def convert_input(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        is_task = el.get("type") == "checkbox" and "li" in parent_tags
        return "" if not is_task else "[x]" if el.has_attr("checked") else "[ ]"


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the page's `title` and `text`, and the seconds and address of its `refresh`."""
    url = options["url"]
    source = html_to_unicode(options["type"], data, url=url)[1]
    title, text = to_markdown(source, url)
    return {"title": title, "text": text, "refresh": get_meta_refresh(source, url)}


def to_markdown(source: str, url: str) -> tuple[str, str]:
    """Return a page's title and its main part, with links that lead on from `url`."""
    sys.setrecursionlimit(10_000)  # old pages leave hundreds of <font> tags open
    page = _BrowserSoup(source, "html.parser")
    title = page.title.get_text(" ", strip=True) if page.title else ""
    if base := page.find("base", href=True):
        url = urljoin(url, str(base["href"]))
    _spell_out_formulas(page)
    for tag in page.find_all(_UNREAD):
        if tag.name != "head" or not tag.body:  # `</head>` may be left out
            tag.extract()
    for node in [each for each in page.contents if isinstance(each, ProcessingInstruction)]:
        node.extract()
    main = page.find_all("main") or page.find_all(role="main")
    root = main[0] if len(main) == 1 and main[0].get_text(strip=True) else page
    for tag in root.find_all(("a", "img")):
        _resolve(tag, "href" if tag.name == "a" else "src", url)
        if tag.name == "img" and not tag.get("src"):
            tag.replace_with(str(tag.get("alt", "")))
        elif tag.name == "a" and tag.string in ("#", "¶"):  # a heading's permalink
            tag.extract()
    for tag in root.select("pre br"):
        tag.replace_with("\n")
    for table in root.find_all("table"):
        _straighten(table)
    converter = _Converter(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    text = converter.convert_soup(root).strip()
    return title, re.sub(r"\n{3,}", "\n\n", text)


def _spell_out_formulas(page: BeautifulSoup) -> None:
    """Replace each formula with its TeX, or with bare MathML if the page gives no TeX."""
    for script in page.find_all("script", type=re.compile("^math/tex")):
        script.replace_with(f"${script.get_text().strip()}$")
    for math in page.find_all("math"):
        # KaTeX and MediaWiki draw it once more, beside the element that holds this.
        drawn = math.parent.find_next_sibling() if math.parent else None
        if drawn and drawn.get("aria-hidden") == "true":
            drawn.extract()
        annotation = math.find("annotation", encoding="application/x-tex")
        if tex := annotation.get_text() if annotation else math.get("alttext"):
            math.replace_with(f"${str(tex).strip()}$")
        else:
            for tag in (math, *math.find_all()):
                tag.attrs.clear()
            math.replace_with(re.sub(" ?(<[^>]*>) ?", r"\1", " ".join(str(math).split())))


def _straighten(table: Tag) -> None:
    """Give each row all of its cells, or take apart a table that only lays out the page."""
    rows = [row for row in table.find_all("tr") if row.find_parent("table") is table]
    cells = [row.find_all(("td", "th"), recursive=False) for row in rows]
    has_headings = any(cell.name == "th" for row in cells for cell in row)
    if not has_headings and (table.get("role") == "presentation" or table.find(("table", "pre"))):
        for tag in (table, *rows, *(cell for row in cells for cell in row)):
            tag.name = "div"
        return
    for _, section in groupby(zip(rows, cells, strict=True), lambda pair: id(pair[0].parent)):
        above: dict[int, _Spanning] = {}
        for row, own in section:
            above = _fill_row(row, own, above)


def _fill_row(row: Tag, own: list[Tag], above: dict[int, _Spanning]) -> dict[int, _Spanning]:
    """Repeat in a row the cells that reach into it, by column. Return those that reach further."""
    below, column, waiting, last = {}, 0, own[::-1], max(above, default=-1)
    while waiting or column <= last:
        if waiting and column not in above:
            cell = waiting.pop()
            if (rows := _span(cell, "rowspan")) > 1:
                text = " ".join(cell.get_text().split())
                is_plain = len(text) <= _REPEATED_CHARS and not cell.find(("sup", "sub", "br"))
                text = text if is_plain else "(as above)"
                below[column] = _Spanning(text, _span(cell, "colspan"), rows - 1)
        else:
            spanning = above.get(column, _Spanning("", 1, 1))
            cell = Tag(name="td", attrs={"colspan": str(spanning.columns)})
            cell.string = spanning.text
            waiting[-1].insert_before(cell) if waiting else row.append(cell)
            if spanning.rows > 1:
                below[column] = spanning._replace(rows=spanning.rows - 1)
        column += _span(cell, "colspan")
    return below


def _span(cell: Tag, key: str) -> int:
    given = str(cell.get(key, "")).strip()
    span = min(int(given[:9]), _MAX_SPAN) if given.isdecimal() else 1
    return span or (_MAX_SPAN if key == "rowspan" else 1)  # no rows means all that follow


def _resolve(tag: Tag, key: str, url: str) -> None:
    """Make a link absolute. Drop what cannot be fetched, and links within the page."""
    target = str(tag.attrs.pop(key, "")).strip()
    tag.attrs.pop("title", None)
    if target and not target.startswith(("#", "data:", "javascript:")):
        with contextlib.suppress(ValueError):
            tag[key] = urljoin(url, target)
