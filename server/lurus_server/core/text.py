"""Shortening text for the model and for messages."""

import re

MAX_OUTPUT_CHARS = 30_000


def clip(text: str, limit: int = MAX_OUTPUT_CHARS, where: str = "") -> str:
    """Keep head and tail. `where` is a sentence that says how to get the rest."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return join_ends(text[:half], len(text) - 2 * half, text[-half:], where)


def join_ends(head: str, omitted: int, tail: str, where: str = "") -> str:
    """Join the ends of a text, with a note on how many characters were between them."""
    return f"{head}\n[{omitted:,} characters left out. {where}".rstrip() + f"]\n{tail}"


def one_line(text: str, limit: int = 200) -> str:
    """Return the start of `text` on one line, for a title or a summary."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit and len(text) <= limit * 8 else f"{line[: limit - 1]}…"


def unquoted(name: str) -> str:
    """Return the file name that `printable` put in quotes, or any other as it is."""
    if not name.startswith('"') or not re.fullmatch(r'"[^"]*\\[0-3][0-7]{2}[^"]*"', name):
        return name
    data = name[1:-1].encode(errors="replace")
    data = re.sub(rb"\\(?!000)([0-3][0-7]{2})", lambda found: bytes([int(found[1], 8)]), data)
    return data.decode(errors="surrogateescape")


def printable(name: str) -> str:
    """Return a file name, in git's quotes if it holds control or undecodable bytes."""
    if name.isprintable() or not re.search(r"[\x00-\x1f\x7f\udc80-\udcff]", name):
        return name
    escaped = re.sub(
        r'[\x00-\x1f\x7f"\\\udc80-\udcff]', lambda found: f"\\{ord(found[0]) & 0xFF:03o}", name
    )
    return f'"{escaped}"'
