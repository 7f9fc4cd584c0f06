"""Finds a pull request's diff: in the checkout if it is that change, and otherwise through `gh`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

import orjson

from lurus_protocol.errors import LurusError
from lurus_server.core.text import one_line
from lurus_server.process.children import Finished, run
from lurus_server.process.git import git_environment
from lurus_server.session.git_diffs import DIFF_SECONDS, MAX_DIFF_BYTES, Diff, Unusable

if TYPE_CHECKING:
    from lurus_server.session.git_diffs import Checkout

DEFAULT_BRANCH = "main"
CONFIRM_SECONDS = 5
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


class _Claim(NamedTuple):
    """What the forge says of the pull request. `head` is None if there is no such request."""

    witness: str
    head: str | None
    merge: str | None = None
    branch: str | None = None  # that it is to be merged into
    files: int | None = None


async def find_diff(
    number: int, base: str | None, checkout: Checkout, *, of_head: bool = False
) -> Diff:
    """Return the diff. With `of_head`, never that of a trial merge, whose line numbers differ."""
    checkout.secrets.add(_inherited(_GH_TOKENS).values())
    finder = _Finder(number, base, checkout)
    try:
        return await finder.local(of_head)
    except Unusable as error:
        passed_over = f"`{finder.command}` {error}"
    try:
        return await finder.hosted(passed_over, of_head)
    except Unusable as error:
        raise LurusError(
            "no_diff",
            f"No diff for pull request {number}: {passed_over}, and `gh pr diff {number}` "
            f"{error}. Check out the pull request with its history, name its base with "
            "--base, or install `gh` and log in.",
        ) from None


class _Finder:
    def __init__(self, number: int, base: str | None, checkout: Checkout) -> None:
        self._number = number
        self._base = base or f"origin/{DEFAULT_BRANCH}"
        self._base_given = bool(base)
        self._checkout = checkout
        self.command = f"git diff {one_line(self._base)}...HEAD"

    async def local(self, of_head: bool) -> Diff:
        checkout = self._checkout
        head, *parents = (await checkout.ask("rev-list", "--parents", "-n1", "HEAD", "--")).split()
        fork = await checkout.fork(self._base, head)
        diff = await checkout.diff(fork, head)
        if not diff.stdout:
            raise Unusable("is empty")
        claim = await self._ask_gh() or await self._ask_remote()
        if claim is None:
            status = "not confirmed: neither `gh` nor the remote could say what that request holds"
        elif objection := self._objection(claim, head, parents, fork, diff):
            raise Unusable(f"is another change ({claim.witness} says that {objection})")
        else:
            status = f"confirmed by {claim.witness}"
        if of_head and claim and claim.head and claim.head != head:
            head, fork = claim.head, await checkout.fork(self._base, claim.head)
            diff = await checkout.diff(fork, head)
        return Diff(diff.stdout, diff.truncated, f"`{self.command}`, {status}", fork, head)

    async def hosted(self, passed_over: str, of_head: bool) -> Diff:
        diff = await self._gh("diff", timeout=DIFF_SECONDS)
        if not diff.stdout.startswith(b"diff --git "):
            raise Unusable("printed no diff")
        source = f"`gh pr diff {self._number}`, confirmed by its number; {passed_over}"
        claim = await self._ask_gh() if of_head else None
        return Diff(diff.stdout, diff.truncated, source, None, claim.head if claim else None)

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
        except Unusable as error:
            absent = "Could not resolve to a PullRequest" in str(error)
            return _Claim("`gh`", None) if absent else None
        except (ValueError, LookupError, TypeError):
            return None
        return _Claim("`gh`", str(head), branch=branch, files=files)

    async def _ask_remote(self) -> _Claim | None:
        head, merge = (f"refs/pull/{self._number}/{name}" for name in ("head", "merge"))
        env = {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", **_inherited(_SSH_SETTINGS)}
        try:
            url = await self._checkout.ask("config", "--get", "remote.origin.url")
            answer = await self._checkout.private(
                "ls-remote", "--", url, head, merge, env=env, timeout=CONFIRM_SECONDS
            )
        except Unusable:
            return None
        rows = (line.partition("\t") for line in answer.stdout.decode(errors="replace").split("\n"))
        refs = {name: commit for commit, _, name in rows}
        # Silence proves nothing: a mirror or a fork has no such refs.
        return _Claim("the remote", refs[head], refs.get(merge)) if head in refs else None

    async def _gh(self, verb: str, *options: str, timeout: float = CONFIRM_SECONDS) -> Finished:
        quiet = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
        env = git_environment() | _inherited(_GH_TOKENS + _GH_SETTINGS) | quiet
        argv = ["gh", "pr", verb, str(self._number), *options]
        root = self._checkout.root
        running = run(argv, cwd=root, env=env, timeout=timeout, limit=MAX_DIFF_BYTES)
        return await self._checkout.succeed(running, timeout)


def _inherited(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
