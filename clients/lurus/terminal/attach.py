"""`lurus attach`: the terminal chat on a kept session."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import lurus.terminal
from lurus.commands.common import connect
from lurus.shared.options import command_parser, given_id
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionEntry

_DESCRIPTION = """\
Join a kept session: see its history and its work, answer it, and go on with it.
A closed session is resumed, and kept again. The options are for that case."""

_EXAMPLES = """
    lurus attach
    lurus attach ID
    ssh -t HOST 'cd project && lurus attach'
"""
# What a resume needs anew, since the session does not store it.
_FLAGS = (
    "--model", "--trust", "--no-project-config", "--sandbox", "--keep-jobs", "--require-sandbox",
)  # fmt: skip


def main(arguments: list[str]) -> int:
    parser = command_parser("attach", _DESCRIPTION, _EXAMPLES)
    parser.add_argument(
        "resume",
        nargs="?",
        type=given_id,
        metavar="ID",
        help="default: this project's kept session that waits for an answer, or else its latest",
    )
    for flag in _FLAGS:
        parser.add_argument(flag, **SESSION_FLAGS[flag])
    parser.set_defaults(keep_alive=True, no_save=None, apply=False)
    options = parser.parse_args(arguments)
    if not (os.isatty(0) and os.isatty(1)):
        remedy = "A script uses `lurus sessions wait ID`, and ssh needs -t."
        raise LurusError("usage", f"`lurus attach` needs a terminal. {remedy}")
    if options.resume is None:
        options.resume = _choose_session()
    return lurus.terminal.run(options)


def _choose_session() -> str:
    with connect() as connection:
        entries = connection.paged({"type": "session_list"}, "sessions")
        kept: list[SessionEntry] = [entry for entry in entries if entry.get("keepAlive")]
    if not kept:
        remedy = "Give an id from `lurus sessions --all`, or start one with `lurus --keep-alive`."
        raise LurusError("session_not_found", f"This project has no kept session. {remedy}")
    return next((each for each in kept if each["state"] == "waiting"), kept[0])["sessionId"]
