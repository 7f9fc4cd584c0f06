"""Turns a web page into Markdown."""

import contextlib
import re
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_UNREAD = ("script", "style", "noscript", "template", "svg", "nav", "iframe", "head")


def convert(data: bytes, options: dict[str, Any]) -> dict[str, Any]:
    """Return the page's main part as `text`, with links that lead on from `url`."""
    page = BeautifulSoup(data, "html.parser", from_encoding=options["charset"])
    title = page.title.get_text(" ", strip=True) if page.title else ""
    base = page.find("base", href=True)
    url = urljoin(options["url"], str(base["href"])) if base else options["url"]
    for tag in page.find_all(_UNREAD):
        if tag.name != "head" or not tag.body:  # `</head>` may be left out
            tag.extract()
    main = page.find_all("main") or page.find_all(role="main")
    root = main[0] if len(main) == 1 and main[0].get_text(strip=True) else page
    for tag in root.find_all(("a", "img")):
        _resolve(tag, "href" if tag.name == "a" else "src", url)
        if tag.name == "img" and not tag.get("src"):
            tag.replace_with(str(tag.get("alt", "")))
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
