"""Tells whether a shell may read what is typed into a terminal, and whether that can be judged."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence

from lurus_server.policy.shell.tables import SHELLS

_INTERACTIVE_SHELLS = (*SHELLS, "rbash", "csh", "tcsh", "mksh", "nu", "pwsh", "xonsh")
_MULTIPLEXERS = ("tmux", "screen", "zellij")  # their shells may belong to another job
_TAKES_A_VALUE = re.compile(r"--rcfile|--init-file|[-+][a-zA-Z]*[oO]")
# Keys that edit or complete a line, references to the history, ways to redefine words or keys, and
# prompts that run commands.
_REWRITES = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f]|![^\s=(\"']|^\^|(?<![\w./-])(?:alias|bind|bindkey|fc)\s"
    r"|\bPROMPT_COMMAND\b|\bPS[0-4]\+?=.{,1000}(?:\$\(|`)",
    re.M,
)
_ESCAPE_TO_A_SHELL = re.compile(r"^\s*[:\\]?!")  # as in less, vim, gdb and psql


def reads_commands(words: Sequence[str]) -> bool:
    """Tell whether a program with these arguments is a shell that takes commands from its input."""
    words = words[1:] if words and os.path.basename(words[0]) == "busybox" else words
    name = os.path.basename(words[0]).removeprefix("-") if words else ""
    if name not in _INTERACTIVE_SHELLS:
        return name in _MULTIPLEXERS
    for before, word in itertools.pairwise(words):
        if re.fullmatch(r"-[a-zA-Z]*[cs][a-zA-Z]*", word):
            return "c" not in word
        if not _TAKES_A_VALUE.fullmatch(before) and not word.startswith(("-", "+")):
            return word.startswith(("/dev/", "/proc/"))
    return True


def runs_as_typed(text: str) -> bool:
    """Tell whether a shell at its prompt would run this text just as it stands."""
    return text.endswith("\n") and not text.endswith("\\\n") and not _REWRITES.search(text)


def is_whole(text: str) -> bool:
    """Tell whether these lines are whole commands, so that the next input starts a new one."""
    return _parses(text) and not _parses(f"{text})")  # an open here-document swallows anything


def _parses(text: str) -> bool:
    # These load tree-sitter, which the first request should not wait for.
    from lurus_server.policy.shell.lexer import parse
    from lurus_server.policy.shell.syntax import Unclear

    try:
        parse(text)
    except (Unclear, RecursionError):
        return False
    return True


def possible_commands(text: str) -> list[str]:
    """Return the lines that were typed to a program, as commands that it might hand to a shell."""
    return list(dict.fromkeys(_ESCAPE_TO_A_SHELL.sub("", line) for line in text.splitlines()))
