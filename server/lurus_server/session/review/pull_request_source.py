"""Finds a pull request's diff: in the checkout, at the remote, or through `gh`."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import orjson
import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.text import one_line
from lurus_server.git.diffs import (
    DIFF_SECONDS,
    MAX_DIFF_BYTES,
    BaseBranch,
    Checkout,
    Diff,
    Unusable,
)
from lurus_server.git.run import git_environment
from lurus_server.process.children import Finished, run
from lurus_server.process.environment import named_variables
from lurus_server.secrets.masking import Secrets

DEFAULT_BRANCH = "main"
CONFIRM_SECONDS = 5
_GH_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
# The last two lead to the keyring in which `gh auth login` keeps its token.
_GH_SETTINGS = (
    "GH_HOST", "GH_REPO", "GH_CONFIG_DIR", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR",
)  # fmt: skip
_FETCHED = "refs/lurus/base"


class _Claim(NamedTuple):
    """The forge's account of the pull request. `head` is None if there is no such request."""

    witness: str
    head: str | None
    merge: str | None = None
    branch: str | None = None  # that it is to be merged into
    files: int | None = None


async def find_diff(
    number: int, base: str | None, checkout: Checkout, secrets: Secrets, *, of_head: bool = False
) -> Diff:
    """Return the diff. With `of_head`, never that of a trial merge, whose line numbers differ."""
    secrets.add(named_variables(_GH_TOKENS).values())
    finder = _DiffFinder(number, base, checkout, of_head=of_head)
    await finder.ask_forge()
    others = [
        (f"fetching refs/pull/{number}/head", finder.from_remote),
        (f"`gh pr diff {number}`", finder.from_gh),
    ]
    # Only a fetch brings the commits, but for a shallow clone it brings the whole history too.
    if finder.is_shallow:
        others.reverse()
    passed_over: list[str] = []
    for name, source in [(f"`{finder.command}`", finder.from_checkout), *others]:
        try:
            diff = await source()
        except Unusable as error:
            passed_over.append(f"{name} {error}")
        else:
            said = "; ".join([diff.source, *passed_over[:1]])
            return diff._replace(source=said, description=finder.description)
    raise LurusError(
        "no_diff",
        f"No diff for pull request {number}: {'; '.join(passed_over)}. Check out the pull request "
        "with its history, name its base with --base, or install `gh` and log in.",
    )


