"""Words a pull request's change for a prompt, with what a review leaves out or masks."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.bot import flags
from lurus.bot.folder import Pull
from lurus.client.core import request_of
from lurus.commands.common import connect
from lurus.shared.changes import describe_skipped
from lurus.shared.console import safe_text
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus_protocol.requests import ReviewFiles

MAX_DIFF_CHARS = 50_000


def diff_of(pull: Pull, options: Namespace, *, is_read_only: bool) -> str:
    heading = f"The pull request's change, from `git diff {pull.base}...{pull.head}`"
    request = request_of("branch_diff", base=pull.base, head=pull.head)
    try:
        with connect("--unattended", *flags.for_diff(options, is_read_only=is_read_only)) as daemon:
            change: ReviewFiles = daemon.request(request)
    except LurusError as error:  # a question may need no diff, and the prompt meets other faults
        return f"{heading}, could not be read: {error.message}"
    parts = [f"{line}\n" for line in describe_skipped("Left out", change["skipped"])]
    parts += [f"File: {file['path']}\n{file['header']}{file['hunks']}" for file in change["files"]]
    diff = "".join(parts)
    cut = "\n[The rest is cut.]" if len(diff) > MAX_DIFF_CHARS else ""
    return f"{heading}:\n{safe_text(diff[:MAX_DIFF_CHARS])}{cut}"
