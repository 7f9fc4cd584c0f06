"""Asks a worktree's own repository where HEAD has gone, and what was put aside on the way."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from lurus_server.git import listing
from lurus_server.git.layout import HEAD_LOG, STASH_LOG, read_start
from lurus_server.git.trees import Entries, parse_entries


class Position(NamedTuple):
    """Where a repository stood at one time."""

    commit: str  # "" if there was none
    branch: str  # "" if HEAD was detached
    tips: list[str]  # what its references named
    log_bytes: int  # the length of HEAD's log


class Moves(NamedTuple):
    """What has happened to HEAD since a position."""

    has_stashed: bool  # or reset, which is the only trace of a stash that was popped or dropped
    holds_work: bool  # in a stash, or on a branch that was left
    has_checked_out: bool
    has_switched: bool  # to another commit, which takes away the files of the one before
    # After a switch that left the position's commit behind: the commit on which the new work
    # stands, or "" if it stands on none.
    other_base: str | None


async def position(root: Path, scratch: Path) -> Position:
    tips = await listing.ask(root, scratch, "for-each-ref", "--format=%(objectname)")
    commit, branch = listing.head_commit(root), await _branch(root, scratch)
    return Position(commit, branch, sorted({*tips.decode().split()}), len(_log(root)))


async def moves_since(start: Position, root: Path, scratch: Path) -> Moves:
    log, commit = _log(root)[start.log_bytes :], listing.head_commit(root)
    holds_stash = (root / STASH_LOG).exists()
    has_stashed = holds_stash or b"\treset: moving to HEAD\n" in log
    other_base = None
    # A branch that was itself amended, rebased or reset has lost its commits on purpose.
    has_moved = start.commit and commit != start.commit
    if has_moved and (not start.branch or await _branch(root, scratch) != start.branch):
        if not commit:
            other_base = ""
        elif await _commits(root, scratch, [start.commit], [commit], "-1"):
            old = [start.commit, *start.tips]
            new = await _commits(root, scratch, [commit], old, "--first-parent", "--parents")
            other_base = "".join(new[-1].split()[1:2]) if new else commit
    checkouts = [row.split()[:2] for row in log.split(b"\n") if b"\tcheckout: moving" in row]
    has_switched = any(before != after for before, after in checkouts)
    holds_work = holds_stash or (has_switched and await has_work_elsewhere(start, root, scratch))
    return Moves(has_stashed, holds_work, bool(checkouts), has_switched, other_base)


async def has_work_elsewhere(start: Position, root: Path, scratch: Path) -> bool:
    """Tell whether a stash or another branch holds new commits that HEAD lacks."""
    known = [listing.head_commit(root), start.commit, *start.tips]
    return bool(await _commits(root, scratch, [], known, "-1", "--branches", "--glob=refs/stash*"))


async def changes_elsewhere(start: Position, root: Path, scratch: Path) -> dict[str, Entries]:
    """Return what the new commits that HEAD lacks have made of files, for each branch and stash."""
    known, tips = {listing.head_commit(root), start.commit, *start.tips}, {}
    listed = await listing.ask(root, scratch, "for-each-ref", "--format=%(objectname) %(refname)")
    for row in listed.decode(errors="replace").split("\n")[:-1]:
        commit, _, name = row.partition(" ")
        if name.startswith("refs/heads/"):
            tips[name.removeprefix("refs/heads/")] = commit
        elif name.startswith("refs/remotes/"):
            known.add(commit)
        elif name == "refs/stash":
            stashes = await _commits(root, scratch, [], [], "--walk-reflogs", name)
            tips |= {f"stash@{{{number}}}": each for number, each in enumerate(stashes)}

    async def entries(commits: list[str]) -> Entries:
        trees = [await listing.ask(root, scratch, "ls-tree", "-rz", each) for each in commits]
        return parse_entries(b"".join(trees))

    found = {}
    for name, tip in tips.items():
        flags = ("--first-parent", "--parents")
        if tip not in known and (new := await _commits(root, scratch, [tip], [*known], *flags)):
            untracked = new[0].split()[3:] if name.startswith("stash@{") else []
            old, last = await entries(new[-1].split()[1:2]), await entries([tip, *untracked])
            found[name] = {n: last.get(n) for n in old | last if old.get(n) != last.get(n)}
    return found


async def _commits(
    root: Path, scratch: Path, wanted: list[str], known: list[str], *flags: str
) -> list[str]:
    asked = "".join(f"{name}\n" for name in (*wanted, *(f"^{each}" for each in known if each)))
    arguments = ("rev-list", "--ignore-missing", *flags, "--stdin")
    listed = await listing.ask(root, scratch, *arguments, stdin=asked.encode())
    return listed.decode().splitlines()


async def _branch(root: Path, scratch: Path) -> str:
    name = await listing.ask(root, scratch, "symbolic-ref", "--quiet", "HEAD")
    return name.decode(errors="replace").strip()


def _log(root: Path) -> bytes:
    return read_start(root / HEAD_LOG)