class _DiffFinder:
    """The three sources of one pull request's diff."""

    def __init__(self, number: int, base: str | None, checkout: Checkout, *, of_head: bool) -> None:
        self._number, self._of_head = number, of_head
        self._base = base or f"origin/{DEFAULT_BRANCH}"
        self._base_given = bool(base)
        self._checkout = checkout
        self._head_ref, self._merge_ref = f"refs/pull/{number}/head", f"refs/pull/{number}/merge"
        self._claim: _Claim | None = None
        self._remote_refs: dict[str, str] | None = None  # until the remote has answered
        # A chat should open soon, but a review of the wrong change would pass a gate.
        self._confirm_seconds = DIFF_SECONDS if of_head else CONFIRM_SECONDS
        self.command = f"git diff {one_line(self._base)}...HEAD"
        self.description = ""
        self.is_shallow = False

    async def ask_forge(self) -> None:
        with contextlib.suppress(Unusable):  # `gh` needs no checkout
            self.is_shallow = await self._checkout.is_shallow()
        self._claim = await self._ask_gh() or await self._ask_remote()

    async def from_checkout(self) -> Diff:
        checkout, claim = self._checkout, self._claim
        head, *parents = (await checkout.ask("rev-list", "--parents", "-n1", "HEAD", "--")).split()
        base = await checkout.find_base(self._base)
        diff = await checkout.diff_from_fork(base, head, f"`{self.command}`")
        if not diff.data:
            raise Unusable("is empty")
        if not claim:
            doubt = "not confirmed: neither `gh` nor the remote could say what that request holds"
            return diff._replace(source=f"{diff.source}, {doubt}", is_confirmed=False)
        if mismatch := self._find_mismatch(claim, diff, parents):
            raise Unusable(f"is another change ({claim.witness} says that {mismatch})")
        source = f"{diff.source}, confirmed by {claim.witness}"
        if self._of_head and claim.head and claim.head != head:
            return await checkout.diff_from_fork(base, claim.head, source)
        return diff._replace(source=source)

    async def from_remote(self) -> Diff:
        checkout, refs, claim = self._checkout, await self._list_remote(), self._claim
        if not (head := refs.get(self._head_ref)):
            raise Unusable("finds no such name at `origin`")
        if claim and head != claim.head:  # `origin` may be a fork, with requests of its own
            raise Unusable("gives another change than `gh` knows")
        source = f"the remote's {self._head_ref}"
        if self._base_given:
            base = await checkout.find_base(self._base)
            await checkout.fetch(self._head_ref)
        elif claim and (branch := claim.branch):
            base = await self._fetch_with_base(f"refs/heads/{branch}", f"origin/{branch}")
        elif merged_into := await self._base_of_trial_merge(head):
            base = merged_into
        else:
            default = "HEAD" if "HEAD" in refs else f"refs/heads/{DEFAULT_BRANCH}"
            base = await self._fetch_with_base(default, "the remote's default branch")
            source += ", against its default branch (name another with --base)"
        diff = await checkout.diff_from_fork(base, head, source)
        if not diff.data:
            raise Unusable("gives no change")
        return diff

    async def from_gh(self) -> Diff:
        done = await self._gh(DIFF_SECONDS, "diff")
        if not done.stdout.startswith(b"diff --git "):
            raise Unusable("printed no diff")
        source = f"`gh pr diff {self._number}`, confirmed by its number"
        claim, base = self._claim, None
        if claim and claim.branch:
            with contextlib.suppress(Unusable):
                base = await self._checkout.find_base(f"origin/{claim.branch}")
        return Diff(done.stdout, done.truncated, source, None, claim.head if claim else None, base)

    async def _fetch_with_base(self, ref: str, name: str) -> BaseBranch:
        await self._checkout.fetch(self._head_ref, f"+{ref}:{_FETCHED}")
        return BaseBranch(name, await self._checkout.ask_privately("rev-parse", _FETCHED))

    async def _base_of_trial_merge(self, head: str) -> BaseBranch | None:
        """Return what the forge has merged the head into, unless that merge is of an older head."""
        if self._merge_ref not in await self._list_remote():
            return None
        merge = await self._fetch_with_base(self._merge_ref, "the pull request's base")
        parents = (await self._checkout.ask_privately("rev-parse", f"{merge.commit}^@")).split()
        return merge._replace(commit=parents[0]) if parents[1:] == [head] else None

    def _find_mismatch(self, claim: _Claim, diff: Diff, parents: list[str]) -> str | None:
        """Return why the checkout's diff is not the pull request's, if it is not."""
        head = diff.head or ""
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
        if merged and parents[:1] != [diff.fork]:
            return f"it starts from another commit than {self._base}"
        # A file that becomes a link has two sections, under one heading.
        files = len({line for line in diff.data.split(b"\n") if line.startswith(b"diff --git ")})
        if claim.files not in (None, files) and not diff.truncated:
            return f"the number of changed files is {claim.files}, not {files}"
        return None

    async def _ask_gh(self) -> _Claim | None:
        try:
            fields = "headRefOid,baseRefName,changedFiles,title,body"
            done = await self._gh(self._confirm_seconds, "view", "--json", fields)
            view = orjson.loads(done.stdout)
            branch, files = view.get("baseRefName"), view.get("changedFiles")
            texts = str(view.get("title") or ""), str(view.get("body") or "")
            self.description = await trio.to_thread.run_sync(_description, *texts)
            return _Claim("`gh`", str(view["headRefOid"]), branch=branch, files=files)
        except Unusable as error:
            absent = "Could not resolve to a PullRequest" in str(error)
            return _Claim("`gh`", None) if absent else None
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    async def _ask_remote(self) -> _Claim | None:
        try:
            refs = await self._list_remote(self._confirm_seconds)
        except Unusable:
            return None
        # Silence proves nothing: a mirror or a fork has no such refs.
        if self._head_ref not in refs:
            return None
        return _Claim("the remote", refs[self._head_ref], refs.get(self._merge_ref))

    async def _list_remote(self, timeout: float = DIFF_SECONDS) -> dict[str, str]:
        """Return the commits of the request's references at `origin`, and of its HEAD."""
        if self._remote_refs is None:
            if "origin" not in self._checkout.remotes.urls:
                raise Unusable("finds no remote named `origin`")
            asked = ("origin", self._head_ref, self._merge_ref, "HEAD")
            answer = await self._checkout.ask_privately("ls-remote", *asked, timeout=timeout)
            rows = (line.partition("\t") for line in answer.split("\n"))
            self._remote_refs = {name: commit for commit, _, name in rows}
        return self._remote_refs

    async def _gh(self, timeout: float, verb: str, *options: str) -> Finished:
        quiet = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"}
        env = git_environment() | named_variables(_GH_TOKENS + _GH_SETTINGS) | quiet
        argv = ["gh", "pr", verb, str(self._number), *options]
        root = self._checkout.root
        running = run(argv, cwd=root, env=env, timeout=timeout, limit=MAX_DIFF_BYTES)
        return await self._checkout.require_success(running, timeout)


def _description(title: str, body: str) -> str:
    """Return what a reader of the page sees. Anything else could tell the model what it likes."""
    from lurus_protocol.visible import visible_text, visible_title  # slow to load, seldom needed

    return f"{visible_title(title)}\n\n{visible_text(body)}".strip()
