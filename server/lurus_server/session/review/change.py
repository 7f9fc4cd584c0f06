"""Finds the change that a review is asked for, and what its reader must know of that choice."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lurus_protocol.display import counted, first_names
from lurus_protocol.errors import LurusError
from lurus_server.core.text import one_line
from lurus_server.git.diffs import Checkout, Diff, Unusable
from lurus_server.git.uncommitted import diff_uncommitted, uncommitted_paths
from lurus_server.secrets.masking import Secrets
from lurus_server.session.review.pull_request_source import find_diff

if TYPE_CHECKING:
    from lurus_protocol import requests

_NAMED_PATHS = 5


@dataclass
class Change:
    """A whole change, and the part of it that is new."""

    whole: Diff
    is_uncommitted: bool = False
    new: Diff | None = None  # None if all of it is to be reviewed
    since: str | None = None
    conflicts: set[str] = field(default_factory=set)  # of merging the base into `since`
    commits: int | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # why the diff lacks some paths
    notes: list[str] = field(default_factory=list)


async def find_change(request: requests.ReviewDiff, checkout: Checkout, secrets: Secrets) -> Change:
    base, since = request.get("base"), request.get("since")
    if number := request.get("fromPr"):
        change = Change(await find_diff(number, base, checkout, secrets, of_head=True))
        if not change.whole.is_confirmed:
            change.notes.append(
                f"This may not be pull request {number}: it is {change.whole.source}."
            )
    elif start := base or since:
        change = await _find_commits(checkout, start, request.get("head"))
    else:
        diff, skipped, notes = await diff_uncommitted(checkout)
        return Change(diff, is_uncommitted=True, commits=0, skipped=skipped, notes=notes)
    if since and (problem := await _narrow(change, checkout, since)):
        if not (base or number):
            remedy = "Name the branch's base with --base, to have the whole change reviewed."
            raise LurusError("no_diff", f"No diff to review: {problem}. {remedy}")
        change.notes.insert(0, f"The whole change is reviewed, because {problem}.")
    whole = change.whole
    if whole.fork and whole.head and whole.base:
        known = filter(None, [whole.base.commit, change.since])
        change.commits = await checkout.count_commits(whole.head, *known)
    return change


async def _find_commits(checkout: Checkout, base: str, head: str | None) -> Change:
    command = f"`git diff {one_line(base)}...{one_line(head or 'HEAD')}`"
    await checkout.make_private()
    try:
        last = await checkout.require_commit(head or "HEAD")
        change = Change(
            await checkout.diff_from_fork(await checkout.find_base(base), last, command)
        )
    except Unusable as error:
        remedy = "Check the names, and fetch both."
        if await checkout.is_shallow():
            remedy = "Fetch both with their history, as with `git fetch --unshallow`."
        elif checkout.remotes.is_partial:
            remedy = "Check the names, and run that command yourself, which fetches what it needs."
        raise LurusError("no_diff", f"No diff to review: {command} {error}. {remedy}") from None
    with contextlib.suppress(Unusable):  # the base has no upstream
        change.notes += await _stale_base_notes(checkout, base, last)
    if not head:
        change.notes += await _uncommitted_notes(checkout)
    return change


async def _uncommitted_notes(checkout: Checkout) -> list[str]:
    try:
        paths = await uncommitted_paths(checkout)
    except Unusable as error:
        return [f"Any uncommitted work is not reviewed. Looking for it, git {error}."]
    if not paths:
        return []
    named = first_names(paths, _NAMED_PATHS)
    return [f"Not reviewed, because it is not committed: the work in {named}."]


async def _stale_base_notes(checkout: Checkout, base: str, head: str) -> list[str]:
    """Tell of the commits that count as the change's only because `base` was not pulled."""
    name = await checkout.ask(
        "rev-parse", "--abbrev-ref", "--verify", "--end-of-options", f"{base}@{{upstream}}"
    )
    own, upstream = await checkout.require_commit(base), await checkout.require_commit(name)
    count = await checkout.count_commits(head, own) - await checkout.count_commits(
        head, own, upstream
    )
    if not count:
        return []
    problem = (
        f"{base} is behind {name}, which already has {counted(count, 'commit')} of this change."
    )
    return [f"{problem} To leave that out, use --base {name}."]


async def _narrow(change: Change, checkout: Checkout, name: str) -> str | None:
    """Give the change the part that is new since `name`, or return why that cannot be told."""
    fork, head, shown = change.whole.fork, change.whole.head, one_line(name)
    if not (fork and head):
        return f"`gh` gives no commits to compare with {shown}"
    if not (since := await checkout.find_commit(name)):
        return f"{shown} is not in this clone, as after a force push"
    if not await checkout.is_ancestor(since, head):
        return f"{shown} is no ancestor of the head, as after a force push"
    try:
        change.new, change.conflicts = await checkout.diff_since(since, fork, head)
    except Unusable as error:
        return f"git {error} when asked what is new. After a merge, that needs git 2.38 or later"
    change.since = since
    return None
