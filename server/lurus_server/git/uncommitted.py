"""Makes the diff of a checkout's uncommitted work, in an index of our own."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from functools import cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import trio

from lurus_server.core.text import one_line
from lurus_server.git.diffs import BaseBranch, Checkout, Diff, Unusable
from lurus_server.git.listing import is_dependency_folder, names, nul_ended, untracked_dependencies
from lurus_server.git.settings import disarming_settings

MAX_FILE_BYTES = 8 * 1024 * 1024  # of an uncommitted file, which is copied to be compared
_STAGING = {
    "core.splitIndex": "false",  # which would write beside the user's index
    "core.sparseCheckout": "false",
    "core.safecrlf": "false",
    "core.looseCompression": "0",
}


class Uncommitted(NamedTuple):
    """The uncommitted change, and what it does not show."""

    diff: Diff
    skipped: dict[str, str]  # why, by path
    notes: list[str]


class _Tracked(NamedTuple):
    """A tracked path that `git status` lists."""

    committed: str  # its blob in HEAD
    staged: str  # its mode and blob in the index, if they are not HEAD's
    differs_on_disk: bool  # from the index


class _Status(NamedTuple):
    """What `git status` says of one working tree, without looking into its submodules."""

    paths: list[str]
    tracked: dict[str, _Tracked]
    settings: dict[str, str]  # which switch the repository's programs off
    warnings: str
    truncated: bool


async def diff_uncommitted(checkout: Checkout) -> Uncommitted:
    """Return the change from HEAD to the files on disk, or to the index where only that differs."""
    root, head = checkout.root, await checkout.find_commit("HEAD")
    status = await _status(checkout, root)
    dependencies = await _find_dependencies(checkout, status.paths)
    paths = [path for path in status.paths if not path.startswith(dependencies)]
    filters = await _find_filters(checkout, paths)
    skipped = await trio.to_thread.run_sync(_find_unfit, root, paths, filters)
    paths = [path for path in paths if path not in skipped]
    for path in await trio.to_thread.run_sync(_unchanged_in_lfs, root, status, filters):
        del skipped[path]
    skipped |= dict.fromkeys(dependencies, "untracked dependencies")
    for path in await _changed_submodules(checkout, root):
        skipped[f"{path}/"] = "uncommitted work in a submodule"

    objects = str(checkout.private / "objects")
    env = {"GIT_WORK_TREE": str(root), "GIT_OBJECT_DIRECTORY": objects, **checkout.index}
    staging: Any = {"env": env, "settings": status.settings}
    start = head or await checkout.ask("write-tree", **staging)
    await checkout.run("read-tree", start, **staging)
    flags = ["--add", "--remove", "--replace", "-z", "--stdin"]
    await checkout.run("update-index", *flags, stdin=nul_ended(paths), **staging)
    flags = ["--cached", "--name-only", "-z", "--ignore-submodules=none"]
    on_disk = set(names((await checkout.run("diff-index", *flags, start, **staging)).stdout))
    staged = {p: each for p in paths if (each := status.tracked.get(p)) and each.staged}
    if only_staged := [path for path in staged if path not in on_disk]:
        entries = nul_ended(f"{staged[path].staged}\t{path}" for path in only_staged)
        await checkout.run("update-index", "-z", "--index-info", stdin=entries, **staging)
    tree = await checkout.ask("write-tree", "--missing-ok", **staging)
    diff = await checkout.diff(start, tree, "the uncommitted change")

    notes = [f"Git warns: {one_line(status.warnings, 500)}"] if status.warnings else []
    notes += [
        f"Reviewed as it is staged, since the file on disk is unchanged: {p}" for p in only_staged
    ]
    for path in sorted(on_disk):
        if path in staged and staged[path].differs_on_disk:
            notes.append(f"Reviewed as it is on disk, which is not what is staged: {path}")
        if f"filter.{filters.get(path)}.clean" in status.settings:
            notes.append(f"Compared without the repository's filter {filters[path]}: {path}")
    base = BaseBranch("HEAD", head) if head else None
    truncated = diff.truncated or status.truncated
    return Uncommitted(
        diff._replace(truncated=truncated, fork=head, head=None, base=base), skipped, notes
    )


async def uncommitted_paths(checkout: Checkout) -> list[str]:
    """Return the paths that hold uncommitted work, without comparing their lines."""
    root = checkout.root
    status = await _status(checkout, root)
    filters = await _find_filters(checkout, status.paths)
    unchanged = await trio.to_thread.run_sync(_unchanged_in_lfs, root, status, filters)
    dependencies = await _find_dependencies(checkout, status.paths)
    paths = {*status.paths, *await _changed_submodules(checkout, root)} - unchanged
    return sorted(path for path in paths if not path.startswith(dependencies))


async def _status(checkout: Checkout, tree: Path) -> _Status:
    settings = await disarming_settings(tree) | _STAGING
    flags = ["--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty"]
    env = {"GIT_WORK_TREE": str(tree)}
    done = await checkout.run("status", *flags, cwd=tree, env=env, settings=settings)
    paths, tracked = set(), {}
    for row in names(done.stdout):
        if row.startswith("1 "):
            _, state, _, _, mode, _, committed, blob, path = row.split(" ", 8)
            staged = "" if state[0] == "." else f"{mode} {blob}"
            tracked[path] = _Tracked(committed, staged, differs_on_disk=state[1] != ".")
        elif row.startswith("u "):  # in conflict
            paths.add(row.split(" ", 10)[10])
        elif row.startswith("? "):
            paths.add(row[2:])
    warnings = done.stderr.decode(errors="replace")
    return _Status(sorted({*paths, *tracked}), tracked, settings, warnings, done.truncated)


async def _changed_submodules(checkout: Checkout, tree: Path) -> list[str]:
    """Return the submodules with uncommitted work. Git's own look would run their filters."""
    env = {"GIT_WORK_TREE": str(tree)}
    index = (await checkout.run("ls-files", "--stage", "-z", cwd=tree, env=env)).stdout
    changed = []
    for name in re.findall(rb"(?:^|\0)160000 \w+ 0\t([^\0]+)", index):
        inner = tree / (path := os.fsdecode(name))
        is_checked_out = os.path.exists(inner / ".git") and inner.resolve() == tree.resolve() / path
        if is_checked_out and (
            (await _status(checkout, inner)).paths or await _changed_submodules(checkout, inner)
        ):
            changed.append(path)
    return changed


