"""Copies a checkout as it is now, for work that must not touch it."""

from __future__ import annotations

import contextlib
import os
import shutil
from typing import TYPE_CHECKING

import trio

from lurus_server.checkpoints import listing
from lurus_server.checkpoints.restore import locked
from lurus_server.checkpoints.versions import status_of
from lurus_server.process.git import make_private_repository

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path


async def copy_checkout(root: Path, copy: Path, private: Iterable[Path], scratch: Path) -> None:
    """Leave out the `private` folders: the sandbox hides what is in them, but not a copy."""
    hidden = tuple(f"{each.relative_to(root)}/" for each in private if each.is_relative_to(root))
    copy.mkdir(mode=0o700)
    async with locked(root, scratch):  # so that no other batch's patch is half in it
        files = await listing.project_files(root, scratch)
        wanted = [name for name in files if not name.startswith(hidden)]
        await trio.to_thread.run_sync(_copy_files, root, copy, wanted)
    if folders := listing.git_folders(root):
        refs = await listing.ask(root, scratch, "for-each-ref", "--format=%(objectname) %(refname)")
        branch = await listing.ask(root, scratch, "symbolic-ref", "--quiet", "HEAD")
        head = (
            b"ref: " + branch if branch else await listing.ask(root, scratch, "rev-parse", "HEAD")
        )
        (copy / ".git").mkdir()
        make_private_repository(copy / ".git", sha256=listing.uses_sha256(root))
        await trio.to_thread.run_sync(_copy_repository, *folders, copy / ".git", head, refs)


def _copy_files(root: Path, copy: Path, names: list[str]) -> None:
    for name in names:
        trio.from_thread.check_cancelled()
        if status_of(f"{root}/{name}"):
            os.makedirs(os.path.dirname(f"{copy}/{name}"), exist_ok=True)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copy(f"{root}/{name}", f"{copy}/{name}", follow_symlinks=False)


def _copy_repository(own: Path, shared: Path, copy: Path, head: bytes, refs: bytes) -> None:
    """Give it the checkout's branches, index and settings, so that git says the same in both.

    `git worktree add` would share the branches and the stash, among prompts and with the user.
    """
    for name in ("info", "hooks", "objects/info", "refs/heads", "refs/tags"):
        (copy / name).mkdir()
    (copy / "objects/info/alternates").write_bytes(os.fsencode(shared / "objects") + b"\n")
    quoted = os.fsencode(shared / "config")
    for raw, escaped in ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n")):
        quoted = quoted.replace(raw, escaped)
    # Git takes a repository's format and work tree from no included file.
    config = (copy / "config").read_bytes().replace(b"bare = true", b"bare = false")
    config += b'[include]\npath = "%s"\n[core]\nbare = false\n' % quoted
    (copy / "config").write_bytes(config)
    (copy / "HEAD").write_bytes(head)
    kept = [ref for ref in refs.splitlines(keepends=True) if not ref.endswith(b" refs/stash\n")]
    (copy / "packed-refs").write_bytes(b"".join(kept))
    for folder, patterns in (
        (shared, ("shallow", "info/*", "hooks/*")),
        (own, ("index", "sharedindex.*")),
    ):
        for file in (file for pattern in patterns for file in folder.glob(pattern)):
            if file.is_file() and file.suffix != ".sample":
                shutil.copy(file, copy / file.relative_to(folder))
