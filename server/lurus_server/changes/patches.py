"""Copies a checkout for a client, merges a patch into one, and writes what a merge has made."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.restore import find_obstacles, locked, restore, restore_undoably
from lurus_server.changes.versions import (
    NO_COPY,
    PathEdit,
    Version,
    is_file,
    is_folder,
    read_listed,
    read_path,
    same,
    status_of,
)
from lurus_server.core.files import storing
from lurus_server.git import listing
from lurus_server.git.private import PatchRefused, copy_repository, patch_repository

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_server.git.private import Tree
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import ApplyRecord


async def copy_checkout(root: Path, copy: Path, private: Iterable[Path], scratch: Path) -> None:
    """Copy all but the `private` folders: the sandbox hides what is in them, but not a copy."""
    hidden = tuple(f"{each.relative_to(root)}/" for each in private if each.is_relative_to(root))
    copy.mkdir(mode=0o700)
    async with locked(root, scratch):  # so that no other batch's patch is half in it
        files = await listing.project_files(root, scratch)
        wanted = [name for name in files if not name.startswith(hidden)]
        await trio.to_thread.run_sync(_copy_files, root, copy, wanted)
    await copy_repository(root, copy, scratch)


def _copy_files(root: Path, copy: Path, names: list[str]) -> None:
    for name in names:
        trio.from_thread.check_cancelled()
        if status_of(f"{root}/{name}"):
            os.makedirs(os.path.dirname(f"{copy}/{name}"), exist_ok=True)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copy(f"{root}/{name}", f"{copy}/{name}", follow_symlinks=False)


async def apply_patch(
    patch: bytes,
    base: Tree,
    root: Path,
    scratch: Path,
    journal: Journal | None,
    *,
    maybe_applied: bool,
) -> list[str]:
    """Merge a patch that was made from `base` into a checkout, and return the changed paths.

    Without a `base`, the checkout's repository may hold it. With a `journal`, it can be undone.
    """
    async with (
        locked(root, scratch) as log,
        patch_repository(root, scratch, borrows=not base) as repository,
    ):
        try:
            names = await repository.paths_in(patch)
            found, tree = await trio.to_thread.run_sync(_read, root, names)
            await repository.store(now=tree, base=base)
            # A merge changes nothing the second time, but without its base a patch may fit twice.
            if maybe_applied and not base and await repository.is_applied(patch, "now"):
                return []
            if not await repository.merge(patch, "now"):
                return []
        except PatchRefused as error:
            files = ", ".join(error.conflicts)
            said = f"It conflicts in {files}." if files else f"Git says: {error}"
            raise conflict(said[:1000]) from None
        record: ApplyRecord = {"kind": "apply", "checkout": str(root), "edits": []}
        merged, receipt = repository.files, (journal, record) if journal else None
        edits = await trio.to_thread.run_sync(plan_edits, root, found, merged)
        await trio.to_thread.run_sync(write_edits, root, edits, merged, log, scratch, receipt)
        return sorted(name for name, edit in edits.items() if edit.is_of_file)


def conflict(cause: str) -> LurusError:
    return LurusError("patch_conflict", f"No part of the patch was applied. {cause}")


def _read(root: Path, names: Iterable[str]) -> tuple[dict[str, Version | None], Tree]:
    found: dict[str, Version | None] = {}
    tree: Tree = {}
    for name in names:
        if not {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/")):
            raise conflict(f"{name} is not a path among the project's files.")
        version, data = read_listed(f"{root}/{name}", root)
        found[name] = version
        if version and data is not None:
            tree[name] = version.mode, data
        elif is_file(version):
            raise conflict(f"{name}: {NO_COPY}")
    return found, tree


def plan_edits(root: Path, found: dict[str, Version | None], merged: Path) -> dict[str, PathEdit]:
    """Return the edits that make the files `found` in `root` like those in `merged`."""
    edits: dict[str, PathEdit] = {}
    for name, before in found.items():
        after, data = read_listed(f"{merged}/{name}", merged)
        if is_file(after) and data is None:
            raise conflict(f"{name}: {NO_COPY}")
        if before and after and stat.S_ISREG(before.mode) and stat.S_ISREG(after.mode):
            after = after._replace(mode=_permissions(before.mode, after.mode))
        if not same(before, after):
            edits[name] = PathEdit(f"{root}/{name}", before, after)
    for name in [name for name, edit in edits.items() if not edit.after]:
        for folder in map(str, Path(name).parents[:-1]):  # it goes with its last file, as in git
            if folder not in edits and not is_folder(read_path(f"{merged}/{folder}")[0]):
                edits[folder] = PathEdit(f"{root}/{folder}", read_path(f"{root}/{folder}")[0], None)
    blocked = find_obstacles(list(edits.values()), root)
    for name, edit in edits.items():
        if edit.path in blocked and edit.after:
            raise conflict(f"{name}: {blocked[edit.path]}")
    return {name: edit for name, edit in edits.items() if edit.path not in blocked}


def write_edits(
    root: Path,
    edits: dict[str, PathEdit],
    merged: Path,
    log: Path,
    scratch: Path,
    receipt: tuple[Journal, ApplyRecord] | None,
) -> None:
    """Make the edits, all or none, with one file's content in memory at a time. This blocks."""
    sources = {
        edit.after.digest: f"{merged}/{name}"
        for name, edit in edits.items()
        if edit.after and is_file(edit.after)
    }

    def content(version: Version) -> bytes | None:
        return read_path(sources[version.digest])[1]

    planned, linked = list(edits.values()), {edit.path for edit in edits.values()}
    with storing(root):
        if receipt:
            restore_undoably(planned, content, log, linked, *receipt, root, scratch)
        else:
            restore(planned, content, log, linked)


def _permissions(old: int, merged: int) -> int:
    """Keep a file's permissions but for the right to run it, which is all that a patch tells."""
    if (old ^ merged) & 0o100:
        return old | (old & 0o444) >> 2 if merged & 0o100 else old & ~0o111
    return old
