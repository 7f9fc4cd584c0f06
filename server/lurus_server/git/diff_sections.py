"""Splits a diff that git printed into its files, and counts their lines."""

from __future__ import annotations

import codecs
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class FileSection(NamedTuple):
    """One file's part of a diff."""

    names: list[str]  # the file's name, or its old and new names
    header: bytes
    hunks: bytes

    @property
    def whole(self) -> bytes:
        return self.header + self.hunks

    @property
    def is_deletion(self) -> bool:
        return b"\ndeleted file mode " in self.header

    @property
    def added_text(self) -> str:
        return b"\n".join(re.findall(rb"(?m)^\+(.*)", self.hunks)).decode(errors="replace")


def split_diff(data: bytes) -> list[FileSection]:
    sections = []
    for part in filter(None, re.split(rb"(?m)^(?=diff --git )", data)):
        end = part.find(b"\n@@ ") + 1 or len(part)
        sections.append(FileSection(_names(part[:end]), part[:end], part[end:]))
    return sections


def count_lines(patch: Iterable[bytes]) -> dict[str, Counter[str]]:
    """Return each file's `added`, `removed` and `binaryLines`, from a patch with no renames."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    file, part = Counter[str](), "header"
    for line in patch:
        if line.startswith(b"diff --git "):
            file, part = counts[_names(line)[0]], "header"
        elif line.startswith(b"@@ "):
            part = "hunk"
            file.update(added=0, removed=0)
        elif line == b"GIT binary patch\n":
            part = "binary"
        elif part == "hunk" and line.startswith((b"+", b"-")):
            file["added" if line.startswith(b"+") else "removed"] += 1
        elif part == "binary" and line != b"\n":
            file["binaryLines"] += 1
    return counts


def is_text(chunks: Iterable[bytes]) -> bool:
    """Tell whether a patch can stand in JSON as it is."""
    try:
        return not any("\0" in text for text in codecs.iterdecode(chunks, "utf-8"))
    except UnicodeDecodeError:
        return False


def _names(header: bytes) -> list[str]:
    if moved := re.findall(rb"(?m)^(?:rename|copy) (?:from|to) (.*)$", header):
        return [_unquoted(name) for name in moved]
    # Names may hold spaces, but without a rename the line's two halves are equally long.
    both = header.partition(b"\n")[0].removeprefix(b"diff --git ")
    return [_unquoted(both[: len(both) // 2]).removeprefix("a/")]


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):  # git's quoting is C's, with bytes in octal
        name = re.sub(rb"\\([0-3][0-7]{2}|[abtnvfr\"\\])", _unescaped, name[1:-1])
    return os.fsdecode(name)


def _unescaped(found: re.Match[bytes]) -> bytes:
    return found[0].decode("unicode_escape").encode("latin-1")
