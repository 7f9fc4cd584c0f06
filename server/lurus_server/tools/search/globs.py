"""Glob patterns: where one leads, and which paths it selects there.

ripgrep's own `--glob` overrules .gitignore (`**/*` would list all of node_modules), so ripgrep
only narrows by file name, and folders are compared here.
"""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from functools import cache

from lurus_server.core.errors import ToolError
from lurus_server.core.globs import expand_braces, matched_depths

MAX_ALTERNATIVES = 256
MAX_OFFSET = 2000  # of the rows that a search may skip


def split_pattern(path: str, pattern: str) -> tuple[str, str]:
    """Return the folder to search, and the rest of the pattern, which cannot lead out of it."""
    if pattern.startswith("!"):
        return path, pattern
    if "/" not in pattern:
        return path, f"**/{pattern}"
    parts = pattern.split("/")
    fixed = next((n for n, part in enumerate(parts) if re.search(r"[*?[{]", part)), len(parts) - 1)
    folder, rest = "/".join(parts[:fixed]), "/".join(parts[fixed:])
    if fixed and not folder:
        folder = "/"
    if parts[0] != "~":
        folder = os.path.join(path, folder)
    return folder, rest or "**"


class Selector:
    """A filter for the paths that match a glob. `pattern` is the rest from `split_pattern`."""

    def __init__(self, pattern: str, *, by_type: bool = True) -> None:
        self._negated = pattern.startswith("!")
        pattern = pattern.removeprefix("!")
        if self._negated:
            name = pattern.rstrip("/")
            pattern = (name if "/" in name else f"**/{name}") + "{,/**}"  # and all that it holds
        if (alternatives := expand_braces(pattern, MAX_ALTERNATIVES)) is None:
            raise ToolError(f"The glob has over {MAX_ALTERNATIVES} alternatives. Simplify it.")
        self._alternatives = [_segments(each) for each in alternatives]
        self._names_in = cache(self._wanted_in)

        names = {each[-1] for each in self._alternatives}
        special = any(re.search(r"[][{}:\\]|\*\*", name) for name in names)
        plain = not (self._negated or special) and (by_type or names == {"*"})
        self.flags: list[str] = []  # for ripgrep
        if plain and "*" not in names:
            self.flags += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
        if not self._negated and not any("**" in each for each in self._alternatives):
            self.flags.append(f"--max-depth={max(map(len, self._alternatives))}")
        # What is left to check, once ripgrep has applied the flags.
        folders = {tuple(each[:-1]) for each in self._alternatives}
        every_pair = len({*map(tuple, self._alternatives)}) == len(folders) * len(names)
        self._check_names = not (plain and every_pair)
        self._check_folders = folders != {("**",)}

    def select(self, paths: list[bytes]) -> list[bytes]:
        """Return the paths that match. `paths` are as ripgrep prints them, starting with `./`."""
        if self._check_names:
            return [path for path in paths if self._selects(path) != self._negated]
        if self._check_folders:
            return [path for path in paths if self._names_in(path.rpartition(b"/")[0])]
        return paths

    def _selects(self, path: bytes) -> bool:
        folder, _, name = path.rpartition(b"/")
        return any(_fits(os.fsdecode(name), wanted) for wanted in self._names_in(folder))

    def _wanted_in(self, folder: bytes) -> list[str]:
        parts = os.fsdecode(folder).split("/")[1:]
        return [
            each[-1]
            for each in self._alternatives
            if len(parts) in matched_depths(each[:-1], parts, _fits)
        ]


def _segments(pattern: str) -> list[str]:
    parts = [part for part in pattern.replace("[^", "[!").split("/") if part not in ("", ".")]
    if ".." in parts or pattern.startswith("/"):
        raise ToolError("A glob may have `..` or a leading `/` only before any wildcard or brace.")
    return [*(parts or ["**"]), "*"] if parts[-1:] in ([], ["**"]) else parts


def _fits(name: str, wanted: str) -> bool:
    # Web frameworks name files like `[id]`, and models do not escape that.
    return fnmatchcase(name, wanted) or fnmatchcase(name, wanted.replace("[", "[[]"))
