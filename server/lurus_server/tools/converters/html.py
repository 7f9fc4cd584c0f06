"""Turns a web page into Markdown."""

import contextlib
import re
import sys
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, ProcessingInstruction, Tag
from markdownify import MarkdownConverter

_UNREAD = ("script", "style", "noscript", "template", "svg", "nav", "iframe", "head")
_CELLS = ("td", "th", "p")
# The open elements that each start tag ends, since HTML lets their end tags be left out.
_ENDS = {
    "li": ("li", "p"), "dt": ("dt", "dd", "p"), "dd": ("dt", "dd", "p"), "option": ("option",),
    "td": _CELLS, "th": _CELLS, "tr": ("tr", *_CELLS), "tbody": ("thead", "tr", *_CELLS),
    **dict.fromkeys(("p", "pre", "div", "table", "ul", "ol", "h1", "h2", "h3", "h4"), ("p",)),
}  # fmt: skip


class _Page(BeautifulSoup):
    """Ends elements as a browser does. Python's parser would nest each list item in the last."""

    def handle_starttag(self, name: str, *arguments: Any, **options: Any) -> Tag | None:
        self.endData()
        while self.currentTag and self.currentTag.name in _ENDS.get(name, ()):
            self.popTag()
        return super().handle_starttag(name, *arguments, **options)


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the page's main part as `text`, with links that lead on from `url`."""
    sys.setrecursionlimit(10_000)  # old pages leave hundreds of <font> tags open
    page = _Page(data, "html.parser", from_encoding=options["charset"])
    title = page.title.get_text(" ", strip=True) if page.title else ""
    base = page.find("base", href=True)
    url = urljoin(options["url"], str(base["href"])) if base else options["url"]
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
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    text = converter.convert_soup(root).strip()
    return {"title": title, "text": re.sub(r"\n{3,}", "\n\n", text)}


def _resolve(tag: Tag, key: str, url: str) -> None:
    """Make a link absolute. Drop what cannot be fetched, and links within the page."""
    target = str(tag.attrs.pop(key, "")).strip()
    tag.attrs.pop("title", None)
    if target and not target.startswith(("#", "data:", "javascript:")):
        with contextlib.suppress(ValueError):
            tag[key] = urljoin(url, target)
