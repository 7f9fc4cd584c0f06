"""Fills the arguments into the text of a command or skill."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lurus_server.project import Notify
from lurus_server.project.frontmatter import FrontMatter
from lurus_server.project.sources import Source

MAX_FILLED_CHARS = 32 * 1024 * 1024

_UNSUPPORTED = ("allowed-tools", "disallowed-tools", "model", "effort", "context", "agent", "hooks")
_SHELL = re.compile(r"(?<!\S)!`([^`\n]++)`|^```![ \t]*\n((?>(?!```).*\n)++)```", re.MULTILINE)
_WORD = re.compile(r"""(?<!\S)(?:"([^"]*+)"|'([^']*+)')(?!\S)|(\S+)""")
_FENCE = re.compile(
    r"^[ \t]*(?P<mark>`{3,}+|~{3,}+)[ \t]*(?P<label>[^`\n]*+)\n.*?(?:^[ \t]*(?P=mark)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_NUMBER = re.compile(r"(?<!\\)\$(?=\d)")
# No price ends in a lone ".0" or has two points, as a version made of an argument does.
_PRICE = re.compile(r"(?<!\\)\$\d++(?:,\d{3}\b|\.(?!0\b)\d++(?!\.\d))")
# The quoted program of a language that has numbered variables of its own, after any options.
_PROGRAM = re.compile(
    r"""\b(?:[gmn]?awk|perl|ruby)"""
    r"""(?:\s++-(?:[Fv]\s++)?+(?:'[^'\n]*+'|[^\s'])++){0,9}+\s++(?P<program>'[^']*+')"""
)
_QUOTES = re.compile(r"""\\.|"(?:\\.|[^"\\])*+"?|'[^']*+'?""", re.DOTALL)


class Piece(NamedTuple):
    """One stretch of a filled template."""

    text: str
    runs: bool = False  # it is a shell command, whose output belongs in its place


class Template:
    """The text of one file. Making one raises ValueError if the file cannot be used."""

    def __init__(self, file: Source, notify: Notify) -> None:
        head = FrontMatter(file.read(), optional=True)
        self._body, self._folder = _escape_other_numbers(head.body), file.path.parent
        names = head.value("arguments")
        self._names = re.findall(r"\w[\w-]*", names if isinstance(names, str) else " ".join(names))
        if ignored := head.given(*_UNSUPPORTED):
            problem = f"{file.path}: lurus does not apply {', '.join(ignored)}."
            notify("config_ignored", f"{problem} The session's own rules and model hold.")

    def fill(self, arguments: str, root: Path, session_id: str) -> list[Piece]:
        """Fill in the placeholders, in one pass, so that an argument is never read as one."""
        values = self._values(arguments)
        variables = {
            "{CLAUDE_SKILL_DIR}": str(self._folder),
            "{CLAUDE_PROJECT_DIR}": str(root),
            "{CLAUDE_SESSION_ID}": session_id,
        }
        names = "".join(rf"{re.escape(name)}\b|" for name in sorted(self._names, reverse=True))
        token = re.compile(rf"(\\?)\$({names}ARGUMENTS(?:\[\d+\])?|\d+\b|\{{CLAUDE_\w+\}})")
        used: set[str] = set()
        size = 0

        def filled(text: str, render: Callable[[str, int], str] | None = None) -> str:
            def replace(match: re.Match[str]) -> str:
                nonlocal size
                if match[1]:
                    return match[0][1:]
                if (value := values.get(match[2], variables.get(match[2]))) is None:
                    return match[0]
                used.add(match[2])
                if (size := size + len(value)) > MAX_FILLED_CHARS:
                    raise ValueError(f"its arguments fill over {MAX_FILLED_CHARS:,} characters")
                return render(value, match.start()) if render else value

            return token.sub(replace, text)

        pieces, position = [], 0
        for match in _SHELL.finditer(self._body):
            command = (match[1] or match[2]).strip()
            quoter = _Quoter(command)
            command = filled(command, quoter)
            pieces.append(Piece(filled(self._body[position : match.start()])))
            pieces.append(Piece("".join(quoter.assignments) + command, runs=True))
            position = match.end()
        pieces.append(Piece(filled(self._body[position:])))
        if arguments and used.isdisjoint(values):
            pieces.append(Piece(f"\n\nARGUMENTS: {arguments}"))
        return pieces

    def _values(self, arguments: str) -> dict[str, str]:
        words = ["".join(groups) for groups in _WORD.findall(arguments)]
        # Claude Code once counted from $1 and now counts from $0. Files of both ages are in use.
        first = 0 if re.search(r"(?<!\\)\$(?:0\b(?!\.\d)|ARGUMENTS\[)", self._body) else 1
        values = {"ARGUMENTS": arguments} | dict.fromkeys(self._names, "")
        for index, word in enumerate(words[:100]):
            values[f"ARGUMENTS[{index}]"] = values[str(index + first)] = word
        return values | dict(zip(self._names, words, strict=False))


def _escape_other_numbers(body: str) -> str:
    """Put a backslash before each `$N` that is no argument, but a price or a program's variable."""

    def escape(text: str) -> str:
        return _NUMBER.sub(r"\\$", text)

    def in_program(match: re.Match[str]) -> str:
        return match[0].removesuffix(match["program"]) + escape(match["program"])

    def in_fence(match: re.Match[str]) -> str:
        if match["label"].startswith("!"):
            return match[0]
        is_script = match[0].partition("\n")[2].lstrip().startswith("#!")
        if is_script or match["label"].strip() in ("awk", "perl"):
            return escape(match[0])
        return re.sub(r"(?<!\\)\$0\b", r"\\$0", match[0]) if counts_from_one else match[0]

    body = _PROGRAM.sub(in_program, _PRICE.sub(lambda match: escape(match[0]), body))
    prose = _FENCE.sub(lambda match: match[0] if match["label"].startswith("!") else "", body)
    counts_from_one = set(re.findall(r"(?<!\\)\$([01]\b|ARGUMENTS\[)", prose)) == {"1"}
    return _FENCE.sub(in_fence, body)


class _Quoter:
    """The variables that keep values text within a command, whatever quotes lie around them."""

    def __init__(self, command: str) -> None:
        self.assignments: list[str] = []
        quoted = (each for each in _QUOTES.finditer(command) if each[0].startswith("'"))
        self._in_single_quotes = {place for each in quoted for place in range(*each.span())}

    def __call__(self, value: str, place: int) -> str:
        if re.fullmatch(r"[\w@%+=:,./ -]*", value):
            return value
        name = f"argument{len(self.assignments) + 1}"
        self.assignments.append(f"{name}={shlex.quote(value)}; ")
        return f"'\"${{{name}}}\"'" if place in self._in_single_quotes else f"${{{name}}}"
