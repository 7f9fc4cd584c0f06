"""Starts the daemon and a first login before the chat, and says afterwards how to resume."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from typing import TYPE_CHECKING

from lurus.client.blocking import Connection
from lurus.client.process import Daemon, stop_unused
from lurus.shared import console
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments, flag_value

if TYPE_CHECKING:
    from collections.abc import Iterator

    from lurus.terminal.chat import Chat
    from lurus_protocol.results import StatusReport

# These concern the first session only, and not one that /clear or /resume opens.
_OPENING_FLAGS = {
    "--resume": "resume",
    "--continue": "resumeLatest",
    "--from-pr": "fromPr",
    "--base": "base",
}
# A session remembers its settings and the options of its run, but not these.
_REPEATED_FLAGS = ("trust", "no_project_config", "sandbox", "require_sandbox")
_WELCOME = """\
Welcome to lurus. First, choose a provider; `lurus login` changes it later.
`local` needs no account: it downloads a model of a few GB and runs it here.
"""


def run(options: argparse.Namespace) -> int:
    given = {field: flag_value(options, flag) for flag, field in _OPENING_FLAGS.items()}
    opening = {field: value for field, value in given.items() if value is not None}
    flags = [a for a in daemon_arguments(options) if a.partition("=")[0] not in _OPENING_FLAGS]
    resumes = "resume" in opening or "resumeLatest" in opening  # with a model of its own
    with contextlib.ExitStack() as stack:
        connection, log = stack.enter_context(_daemon(flags))
        # Only now, so that these imports run beside the daemon's.
        from lurus.terminal.running import converse

        status: StatusReport = connection.request({"type": "status"})
        problem = status["problem"]
        if problem and problem["code"] in ("no_model", "not_logged_in") and not resumes:
            _log_in(connection, status)
            stack.close()  # a daemon settles at its start which provider the environment serves
            connection, log = stack.enter_context(_daemon(flags))
        chat = converse(connection, log, status, opening, is_saved=not options.no_save)
    _say_goodbye(chat, options)
    if chat.failure:
        raise chat.failure
    return 0


@contextlib.contextmanager
def _daemon(flags: list[str]) -> Iterator[tuple[Connection, int]]:
    """Start the daemon. Yield its connection, and a pipe that keeps its log off our screen."""
    log, its_end = os.pipe()
    ours = os.dup(console.STDERR)
    try:
        if os.isatty(console.STDERR):
            stop_unused()  # a daemon that was started early writes to the terminal
            os.dup2(its_end, console.STDERR)
        daemon = Daemon(["--no-session", *flags])
    finally:
        os.dup2(ours, console.STDERR)
        os.close(ours)
        os.close(its_end)
    try:
        with Connection(daemon) as connection:
            yield connection, log
    finally:
        os.set_blocking(log, False)
        with open(log, "rb") as rest:
            if last_words := rest.read():
                console.note(last_words.decode(errors="replace").rstrip())


def _log_in(connection: Connection, status: StatusReport) -> None:
    from lurus.commands.login import login_dialogue

    provider = status["settings"].get("model", "").partition("/")[0]
    console.note(f"There is no key for {provider} yet." if provider else _WELCOME)
    while True:
        try:
            login_dialogue(connection, provider or None)
        except LurusError as error:
            if error.code != "usage" or not os.isatty(console.STDERR):
                raise
            console.note(f"{error.message}\nTry again, or leave with Ctrl-C.\n")
        else:
            console.note("")
            return


def _say_goodbye(chat: Chat, options: argparse.Namespace) -> None:
    conversation = chat.conversation
    if conversation.has_history and conversation.is_saved:
        repeated = {name: getattr(options, name) for name in _REPEATED_FLAGS}
        flags = daemon_arguments(argparse.Namespace(**repeated))
        command = shlex.join(["lurus", "chat", "--resume", conversation.session_id or "", *flags])
        with contextlib.suppress(LurusError):  # the terminal has hung up
            console.out(f"To go on with this session:\n  {command}")
