"""Puts text into Markdown so that it stays text."""

import re


def fenced(code: str, label: str = "") -> str:
    """Return a code block that nothing in `code` can close."""
    fence = "`" * max(3, max(map(len, re.findall("`+", code)), default=0) + 1)
    return f"{fence}{label}\n{code}\n{fence}"
