"""Turns a patch that nobody vouches for into one commit, and pushes it if that is safe."""

from __future__ import annotations

import os
import re
from pathlib import Path

from lurus.bot.folder import Task
from lurus.bot.git import Git, Remote, nul_ended
from lurus.commands.common import request_once
from lurus.review import words
from lurus.shared.changes import safe_names
from lurus_protocol.errors import LurusError

MAX_SUBJECT_CHARS = 72
MAX_NEWER_COMMITS = 1000

# What a CI system runs with the repository's secrets, and what lurus would obey on its next run.
_GUARDED = re.compile(
    r"(?is)\.(github|gitea|forgejo)(/(workflows|actions)(/.*)?)?"
    r"|\.(woodpecker|circleci|buildkite|lurus)(/.*)?"
    r"|\.?(gitlab-ci|woodpecker|drone|travis|azure-pipelines|bitbucket-pipelines)\.ya?ml"
    r"|Jenkinsfile|\.mcp\.json|\.claude(/settings[^/]*\.json)?|\.gitmodules"
)
_SUBMODULE_MODE = b"160000"


def refusal(problem: str) -> LurusError:
    problem = problem.encode(errors="replace").decode()  # it may name a file that is not UTF-8
    return LurusError("publish_refused", f"Nothing was pushed. {problem}")


def require_no_secret(patch: Path, folder: Path) -> None:
    """Refuse a patch with a secret file, or with a secret of our variables or of `folder`."""
    found = request_once("patch_secrets", patchFile=str(patch), cwd=str(folder))["paths"]
    if found:
        raise refusal(f"The change puts a secret into {safe_names(found)}. Make it by hand.")


def subject_of(reply: str, task: Task) -> str:
    """Return the reply's first line, fit for a commit. It can close no issue and skip no check."""
    first = reply.strip().partition("\n")[0].strip("#*\t ") or task.title or "Make a change"
    line = words.plain(" ".join(first.replace("`", "'").split()))
    line = line.replace("[", "(").replace("]", ")").replace("://", ":/").removesuffix(".")
    return line if len(line) <= MAX_SUBJECT_CHARS else f"{line[: MAX_SUBJECT_CHARS - 1]}…"


def message_of(subject: str, task: Task) -> str:
    return f"{subject}\n\nLurus-Task: {task.kind}\n"


def kind_in(message: str) -> str | None:
    """Return the kind of task that made a commit, or None if the commit is not ours."""
    found = re.search(r"(?m)^Lurus-Task: (\w+)$", message)
    return found[1] if found else None


class Publisher:
    """An empty repository of our own, in which nothing is ever checked out."""

    def __init__(self, folder: Path, remote: Remote, branch: str, parent: str) -> None:
        self._folder, self._remote, self._parent = folder, remote, parent
        self._git = Git(folder)
        self._branch = f"refs/heads/{branch}"
        self._git.create_for(parent)
        self._fetch(depth=1)
        if self.tip != parent:
            self._fetch(depth=MAX_NEWER_COMMITS)

    def _fetch(self, depth: int) -> None:
        command = ["fetch", "--quiet", "--no-tags", f"--depth={depth}", "--", self._remote.url]
        self._git.run(*command, self._branch, remote=self._remote)
        self.tip = self._git.text("rev-parse", "FETCH_HEAD^{commit}")

    def is_on_branch(self, commit: str) -> bool:
        return self._git.succeeds("merge-base", "--is-ancestor", commit, self.tip)

    def commit(self, patch: bytes, message: str, time: int) -> str:
        """Make the commit. The same result makes the same one, so a second push is none."""
        self._git.run("read-tree", self._parent)
        try:
            self._git.run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
        except LurusError as error:
            remedy = "Did another step change the folder?"
            raise refusal(f"The patch does not fit its commit: {error.message}. {remedy}") from None
        tree = self._git.text("write-tree")
        self._check(tree)
        identity = {}
        for role in ("GIT_AUTHOR", "GIT_COMMITTER"):
            identity[f"{role}_NAME"] = os.environ.get(f"{role}_NAME") or "lurus"
            identity[f"{role}_EMAIL"] = os.environ.get(f"{role}_EMAIL") or "lurus@bot.invalid"
            identity[f"{role}_DATE"] = f"@{time} +0000"
        command = ["commit-tree", "--no-gpg-sign", "-p", self._parent, tree]
        return self._git.text(*command, stdin=message.encode(), **identity)

    def _check(self, tree: str) -> None:
        """Judge the change by what git has made of the patch, and not by the patch's own words."""
        fields = self._git.run("diff-tree", "-r", "-z", self._parent, tree).split(b"\0")[:-1]
        changes = dict(zip(map(os.fsdecode, fields[1::2]), fields[::2], strict=True))
        if not changes:
            raise refusal("The patch changes nothing.")
        if guarded := [path for path in changes if _GUARDED.fullmatch(path)]:
            problem = f"The bot may not change what CI or lurus runs: {safe_names(guarded)}."
            raise refusal(f"{problem} Make that change by hand.")
        if nested := [path for path, row in changes.items() if _SUBMODULE_MODE in row[1:].split()]:
            raise refusal(f"The bot may not change a submodule: {safe_names(nested)}.")
        written = [path for path, row in changes.items() if not row.endswith(b"D")]
        if filtered := self._filtered(written):
            problem = (
                f"The bot cannot store files of Git LFS or another filter: {safe_names(filtered)}."
            )
            raise refusal(f"{problem} Make that change by hand.")
        as_text = self._folder / "as-text.patch"
        as_text.write_bytes(self._git.run("diff-tree", "-p", "--text", self._parent, tree))
        (empty := self._folder / "empty").mkdir()
        require_no_secret(as_text, empty)

    def _filtered(self, paths: list[str]) -> list[str]:
        listed = nul_ended(paths)
        found = self._git.run("check-attr", "--cached", "-z", "--stdin", "filter", stdin=listed)
        filters = zip(paths, found.split(b"\0")[2::3], strict=True)
        return [path for path, name in filters if name not in (b"unspecified", b"unset")]

    def push(self, commit: str, branch: str, expected: str) -> None:
        """Move a branch that stands at `expected`, or make it if that is empty.

        The lease is no force: the commit is a child of `expected`. It keeps a branch that
        somebody has just reset or deleted as they left it, which a plain push would not.
        """
        ref = f"refs/heads/{branch}"
        command = ["push", "--quiet", f"--force-with-lease={ref}:{expected}", "--"]
        self._git.run(*command, self._remote.url, f"{commit}:{ref}", remote=self._remote)
