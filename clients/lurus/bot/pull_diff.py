"""Words a pull request's change for a prompt, with what a review leaves out or masks."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.bot import flags
from lurus.bot.folder import Pull
from lurus.client.blocking import BlockingConnection
from lurus.client.core import request_of
from lurus.client.process import Daemon
from lurus.commands.common import open_session
from lurus.review import command
from lurus.shared.changes import describe_skipped
from lurus.shared.console import safe_text
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments

if TYPE_CHECKING:
    from lurus_protocol.requests import ReviewFiles

MAX_DIFF_CHARS = 50_000


def diff_of(pull: Pull, options: Namespace, *, is_read_only: bool) -> str:
    heading = f"The pull request's change, from `git diff {pull.base}...{pull.head}`"
    try:
        change = _read(pull, command.parse(flags.for_review(options, is_fork=is_read_only)))
    except LurusError as error:  # a question may need no diff, and the prompt meets other faults
        return f"{heading}, could not be read: {error.message}"
    parts = [f"{line}\n" for line in describe_skipped("Left out", change["skipped"])]
    parts += [f"File: {file['path']}\n{file['header']}{file['hunks']}" for file in change["files"]]
    diff = "".join(parts)
    cut = "\n[The rest is cut.]" if len(diff) > MAX_DIFF_CHARS else ""
    return f"{heading}:\n{safe_text(diff[:MAX_DIFF_CHARS])}{cut}"


def _read(pull: Pull, as_review: Namespace) -> ReviewFiles:
    arguments = ["--unattended", *daemon_arguments(as_review, first_session=False)]
    with BlockingConnection(Daemon(arguments)) as connection:
        commits = {"sessionId": open_session(connection), "base": pull.base, "head": pull.head}
        change: ReviewFiles = connection.request(request_of("review_diff", **commits))
    return change
