"""Splits a diff that git printed into its files."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

_ESCAPES = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))


class Section(NamedTuple):
    """One file's part of a diff."""

    names: list[str]  # the file's name, or its old and new names
    header: bytes
    hunks: bytes


def split_diff(data: bytes) -> list[Section]:
    sections = []
    for part in filter(None, re.split(rb"(?m)^(?=diff --git )", data)):
        end = part.find(b"\n@@ ") + 1 or len(part)
        sections.append(Section(_names(part[:end]), part[:end], part[end:]))
    return sections


def _names(header: bytes) -> list[str]:
    if moved := re.findall(rb"(?m)^(?:rename|copy) (?:from|to) (.*)$", header):
        return [_unquoted(name) for name in moved]
    # Names may hold spaces, but without a rename the line's two halves are equally long.
    both = header.partition(b"\n")[0].removeprefix(b"diff --git ")
    return [_unquoted(both[: len(both) // 2]).removeprefix("a/")]


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):  # git's quoting is C's, with bytes in octal
        name = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, name[1:-1])
    return os.fsdecode(name)


def _unescaped(found: re.Match[bytes]) -> bytes:
    code = found[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code[0], code[0])])
