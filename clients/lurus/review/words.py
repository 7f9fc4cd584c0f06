"""Keeps the model's words, which a stranger's diff can steer, from acting where they are shown."""

from __future__ import annotations

import re
from collections.abc import Iterable

from lurus.shared.console import safe_text
from lurus_protocol.display import fenced

_BREAK = "\u200b"  # invisible, and ends a name
_CODE_SPAN = re.compile(r"((?<!`)`[^`\n]+`(?!`))")
_FENCE = re.compile(r"(?m)^ {0,3}```[^`\n]*$")
# GitHub and GitLab find these in the rendered text, where a backslash no longer stands.
_REFERENCE = re.compile(r"(?i)@(?=\w)|[#!](?=\d)|\bGH-(?=\d)")
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|$#]|:(?=//)|(?<=[wW]{3})\.|^[-+=/:]|(?<=\d)[.)](?= |$)")


def for_log(text: str) -> str:
    """Return text that is no command to a terminal, or to the GitHub runner that reads a log."""
    text = safe_text(text).replace("##[", f"##{_BREAK}[")
    return re.sub(r"(?m)^([^\S\n]*:):", rf"\1{_BREAK}:", text)


def log_line(text: str) -> str:
    return for_log(" ".join(text.split()))


def plain(text: str) -> str:
    """Return text that mentions nobody, for a field that is not Markdown."""
    pieces = _CODE_SPAN.split(safe_text(text))
    pieces[::2] = map(_without_references, pieces[::2])
    return "".join(pieces)


def markdown(text: str) -> str:
    """Return Markdown that shows `text` as it is, but for its code spans and blocks."""
    blocks = _FENCE.split(safe_text(text))
    blocks[::2] = ("\n".join(map(markdown_line, each.split("\n"))) for each in blocks[::2])
    blocks[1::2] = (fenced(each.strip("\n")) for each in blocks[1::2])
    return "\n\n".join(filter(None, (each.strip("\n") for each in blocks)))


def markdown_line(text: str) -> str:
    pieces = _CODE_SPAN.split(safe_text(" ".join(text.split())))
    pieces[::2] = (_MARKUP.sub(r"\\\g<0>", _without_references(each)) for each in pieces[::2])
    return "".join(pieces)


def fitting(blocks: Iterable[str], room: int, note: str) -> str:
    """Join the blocks that fit, and `note` if some do not. A cut could turn text into markup."""
    kept = []
    for block in filter(None, blocks):
        if (room := room - len(block) - 2) < 0:
            kept.append(note)
            break
        kept.append(block)
    return "\n\n".join(kept)


def _without_references(text: str) -> str:
    return _REFERENCE.sub(rf"\g<0>{_BREAK}", text)
