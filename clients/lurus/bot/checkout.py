"""Puts the task's commit where the model will work on it."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator

from lurus.bot.git import Git
from lurus_protocol.errors import LurusError

_TOKEN_KEYS = r"^(http\..*extraheader|remote\..*url)$"
_TOKEN_VALUES = "^A(UTH|uth)|^https?://([^/]*:|gh[a-z]_|github_pat_)[^/]*@"


def refuse_stored_token() -> None:
    if Git().succeeds("config", "--get-regexp", _TOKEN_KEYS, _TOKEN_VALUES):
        raise LurusError(
            "usage",
            "The checkout holds a token, which the model's commands could read. "
            "Give actions/checkout `persist-credentials: false`.",
        )


def current_commit() -> str | None:
    git = Git()
    return git.text("rev-parse", "HEAD") if git.has("HEAD") else None


def switch_to(commit: str) -> None:
    """Check a commit out in place, beside what earlier steps have installed."""
    if _require(commit) != current_commit():
        Git().run("checkout", "--quiet", "--detach", commit)


@contextlib.contextmanager
def reading(commit: str) -> Iterator[None]:
    """Work in a copy of a commit, so that a stranger's code is never left for a later step."""
    if _require(commit) == current_commit():
        yield
        return
    git = Git()
    with tempfile.TemporaryDirectory(prefix="lurus-bot-") as folder:
        git.run("worktree", "add", "--quiet", "--detach", copy := f"{folder}/checkout", commit)
        try:
            with contextlib.chdir(copy):
                yield
        finally:
            git.succeeds("worktree", "remove", "--force", copy)


def _require(commit: str) -> str:
    if not Git().has(commit):
        problem = f"This checkout lacks the commit {commit}."
        raise LurusError("git_failed", f"{problem} Run `lurus bot fetch` in the same checkout.")
    return commit
