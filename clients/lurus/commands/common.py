"""Gives the managing commands their daemon, and helpers to print and to ask."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from lurus.client.blocking import BlockingConnection
from lurus.client.core import request_of
from lurus.client.process import Daemon
from lurus.shared import console
from lurus.shared.progress import ProgressDisplay
from lurus_protocol.errors import LurusError


def connect(*arguments: str) -> BlockingConnection:
    """Start a daemon with no session, which needs neither login nor trust."""
    return BlockingConnection(Daemon(["--no-session", *arguments]))


def request_once(type_: str, **fields: object) -> Any:
    """Send one request to a daemon of its own, and return the result."""
    with connect() as connection:
        return connection.request(request_of(type_, **fields))


def open_session(connection: BlockingConnection, **which: object) -> str:
    """Resume or fork a session, showing its warnings, and return its id."""
    display = ProgressDisplay(activity=False)
    return str(connection.request(request_of("session_start", **which), display.show)["sessionId"])


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for a program")


def print_result(
    options: Namespace, result: Mapping[str, object], text: str, empty: str = ""
) -> None:
    """Print the result for a program if `--json` was given, and otherwise `text` for a person.

    Where there is no text, the note `empty` goes to stderr.
    """
    if options.json:
        routing = ("type", "id", "request")
        console.out_json({name: value for name, value in result.items() if name not in routing})
    elif text:
        console.out(text)
    else:
        console.note(empty)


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
