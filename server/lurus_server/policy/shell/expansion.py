"""Turning words into arguments: braces, `~`, splitting and globs."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from lurus_server.core.globs import expand_braces
from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.policy.places import Places
from lurus_server.policy.shell.syntax import Unclear

# These stand in a value for text that only running the command would reveal.
UNKNOWN = "\ufffc"
FETCHED = "\ufffb"  # unknown, and downloaded or decoded

MAX_ALTERNATIVES = 1024
MAX_GLOB_ENTRIES = 10_000
_SAMPLE = 16  # of a glob's matches in one kind of place, which would all be judged alike

# Quoted characters travel as lone surrogates, which no command holds, so that nothing expands them.
_QUOTE = {ord(character): 0xD800 + ord(character) for character in "*?[{},~ \t\n"}
_EMPTY = "\ud800"
_UNQUOTE = {ord(_EMPTY): None} | {hidden: plain for plain, hidden in _QUOTE.items()}
_LITERAL = {**_UNQUOTE, **{_QUOTE[ord(character)]: f"[{character}]" for character in "*?["}}


class GlobMatch(str):
    """An argument that a glob produced."""

    pattern: str
    first: bool
    incidental: bool  # the glob did not aim at secret files


def as_written(word: str) -> str:
    return word.pattern if isinstance(word, GlobMatch) else word


def is_known(text: str) -> bool:
    return UNKNOWN not in text and FETCHED not in text


def quote(text: str) -> str:
    return text.translate(_QUOTE) or _EMPTY


def unquote(text: str) -> str:
    return text.translate(_UNQUOTE)


class Expander:
    """The expansion of one script's words, whose globs share a limit on the entries read."""

    def __init__(self, places: Places, watched: Callable[[str], bool]) -> None:
        self._places = places
        self._watched = watched
        self._entries_left = MAX_GLOB_ENTRIES

    def arguments(self, text: str, cwd: str) -> Iterator[str]:
        """Yield the arguments that a word expands to.

        `text` is a word whose variables are replaced and whose quoted parts are `quote`d.
        """
        for field in re.split(r"[ \t\n]", text):
            for alternative in _braces(field):
                pattern = self.tilde(alternative, cwd)
                if _has_wildcard(pattern) and (matches := self._glob(pattern, cwd)):
                    yield from matches
                elif pattern:
                    yield unquote(pattern)

    def tilde(self, text: str, cwd: str) -> str:
        name, equals, value = text.partition("=")
        if name.isidentifier() and value.startswith("~"):
            return name + equals + self.tilde(value, cwd)
        user, slash, rest = text.partition("/")
        if user in ("~", "~+"):
            return quote(self._places.home if user == "~" else cwd) + slash + rest
        return os.path.expanduser(user) + slash + rest if user.isascii() else text

    def _glob(self, pattern: str, cwd: str) -> list[GlobMatch]:
        if len(pattern) > MAX_PATH_CHARS:
            raise Unclear(f"has a glob longer than {MAX_PATH_CHARS:,} characters")
        found = [("", cwd)]  # each as it will be written, and with links resolved
        for segment in pattern.split("/"):
            found = [
                (f"{written}{name}/", path)
                for written, folder in found
                for name, path in self._entries(folder, segment, top=not written)
            ]
        aimed = is_secret_name(unquote(segment).replace("*", "")) or all(
            is_secret_name(os.path.basename(written[:-1])) for written, _ in found
        )
        matches: list[GlobMatch] = []
        counts = Counter[str]()
        for written, path in sorted(found):
            place: str = self._places.classify_path(path)
            if UNKNOWN in path:  # past the limit, every folder yields one
                place += UNKNOWN
            counts[place] += 1
            names = map(os.path.basename, (written[:-1], path))
            notable = any(map(is_secret_name, names)) or self._watched(path)
            if notable or counts[place] <= _SAMPLE:
                match = GlobMatch(written[:-1])
                match.pattern, match.first = unquote(pattern), not matches
                match.incidental = not aimed
                matches.append(match)
        return matches

    def _entries(self, folder: str, segment: str, *, top: bool) -> Iterator[tuple[str, str]]:
        """Yield the names in `folder` that match, each with where it leads."""
        if self._entries_left <= 0:
            yield UNKNOWN, f"{folder}/{UNKNOWN}"
        elif _has_wildcard(segment):
            yield from self._matching(folder, segment)
        else:
            self._entries_left -= 1
            path = os.path.join(folder, unquote(segment)) if segment or not top else "/"
            if os.path.lexists(path):
                yield unquote(segment), _resolved(path, os.path.islink(path) or top)

    def _matching(self, folder: str, segment: str) -> Iterator[tuple[str, str]]:
        pattern = re.sub(r"\[\[:\w+:\]\]", "?", segment.translate(_LITERAL)).replace("[^", "[!")
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, self._entries_left))
        except OSError:
            return
        self._entries_left -= len(entries)
        if not self._entries_left:
            yield UNKNOWN, f"{folder}/{UNKNOWN}"
        for entry in entries:
            visible = segment.startswith(".") or not entry.name.startswith(".")
            if visible and fnmatchcase(entry.name, pattern):
                yield entry.name, _resolved(entry.path, entry.is_symlink())


def _resolved(path: str, is_link: bool) -> str:
    return os.path.realpath(path) if is_link else os.path.normpath(path)


def _has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or ("[" in text and "]" in text)


def _braces(text: str) -> list[str]:
    if done := expand_braces(text, MAX_ALTERNATIVES if len(text) < 4096 else 1, shell=True):
        return done
    raise Unclear(f"has braces with more than {MAX_ALTERNATIVES:,} alternatives")