async def _find_filters(checkout: Checkout, paths: list[str]) -> dict[str, str]:
    """Return the name of the filter through which git stores each path that has one."""
    if not paths:
        return {}
    env = {"GIT_WORK_TREE": str(checkout.root)}
    done = await checkout.run(
        "check-attr", "-z", "--stdin", "filter", env=env, stdin=nul_ended(paths)
    )
    fields = names(done.stdout)
    pairs = zip(fields[::3], fields[2::3], strict=False)
    return {path: name for path, name in pairs if name not in ("unspecified", "unset")}


def _unchanged_in_lfs(root: Path, status: _Status, filters: dict[str, str]) -> set[str]:
    """Return the files that only seem changed, because Git LFS was switched off to compare them."""
    return {
        path
        for path, entry in status.tracked.items()
        if filters.get(path) == "lfs" and not entry.staged
        if _has_lfs_pointer(root / path, entry.committed)
    }


def _has_lfs_pointer(file: Path, blob: str) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with open(file, "rb") as content:
        digest, size = hashlib.file_digest(content, "sha256").hexdigest(), content.tell()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n"
    stored = f"blob {len(pointer)}\0{pointer}".encode()
    return blob == hashlib.new("sha1" if len(blob) == 40 else "sha256", stored).hexdigest()


def _find_unfit(root: Path, paths: list[str], filters: dict[str, str]) -> dict[str, str]:
    """Return why git cannot compare some of the paths."""
    reasons = {p: "in Git LFS" if filters.get(p) == "lfs" else _unfitness(root, p) for p in paths}
    return {path: reason for path, reason in reasons.items() if reason}


def _unfitness(root: Path, path: str) -> str | None:
    if path.endswith("/"):
        return "another repository"
    try:
        facts = os.lstat(root / path)
    except PermissionError:
        return "unreadable"
    except OSError:  # it is deleted
        return None
    if stat.S_ISLNK(facts.st_mode) or stat.S_ISDIR(facts.st_mode):
        return None
    if not stat.S_ISREG(facts.st_mode):
        return "not a regular file"
    if not os.access(root / path, os.R_OK):
        return "unreadable"
    return f"over {MAX_FILE_BYTES >> 20} MiB" if facts.st_size > MAX_FILE_BYTES else None


async def _find_dependencies(checkout: Checkout, paths: list[str]) -> tuple[str, ...]:
    """Return the untracked folders of dependencies that hold the paths, each with a slash."""
    folders = await trio.to_thread.run_sync(_outermost_dependency_folders, checkout.root, paths)
    try:
        untracked = await untracked_dependencies(checkout.root, checkout.private, folders)
    except OSError as error:
        raise Unusable(f"cannot list the tracked files ({error})") from None
    return tuple(f"{name}/" for name in untracked)


def _outermost_dependency_folders(root: Path, paths: list[str]) -> set[str]:
    holds_dependencies = cache(lambda name: is_dependency_folder(f"{root}/{name}"))
    found: set[str] = set()
    for folder in set(map(os.path.dirname, paths)) - {""}:
        from_the_top = accumulate(folder.split("/"), os.path.join)
        found.update(islice(filter(holds_dependencies, from_the_top), 1))
    return found
