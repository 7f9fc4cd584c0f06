"""`lurus chat` at a terminal, and `lurus attach`.

It owns the keyboard, the screen and the prompt history, and talks to the daemon through the
asynchronous driver.

This module gets a daemon and a first login ready, and `running` starts the event loop. `chat`,
`commands` and `conversation`, with its `prompts` and `asking`, speak the protocol and know no
screen. `transcript` turns events into lines. `screen` or `line_screen` shows those, and reads the
keyboard.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lurus.client.blocking import BlockingConnection
from lurus.client.process import Daemon, stop_unused
from lurus.shared import console
from lurus.shared.applying import describe_apply, describe_waiting
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Holds, daemon_arguments, fields_of, options_for

if TYPE_CHECKING:
    from lurus.terminal.chat import Chat
    from lurus_protocol.requests import StatusReport

_WELCOME = """\
Welcome to lurus. First, choose a provider; `lurus login` changes it later.
`local` needs no account: it downloads a model of a few GB and runs it here.
"""


def run(options: argparse.Namespace) -> int:
    opening = fields_of(options, options_for(Holds.FIRST))
    flags = daemon_arguments(options, first_session=False)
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
    _bring_home(chat, options)
    return 0


def _bring_home(chat: Chat, options: argparse.Namespace) -> None:
    """Apply the last session's worktree if that was asked for, or else say how to."""
    from lurus.commands.common import request_once

    conversation = chat.conversation
    session_id = conversation.session_id or ""
    for left in conversation.left_worktrees:
        if left != session_id:
            console.note(f"An earlier session has a worktree too: `lurus sessions apply {left}`")
    if "worktree" not in (conversation.state or {}):
        return
    if not options.apply:
        if conversation.has_history:
            console.note(describe_waiting(session_id))
        return
    if conversation.is_kept and conversation.is_running:
        problem = "Nothing was applied, since the session is still at work."
        raise LurusError("busy", f"{problem} {describe_waiting(session_id)}")
    try:
        applied = request_once("session_apply", sessionId=session_id)
    except LurusError as error:
        # One without a prompt is kept only if the user has worked in its worktree.
        if conversation.has_history or error.code != "session_not_found":
            raise
    else:
        console.note("\n".join(describe_apply(applied, session_id)))


@contextlib.contextmanager
def _daemon(flags: list[str]) -> Iterator[tuple[BlockingConnection, int]]:
    """Start the daemon. Yield its connection, and a pipe that keeps its log off our screen."""
    log, its_end = os.pipe()
    ours = os.dup(console.STDERR)
    try:
        if os.isatty(console.STDERR):
            stop_unused()  # a daemon that was started early writes to the terminal
            os.dup2(its_end, console.STDERR)
        daemon = Daemon(flags)
    finally:
        os.dup2(ours, console.STDERR)
        os.close(ours)
        os.close(its_end)
    try:
        with BlockingConnection(daemon) as connection:
            yield connection, log
    finally:
        os.set_blocking(log, False)
        with open(log, "rb") as rest:
            if last_words := rest.read():
                console.note(last_words.decode(errors="replace").rstrip())


def _log_in(connection: BlockingConnection, status: StatusReport) -> None:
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
    if chat.failure and chat.failure.code == "detached":  # which names the way back itself
        return
    if conversation.is_blank:
        return
    if conversation.is_kept or (conversation.has_history and conversation.is_saved):
        forgotten = {"--sandbox", *(option.flag for option in options_for(Holds.EVERY))}
        forgotten -= {"--keep-alive", "--no-persist"} if conversation.is_kept else set()
        flags = [each for each in daemon_arguments(options) if each.partition("=")[0] in forgotten]
        verb = ["attach"] if conversation.is_kept else ["chat", "--resume"]
        command = shlex.join(["lurus", *verb, conversation.session_id or "", *flags])
        with contextlib.suppress(LurusError):  # the terminal has hung up
            if conversation.goes_on:
                console.out(f"The session goes on. To come back: {command}")
            else:
                console.out(f"To go on with this session:\n  {command}")
