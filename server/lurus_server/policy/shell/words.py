"""Reading one shell word: its quotes, escapes, variables and substitutions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Self

from lurus_server.policy.shell.syntax import (
    MAX_NESTING,
    MAX_TOKENS,
    TOO_DEEP,
    Node,
    Unclear,
    Word,
    WordPiece,
)

WORD_ENDS = " \t\n;&|()<>"
_C_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "e": "\x1b", "\\": "\\"}


class WordReader(ABC):
    """A position in a script's text, with the means to read the word that starts there."""

    def __init__(self, text: str, depth: int = 0) -> None:
        self.text = text
        self.at = 0
        self.depth = depth
        self._tokens = [0]  # shared with the readers of nested text

    @abstractmethod
    def script(self, *, nested: bool = False) -> Node:
        """Read commands up to the end, or if `nested` up to and including a closing `)`."""

    def reader_of(self, text: str) -> Self:
        reader = type(self)(text, self.depth + 1)
        reader._tokens = self._tokens
        return reader

    def quoted_word(self, text: str) -> Word:
        """Read all of another text as if it stood within double quotes."""
        return self.reader_of(text).word("", quoted=True)

    def count(self) -> None:
        self._tokens[0] += 1
        if self._tokens[0] > MAX_TOKENS:
            raise Unclear(f"has more than {MAX_TOKENS:,} words and operators")
        if self.depth > MAX_NESTING:
            raise Unclear(TOO_DEEP)

    def peek(self, *prefixes: str) -> bool:
        return self.text.startswith(prefixes, self.at)

    def take(self, pattern: str) -> str:
        """Consume what the regular expression matches here, if anything."""
        match = re.compile(pattern).match(self.text, self.at)
        if not match:
            return ""
        self.at = match.end()
        return match[0]

    def word(self, ends: str = WORD_ENDS, *, quoted: bool = False) -> Word:
        """Read up to one of `ends`. `quoted` is for the inside of "..." and here-documents."""
        pieces: Word = []
        plain = rf"[^{re.escape(ends)}\\$`]+" if quoted else rf"""[^{re.escape(ends)}\\$`'"<>]+"""
        self.depth += 1
        while self.at < len(self.text):
            self.count()
            if text := self.take(plain):
                pieces.append(WordPiece("text", text, quoted))
            elif not quoted and self.peek("<(", ">("):
                self.at += 2
                pieces.append(WordPiece("process", script=self.script(nested=True)))
            elif self.text[self.at] in ends:
                break
            else:
                pieces += self._special(quoted)
        self.depth -= 1
        return pieces

    def arithmetic(self) -> WordPiece | None:
        """Read `((...))`, unless the parentheses turn out to open two subshells."""
        level = 0
        for match in re.compile(r"[()]").finditer(self.text, self.at + 2):
            self.count()
            level += 1 if match[0] == "(" else -1
            if level < 0:
                if not self.text.startswith("))", match.start()):
                    return None
                inside, self.at = self.text[self.at + 2 : match.start()], match.end() + 1
                return WordPiece("computed", inside, inner=self.quoted_word(inside))
        return None

    def _special(self, quoted: bool) -> Word:
        character = self.text[self.at]
        self.at += 1
        if character == "\\":
            escaped = self.take(r'[$`"\\\n]' if quoted else r"[\s\S]")
            return [] if escaped == "\n" else [WordPiece("text", escaped or "\\", True)]
        if character == "'":
            return [WordPiece("text", self._until("'", r"[^']*"), True)]
        if character == '"':
            pieces = self.word('"', quoted=True)
            self._until('"')
            return pieces or [WordPiece("text", "", True)]
        if character == "`":
            inside = self._until("`", r"(?>[^`\\]++|\\[\s\S])*+")
            script = self.reader_of(re.sub(r"\\([$`\\])", r"\1", inside)).script()
            return [WordPiece("output", quoted=quoted, script=script)]
        return self._dollar(quoted) if character == "$" else [WordPiece("text", character)]

    def _dollar(self, quoted: bool) -> Word:
        self.take(r"(?:\\\n)*")
        if self.peek("((") and (sum_ := self.arithmetic()):
            return [sum_]
        if self.take(r"\("):
            return [WordPiece("output", quoted=quoted, script=self.script(nested=True))]
        if self.take(r"\{"):
            return [self._braced(quoted)]
        if name := self.take(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]"):
            return [WordPiece("variable", name, quoted)]
        if self.peek("["):
            return [WordPiece("computed", "$[")]
        if not quoted and self.take("'"):
            return [WordPiece("text", unescape(self._until("'", r"(?>[^'\\]++|\\[\s\S])*+")), True)]
        return [] if not quoted and self.peek('"') else [WordPiece("text", "$", True)]

    def _braced(self, quoted: bool) -> WordPiece:
        length = self.take(r"#(?=\w)")
        name = self.take(r"[A-Za-z0-9_]+|[@*#?$]")
        self.take(r"\[(?:[@*]|[0-9]+)\]")
        operator = self.take(r":?[-=+?]|##?|%%?|//?|\^\^?|,,?|:[0-9: -]+(?=\})")
        start = self.at
        inner = self.word("}")
        if quoted and "'" in (inside := self.text[start : self.at]):
            # Within double quotes, these single quotes do not keep a substitution from running.
            inner = self.quoted_word(inside)
        self._until("}")
        if not name or (inner and not operator):
            return WordPiece("computed", "${", inner=inner)
        return WordPiece("variable", name, quoted, "length" if length else operator, inner)

    def _until(self, closer: str, pattern: str = "") -> str:
        inside = self.take(pattern)
        if not self.peek(closer):
            raise Unclear(f"lacks a closing {closer}")
        self.at += 1
        return inside


def unescape(text: str) -> str:
    """Decode the backslash escapes of `$'...'` and `printf`."""

    def character(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8) % 256)
        if len(code) > 1:
            return chr(min(int(code[1:], 16), 0xD7FF))
        return _C_ESCAPES.get(code, code if code in "'\"" else match[0])

    hexadecimal = r"x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}"
    return re.sub(rf"\\([0-7]{{1,3}}|{hexadecimal}|.)", character, text).replace("\0", "\n")
