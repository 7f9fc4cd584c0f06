"""Fills the arguments into the text of a command or skill."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.extensions.frontmatter import FrontMatter

if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path

    from lurus_server.extensions import Notify
    from lurus_server.extensions.sources import Source

MAX_FILLED_CHARS = 32 * 1024 * 1024

_UNSUPPORTED = ("allowed-tools", "disallowed-tools", "model", "effort", "context", "agent", "hooks")
_SHELL = re.compile(r"(?<!\S)!`([^`\n]++)`|^```![ \t]*\n((?>(?!```).*\n)++)```", re.MULTILINE)
_WORD = re.compile(r"""(?<!\S)(?:"([^"]*+)"|'([^']*+)')(?!\S)|(\S+)""")


class Piece(NamedTuple):
    text: str
    runs: bool = False  # it is a shell command, whose output belongs in its place


class Template:
    """The text of one file. Making one raises ValueError if the file cannot be used."""

    def __init__(self, file: Source, notify: Notify) -> None:
        head = FrontMatter(file.read(), optional=True)
        self._body, self._folder = head.body, file.path.parent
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

        def filled(text: str, render: Callable[[str], str] = str) -> str:
            def replace(match: re.Match[str]) -> str:
                nonlocal size
                if match[1]:
                    return match[0][1:]
                if (value := values.get(match[2], variables.get(match[2]))) is None:
                    return match[0]
                used.add(match[2])
                if (size := size + len(value)) > MAX_FILLED_CHARS:
                    raise ValueError(f"its arguments fill over {MAX_FILLED_CHARS:,} characters")
                return render(value)

            return token.sub(replace, text)

        pieces, position = [], 0
        for match in _SHELL.finditer(self._body):
            quoter = _Quoter()
            command = filled((match[1] or match[2]).strip(), quoter)
            pieces.append(Piece(filled(self._body[position : match.start()])))
            pieces.append(Piece(quoter.assignments + command, runs=True))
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


class _Quoter:
    """Keeps values text within a command, whatever quotes the author put around them."""

    def __init__(self) -> None:
        self.assignments = ""
        self._count = 0

    def __call__(self, value: str) -> str:
        if re.fullmatch(r"[\w@%+=:,./ -]*", value):
            return value
        self._count += 1
        self.assignments += f"argument{self._count}={shlex.quote(value)}; "
        return f"${{argument{self._count}}}"
