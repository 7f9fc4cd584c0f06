"""Finds what bash 3.2 would read otherwise than the lexer does.

Later versions parse the commands in `$(...)` and `<(...)` to find where they end. 3.2 only counts
parentheses and skips quotes. It knows nothing of here-documents or `case` there, and little of
comments. So a `)` in a commit message ends the substitution, and the rest of the message runs.
Its brace expansion loses track of quotes in the same way, and it lacks a few operators.

The checks err towards finding a difference, since each has an easy remedy.
`tests/platforms/test_old_bash.py` compares them with a real bash 3.2.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from lurus_server.policy.shell.lexer import Lexer, Skeleton
from lurus_server.policy.shell.syntax import (
    MAX_COMMAND_CHARS,
    Node,
    SimpleCommand,
    Unclear,
    Word,
    WordPiece,
)
from lurus_server.policy.shell.words import WORD_ENDS


class Difference(NamedTuple):
    """Something that bash 3.2 may misread, and what to write in its place."""

    construct: str
    remedy: str


_DOCUMENT = Difference(
    "a here-document inside $(...) that holds quotes, parentheses, backslashes or ${",
    "Give the here-document to the program itself, as in git commit -F - <<'EOF' or "
    "gh pr create --body-file - <<'EOF'. Or write it to a file in $TMPDIR first.",
)
_COMMENT = Difference("a # inside $(...)", "Remove the comment, or put the # in quotes.")
_CASE = Difference("case inside $(...)", "Put the case in a function, and call that inside $(...).")
_DEFAULT = Difference(
    "quotes, brackets or # in the text of ${name:-text} and its like",
    'Put that text in a variable first, as in ${name:-"$text"}.',
)
_BRACES = Difference(
    'braces with a comma inside "$(...)" or <(...)',
    "Assign the output first, without outer quotes, as in out=$(...). Or use a pipe.",
)
_RANGE = Difference("a range with a step or leading zeros", "Use seq.")
_ESCAPE = Difference(
    "\\u, \\c or \\' in $'...'", "Write the character itself, in single or double quotes."
)
_ARITHMETIC = Difference(
    "quotes or # in ((...))", "Leave them out, or write two subshells with a space: ( (...) )."
)
_DESCRIPTOR = Difference("a descriptor named like {fd}", "Use a number, as in 3>file.")
_LETTER_CASE = Difference("${name^^} and ${name,,}", "Use tr.")
_FALL_THROUGH = Difference(";& and ;;& in a case", "End each branch with ;;.")
_OPERATORS = {
    "|&": Difference("|&", "Write 2>&1 | instead."),
    "&>>": Difference("&>>", "Write >>file 2>&1 instead."),
    ";&": _FALL_THROUGH,
    ";;&": _FALL_THROUGH,
}

_VARIABLE = re.compile(r"\$\{\w+\}")
_COUNTED = re.compile(r"""['"`()\\]|\$[{\[]""")  # by 3.2, as it seeks the end of $(...)
_BRACE_LIST = re.compile(r"(?s)(?>.*?(?<!\$)\{)(?>.*?(?:,|\.\.)).*\}")
_NEW_RANGE = re.compile(r"\{(?:-?\w+\.\.-?\w+\.\.-?\d+|-?0\d+\.\.-?\d+|-?\d+\.\.-?0\d+)\}")


class _Found(Exception):
    """Ends the reading at the first difference, which is its argument."""


def find_difference(text: str) -> Difference | None:
    """Return the first thing that 3.2 may misread. What the lexer cannot read has none."""
    try:
        if len(text) <= MAX_COMMAND_CHARS:
            _Checker(text).script()
    except _Found as found:
        difference: Difference = found.args[0]
        return difference
    except (Unclear, RecursionError):
        pass
    return None


class _Checker(Lexer):
    """A lexer that raises `_Found` where bash 3.2 would part from it."""

    _unquotings = 0  # substitutions so far in which brace expansion would overlook quotes

    def script(self, *, nested: bool = False) -> Node:
        start = self.at
        node = super().script(nested=nested)
        if nested and self.text[start - 2] in "<>":
            self._unquotings += 1
        return node

    def word(self, ends: str = WORD_ENDS, *, quoted: bool = False) -> Word:
        start, before = self.at, self._unquotings
        pieces = super().word(ends, quoted=quoted)
        if quoted:
            return pieces
        written = self.text[start : self.at]
        if self._unquotings > before and _BRACE_LIST.match(written):
            raise _Found(_BRACES)
        if any(not piece.quoted and _NEW_RANGE.search(piece.text) for piece in pieces):
            raise _Found(_RANGE)
        if self._in_substitution and re.search(r"\\[ \t\n]#", written):
            raise _Found(_COMMENT)
        return pieces

    def arithmetic(self) -> WordPiece | None:
        piece = super().arithmetic()
        if piece and re.search(r"""['"`\\]|(?<![\w${])#""", piece.text):
            raise _Found(_ARITHMETIC)
        return piece

    def _more(self) -> bool:
        start = self.at
        more = super()._more()
        comment = self.text[start : self.at].partition("#")[2]
        if self._in_substitution and _COUNTED.search(comment):
            raise _Found(_COMMENT)
        return more

    def _operator(self, skeleton: Skeleton) -> bool:
        self._refuse_new_operator()
        return super()._operator(skeleton)

    def _redirect(self, command: SimpleCommand) -> bool:
        self._refuse_new_operator()
        if re.compile(r"\{\w+\}[<>]").match(self.text, self.at):
            raise _Found(_DESCRIPTOR)
        return super()._redirect(command)

    def _refuse_new_operator(self) -> None:
        for operator, difference in _OPERATORS.items():
            if self.peek(operator):
                raise _Found(difference)

    def _heading(self, skeleton: Skeleton, keyword: str) -> None:
        if keyword == "case" and self._in_substitution:
            raise _Found(_CASE)
        super()._heading(skeleton, keyword)

    def _document(self, operator: str, delimiter: Word) -> Word:
        start = self.at
        body = super()._document(operator, delimiter)
        if self._in_substitution and _COUNTED.search(self.text, start, self.at):
            raise _Found(_DOCUMENT)
        return body

    def _dollar(self, quoted: bool) -> Word:
        start = self.at
        pieces = super()._dollar(quoted)
        written = self.text[start : self.at]
        if written.startswith("'") and re.search(r"\\[uUc']", written.replace("\\\\", "")):
            raise _Found(_ESCAPE)
        # Brace expansion takes the first quote inside "$(...)" for the one that closes it.
        if quoted and '"' in written:
            stretches = written.split('"')
            bared = "".join(stretches[1::2])
            if len(stretches) % 2 == 0 or '\\"' in written or re.search(r"(?<!\$)\{|['`]", bared):
                self._unquotings += 1
        return pieces

    def _braced(self, quoted: bool) -> WordPiece:
        start = self.at
        piece = super()._braced(quoted)
        if piece.operator.startswith(("^", ",")):
            raise _Found(_LETTER_CASE)
        written = _VARIABLE.sub("", self.text[start : self.at - 1])
        text = " ".join(each.text for each in piece.inner if each.kind == "text")
        if (
            (quoted and "'" in written)
            or ("$(" in written and "}" in written)
            or (self._in_substitution and re.search(r"[()#]", text))
        ):
            raise _Found(_DEFAULT)
        return piece
