"""Gives the managing commands their daemon, and helpers to print and to ask."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from lurus.client.blocking import Connection
from lurus.client.process import Daemon
from lurus.shared import console
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from argparse import ArgumentParser
    from collections.abc import Mapping, Sequence


def connect(*arguments: str) -> Connection:
    """Start a daemon with no session, which needs neither login nor trust."""
    return Connection(Daemon(["--no-session", *arguments]))


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a program")


def print_result(result: Mapping[str, object]) -> None:
    """Print a `result` as JSON, without the fields that only route it."""
    console.out_json({k: v for k, v in result.items() if k not in ("type", "id", "request")})


def table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows as aligned columns, each row on one line whatever its cells hold."""
    cells = [[console.safe_text(cell, one_line=True) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def can_ask() -> bool:
    return os.isatty(0) and os.isatty(console.STDERR)


def ask(question: str, default: str = "") -> str:
    """Ask at the terminal, and return the typed line, or `default` for an empty one."""
    console.write_stderr(console.safe_text(f"{question} [{default}]: " if default else question))
    if not (line := sys.stdin.buffer.readline()):
        console.write_stderr("\n")
        raise LurusError("interrupted", "No answer was given.")
    return line.decode(errors="replace").strip() or default


def confirm(question: str) -> bool:
    return ask(f"{question} [y/N] ").lower() in ("y", "yes")
