"""Finding a pull request's diff: in the checkout if it is that change, and otherwise through `gh`.

The checkout may be a stranger's, and its configuration can name programs for git to run. So git
only looks up names there, with every transport forbidden. Diffs are made and the remote is asked
from an empty repository of ours that borrows the checkout's objects. That also keeps a
.gitattributes file from hiding a change by calling it binary.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from lurus_protocol.errors import LurusError
from lurus_server.core.files import storing
from lurus_server.core.text import one_line
from lurus_server.process.children import Finished, run
from lurus_server.process.git import git, git_environment, make_private_repository

if TYPE_CHECKING:
    from collections.abc import Awaitable

    from lurus_server.core.workspace import Workspace
    from lurus_server.secrets.masking import Secrets

DEFAULT_BRANCH = "main"
MAX_DIFF_BYTES = 32 * 1024 * 1024
CONFIRM_SECONDS = 5
DIFF_SECONDS = 60
_GH_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
# The last two lead to the keyring in which `gh auth login` keeps its token.
_GH_SETTINGS = (
    "GH_HOST",
    "GH_REPO",
    "GH_CONFIG_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "XDG_RUNTIME_DIR",
)
_SSH_SETTINGS = ("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND")


class Diff(NamedTuple):
    data: bytes
    truncated: bool
    source: str  # where it is from, and whether that was confirmed


class _Unusable(Exception):
    """Why a source gives no diff, or no answer."""


class _Claim(NamedTuple):
    """What the forge says of the pull request. `head` is None if there is no such request."""

    witness: str
    head: str | None
    merge: str | None = None
    branch: str | None = None  # that it is to be merged into
    files: int | None = None


async def find_diff(number: int, base: str | None, workspace: Workspace, secrets: Secrets) -> Diff:
    secrets.add(_inherited(_GH_TOKENS).values())
    with storing(workspace.temp):
        folder = tempfile.TemporaryDirectory(dir=workspace.temp)
    with folder:
        finder = _Finder(number, base, workspace.root, Path(folder.name), secrets)
        try:
            return await finder.local()
        except _Unusable as error:
            passed_over = f"`{finder.command}` {error}"
        try:
            return await finder.hosted(passed_over)
        except _Unusable as error:
            raise LurusError(
                "no_diff",
                f"No diff for pull request {number}: {passed_over}, and `gh pr diff {number}` "
                f"{error}. Check out the pull request with its history, name its base with "
                "--base, or install `gh` and log in.",
            ) from None


class _Finder:
    def __init__(
        self, number: int, base: str | None, root: Path, empty: Path, secrets: Secrets
    ) -> None:
        self._number = number
        self._base = base or f"origin/{DEFAULT_BRANCH}"
        self._base_given = bool(base)
        self._root = root
        self._empty = empty
        self._secrets = secrets
        self.command = f"git diff {one_line(self._base)}...HEAD"

    async def local(self) -> Diff:
        head, *parents = (await self._look_up("rev-list", "--parents", "-n1", "HEAD", "--")).split()
        objects = self._root / await self._look_up("rev-parse", "--git-path", "objects")
        try:
            fork = await self._look_up("merge-base", "--end-of-options", self._base, head)
        except _Unusable as error:
            raise _Unusable(f"finds no common commit: it {error}") from None
        with storing(self._empty):
            make_private_repository(self._empty, sha256=len(head) == 64)
        options = ["-r", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv"]
        env = {"GIT_DIR": str(self._empty), "GIT_OBJECT_DIRECTORY": str(objects)}
        diff = await self._git("diff-tree", *options, fork, head, env=env)
        if not diff.stdout:
            raise _Unusable("is empty")
        claim = await self._ask_gh() or await self._ask_remote()
        if claim is None:
            status = "not confirmed: neither `gh` nor the remote could say what that request holds"
        elif objection := self._objection(claim, head, parents, fork, diff):
            raise _Unusable(f"is another change ({claim.witness} says that {objection})")
        else:
            status = f"confirmed by {claim.witness}"
        return Diff(diff.stdout, diff.truncated, f"`{self.command}`, {status}")

    async def hosted(self, passed_over: str) -> Diff:
        diff = await self._gh("diff", timeout=DIFF_SECONDS)
        if not diff.stdout.startswith(b"diff --git "):
            raise _Unusable("printed no diff")
        source = f"`gh pr diff {self._number}`, confirmed by its number; {passed_over}"
        return Diff(diff.stdout, diff.truncated, source)

    def _objection(
        self, claim: _Claim, head: str, parents: list[str], fork: str, diff: Finished
    ) -> str | None:
        if claim.head is None:
            return "there is no such pull request"
        # CI checks out a trial merge, which the forge remakes whenever the base moves.
        merged = head != claim.head and (head == claim.merge or parents[1:] == [claim.head])
        if head != claim.head and not merged:
            return f"its head is {claim.head[:12]}, not {head[:12]}"
        if self._base_given:
            return None
        if claim.branch not in (None, DEFAULT_BRANCH):
            return f"its base is {one_line(str(claim.branch))}"
        # A base that was not fetched lately brings other people's commits into the diff.
        if merged and parents[:1] != [fork]:
            return f"it starts from another commit than {self._base}"
        # A file that becomes a link has two sections, under one heading.
        files = len({line for line in diff.stdout.split(b"\n") if line.startswith(b"diff --git ")})
        if claim.files not in (None, files) and not diff.truncated:
            return f"the number of changed files is {claim.files}, not {files}"
        return None

    async def _ask_gh(self) -> _Claim | None:
        try:
            fields = "headRefOid,baseRefName,changedFiles"
            view = orjson.loads((await self._gh("view", "--json", fields)).stdout)
            head, branch, files = (
                view["headRefOid"],
                view.get("baseRefName"),
                view.get("changedFiles"),
            )
        except _Unusable as error:
            absent = "Could not resolve to a PullRequest" in str(error)
            return _Claim("`gh`", None) if absent else None
        except (ValueError, LookupError, TypeError):
            return None
        return _Claim("`gh`", str(head), branch=branch, files=files)

    async def _ask_remote(self) -> _Claim | None:
        head, merge = (f"refs/pull/{self._number}/{name}" for name in ("head", "merge"))
        env = {"GIT_DIR": str(self._empty), "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
        try:
            url = await self._look_up("config", "--get", "remote.origin.url")
            env |= _inherited(_SSH_SETTINGS)
            answer = await self._git(
                "ls-remote", "--", url, head, merge, env=env, timeout=CONFIRM_SECONDS
            )
        except _Unusable:
            return None
        rows = (line.partition("\t") for line in answer.stdout.decode(errors="replace").split("\n"))
        refs = {name: commit for commit, _, name in rows}
        # Silence proves nothing: a mirror or a fork has no such refs.
        return _Claim("the remote", refs[head], refs.get(merge)) if head in refs else None

    async def _look_up(self, *arguments: str) -> str:
        return os.fsdecode((await self._git(*arguments, env={})).stdout).removesuffix("\n")

    async def _git(
        self, *arguments: str, env: dict[str, str], timeout: float = DIFF_SECONDS
    ) -> Finished:
        running = git(*arguments, cwd=self._root, env=env, timeout=timeout, limit=MAX_DIFF_BYTES)
        return await self._succeed(running, timeout)

    async def _gh(self, verb: str, *options: str, timeout: float = CONFIRM_SECONDS) -> Finished:
        quiet = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
        env = git_environment() | _inherited(_GH_TOKENS + _GH_SETTINGS) | quiet
        argv = ["gh", "pr", verb, str(self._number), *options]
        running = run(argv, cwd=self._root, env=env, timeout=timeout, limit=MAX_DIFF_BYTES)
        return await self._succeed(running, timeout)

    async def _succeed(self, running: Awaitable[Finished], timeout: float) -> Finished:
        """Waits for a program, and turns any failure into `_Unusable`."""
        try:
            done = await running
        except OSError as error:
            raise _Unusable(f"cannot start ({error.strerror})") from None
        if done.code is None:
            raise _Unusable(f"took over {timeout} s")
        if done.code:
            stderr = one_line(self._secrets.mask(done.stderr.decode(errors="replace")))
            raise _Unusable(f"failed ({stderr or f'exit {done.code}'})")
        return done


def _inherited(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
