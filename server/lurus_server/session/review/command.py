"""`/review`: brings a change into the conversation, where later prompts can use its review."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_protocol.errors import LurusError
from lurus_protocol.review import CRITERIA, background, describe_scope
from lurus_server.agent.agent_context import AgentContext
from lurus_server.core.text import one_line, printable
from lurus_server.environment.environment import Environment
from lurus_server.git.diffs import open_checkout
from lurus_server.session.review.review_diff import find_review_files
from lurus_server.storage.notes import read_note

if TYPE_CHECKING:
    from lurus_protocol.requests import Attachment, ReviewFiles

_USAGE = "/review [--base REF] [--since REF] [--from-pr N] [instructions]"
_FLAG = re.compile(
    r"--(?:(base|since)(?:=|\s+)([^-\s]\S*)|from-pr(?:=|\s+)([1-9][0-9]{0,9}))(?:\s+|\Z)"
)
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
_SHOWN_NOTES = 20
_ANSWER = """\
Change nothing in this review. Number the findings, the gravest first, so that the user can refer \
to them. Give each its `path:line`, its severity (error, warning or note) and what goes wrong, and \
end with a short verdict."""


class ReviewRequest(NamedTuple):
    """What the model gets for `/review`."""

    text: str
    attachments: list[Attachment]


async def prepare_review(context: AgentContext, arguments: str) -> ReviewRequest:
    """Find the change, tell the user which it is, and return the request to review it."""
    environment, window = context.environment, context.model_config.window
    chosen, instructions = parse_flags(arguments)
    change = await find_review_files(chosen, environment, window)
    if not (chosen or change["files"]):
        if read_note(environment.journal, "pullRequest"):
            return ReviewRequest(_task("Review this session's pull request.", instructions), [])
        if base := await _default_branch(environment):
            chosen["base"] = base
            change = await find_review_files(chosen, environment, window)
    taken = _what_is_taken(change)
    if not change["files"]:
        remedy = "Name another change with /review --base REF."
        raise LurusError("no_diff", " ".join(["There is nothing to review.", *taken, remedy]))
    context.reporter.notice("review", "\n".join(taken))
    diff = "".join(
        f"\nFile {printable(file['path'])}\n{file['header']}{file['hunks']}"
        for file in change["files"]
    )
    texts = {"what the review takes": "\n".join(taken), **background(change), "diff": diff}
    opening = f"Review the attached diff. Its paths are relative to `{change['root']}`."
    attachments: list[Attachment] = [
        {"type": "text", "name": k, "text": v} for k, v in texts.items()
    ]
    return ReviewRequest(_task(opening, instructions), attachments)


def parse_flags(arguments: str) -> tuple[Any, str]:
    """Return the fields of `review_diff` that the leading flags stand for, and the other words."""
    chosen: dict[str, object] = {}
    while found := _FLAG.match(arguments):
        chosen |= {found[1]: found[2]} if found[1] else {"fromPr": int(found[3])}
        arguments = arguments[found.end() :]
    if arguments.startswith("--"):
        problem = f"/review cannot use {one_line(arguments, 40)}."
        raise LurusError("invalid_request", f"{problem} Write {_USAGE}.")
    return chosen, arguments


async def _default_branch(environment: Environment) -> str | None:
    root, scratch = environment.workspace.root, environment.checkpoints.scratch
    with open_checkout(root, scratch, environment.secrets.mask) as checkout:
        for name in _DEFAULT_BRANCHES:
            if await checkout.find_commit(name):
                return name
    return None


def _what_is_taken(change: ReviewFiles) -> list[str]:
    left_out = [f"Left out: {each['path']} ({each['reason']})" for each in change["skipped"]]
    notes = [one_line(note, 500) for note in (*change["notes"], *left_out)]
    if (more := len(notes) - _SHOWN_NOTES) > 0:
        notes[_SHOWN_NOTES:] = [f"And {more:,} more."]
    return [describe_scope(change["scope"]), *notes]


def _task(opening: str, instructions: str) -> str:
    return "\n\n".join(filter(None, [f"{opening} {CRITERIA}", _ANSWER, instructions]))
