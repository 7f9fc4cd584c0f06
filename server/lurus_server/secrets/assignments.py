"""Finds the secrets that only the name beside them gives away."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lurus_server.secrets.values import (
    SECRET_NOUN,
    Word,
    can_mask,
    is_placeholder,
    looks_random,
    names_secret,
    secret_values,
)

CONTEXT_CHARS = 200  # before a value, which a stream must keep
_LONGEST_VALUE = 600
# Both begin with a literal, which is what makes the search fast.
_LINE = rf"""(?m)=(?<=[A-Z0-9_]{{3}}=)(["']?)([^\s"'`(){{}}\[\]]{{6,{_LONGEST_VALUE}}}+)\1(?=[ \t\r]*$| +#)"""  # noqa: E501
_OPEN_LINE = r"""=(?<=[A-Z0-9_]{3}=)["']?(\S*+)[ \t\r]*\Z"""
_AFTER_NOUN = r"""\w{0,40}+["'\]]{0,2}+(?: ?[=:] ?| |>)["']?([\w.-]{0,40})"""
_AFTER_SCHEME = r"[^\s:/@]{0,60}+:([\w.-]{0,40})"
_IN_LOGIN = rf"""[^\s/?#"'`<>(){{}}\[\]\\]{{0,{_LONGEST_VALUE}}}"""
_LOGIN = rf"://({_IN_LOGIN})@(?!sha\d)"  # an image's digest follows its tag in the same way
_OPEN_LOGIN = rf"://({_IN_LOGIN})\Z"
# A variable, a port with more after it, or a word such as `mypassword` or `DB_PASS`.
_NO_PASSWORD = r"(?i)[$*]|%[a-z_]+%?$|\d{1,5}[,;&|]|[a-z_-]*(?:pass|secret|token|pwd)[a-z_-]*$"


class Assignments:
    """A finder of a word such as `django` where it is given as a password, and nowhere else.

    It also finds the value in a line like those of a `.env` file that no file holds any longer,
    as in `git diff`, and the password or token in any URL.
    """

    def __init__(self) -> None:
        self.names: set[str] = set()  # of the variables that hold a secret in the project
        self.public: set[str] = set()  # values that are known to be no secret
        self._words: dict[str, set[str]] = {}  # by the pattern that finds them

    def add(self, word: Word) -> None:
        # By the name's noun alone, so that the number of searches does not grow with the names.
        nouns = list(re.finditer(SECRET_NOUN, word.name, re.IGNORECASE))
        noun = re.escape(nouns[-1][0] if nouns else word.name)
        pattern = f"://{_AFTER_SCHEME}" if word.name == "://" else noun + _AFTER_NOUN
        self._words.setdefault(pattern, set()).add(word.text)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        for pattern, words in list(self._words.items()):
            for found in re.finditer(pattern, text):
                if (word := found[1].rstrip(".")) in words:
                    yield found.start(1), found.start(1) + len(word)
        for found in re.finditer(_LOGIN, text) if "://" in text else ():
            user, _, password = found[1].partition(":")
            if looks_random(user):
                yield found.start(1), found.start(1) + len(user)
            if password != user and self._is_password(password):
                yield found.end(1) - len(password), found.end(1)
        for found in re.finditer(_LINE, text):
            lead = text[max(0, found.start() - CONTEXT_CHARS // 2) : found.start()]
            for secret in self._secrets_after(lead, found[2]):
                if (start := text.rfind(secret, *found.span(2))) >= 0:
                    yield start, start + len(secret)

    def undecided_from(self, text: str) -> int:
        """Return where a value starts that more text could still extend."""
        tail = max(text.rfind("\n") + 1, len(text) - _LONGEST_VALUE - CONTEXT_CHARS)
        starts = (
            tail + found.start(1)
            for pattern in (_OPEN_LINE, _OPEN_LOGIN, *self._words)
            for found in re.finditer(pattern, text[tail:])
            if tail + found.end() == len(text)
        )
        return min(starts, default=len(text))

    def _is_password(self, value: str) -> bool:
        is_stand_in = value in self.public or is_placeholder(value) or re.match(_NO_PASSWORD, value)
        return can_mask(value) and (looks_random(value) or not is_stand_in)

    def _secrets_after(self, lead: str, value: str) -> Iterator[str]:
        before = lead.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
        name = lead[len(before) :]
        known = name in self.names
        if not (known or names_secret(name)) or name in value or value.endswith((",", ";")):
            return
        removed = before in ("-", "-export ") or before.endswith(("\n-", "\n-export "))
        for secret in secret_values([(name, value)], self.public):
            if isinstance(secret, Word):
                if known and removed:
                    yield secret.text
            elif (known or looks_random(secret)) and not is_placeholder(secret):
                yield secret
