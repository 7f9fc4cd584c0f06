"""Repositories of our own: one that makes and merges patches, and one for a checkout's copy."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from lurus_server.git import listing
from lurus_server.git.diff_sections import is_text, split_diff
from lurus_server.git.layout import GitFolders, git_folders, make_private_repository
from lurus_server.git.run import git
from lurus_server.git.settings import object_format, quoted
from lurus_server.storage.leftovers import held_folder

Tree = dict[str, tuple[int, bytes]]  # a mode and a content for each path in the project

ATTRIBUTES = "* -text -ident -filter !working-tree-encoding !eol !merge diff=lurus\n"
VARIABLES = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_SETTINGS = {"core.quotePath": "true", "pack.compression": "0", "core.fsync": "none"}
_APPLY = ("apply", "--whitespace=nowarn", "--cached")
_MERGE_STATE = ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_PROCESSES = trio.CapacityLimiter(16)  # more would only use up file descriptors


class PatchRefused(OSError):
    """Git's refusal of a patch or a tree, in its own words."""

    @property
    def conflicts(self) -> list[str]:
        return re.findall(r"Applied patch to '(.*?)' with conflicts", str(self))


class PatchRepository:
    """A repository that has no settings and converts nothing, where no command can write.

    It never sees the user's files: we feed it their bytes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files = folder / "files"

    async def diff(self, before: Tree, after: Tree) -> str:
        """Return a patch. A file that is not UTF-8 counts as binary, as JSON needs."""
        await self.store(before=before, after=after)
        arguments = ("diff-tree", "-r", "--patch", "--binary", "--full-index", "before", "after")
        patch = await self._git(*arguments)
        if is_text([patch]):
            return patch.decode()
        binary = await self._git("-c", "diff.lurus.binary=true", *arguments)
        pairs = zip(split_diff(patch), split_diff(binary), strict=True)
        parts = (text.whole if is_text([text.whole]) else other.whole for text, other in pairs)
        return b"".join(parts).decode(errors="replace")

    async def paths_in(self, patch: bytes) -> set[str]:
        """Return the paths that a patch changes, with the old names of renamed files."""
        rows = await self._git(*_APPLY, "--numstat", "-z", stdin=patch)
        rows += await self._git(*_APPLY, "--numstat", "-z", "--reverse", stdin=patch)
        return {row.split("\t", 2)[2] for row in listing.names(rows)}

    async def store(self, **trees: Tree) -> None:
        """Make a branch of each tree."""
        parts = []
        for branch, tree in trees.items():
            parts.append(b"commit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n" % branch.encode())
            for name, (mode, data) in tree.items():
                kind = 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644
                escaped = b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
                parts += [b'M %o inline "%s"\ndata %d\n' % (kind, escaped, len(data)), data, b"\n"]
        await self._git("fast-import", "--quiet", stdin=b"".join(parts))

    async def is_applied(self, patch: bytes, branch: str) -> bool:
        await self._git("read-tree", branch)
        try:
            await self._git(*_APPLY, "--reverse", "--check", stdin=patch)
        except PatchRefused:
            return False
        return True

    async def merge(self, patch: bytes, branch: str) -> bool:
        """Put the merged files into `files`. Return False if the branch has the patch already."""
        await self._git("read-tree", branch)
        try:
            await self._git(*_APPLY, "--3way", stdin=patch)
        except PatchRefused as error:
            # Taken backwards, a patch that conflicts may well fit a place with like context.
            if not error.conflicts and await self.is_applied(patch, branch):
                return False
            raise
        await self._git("checkout-index", "--all")
        return True

    async def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = await git(
            *arguments,
            cwd=self.files,
            git_dir=self._folder,
            env=VARIABLES | {"GIT_WORK_TREE": str(self.files)},
            settings=_SETTINGS,
            stdin=stdin,
            timeout=listing.GIT_SECONDS,
            limit=listing.MAX_OUTPUT_BYTES,
        )
        if done.truncated:
            raise OSError(f"the patch is over {listing.MAX_OUTPUT_BYTES >> 20} MiB")
        if done.code != 0:
            raise PatchRefused(" ".join(done.stderr.decode(errors="replace").split()))
        return done.stdout


@contextlib.asynccontextmanager
async def patch_repository(
    root: Path, scratch: Path, *, borrows: bool = False
) -> AsyncIterator[PatchRepository]:
    """Make a repository for patches of `root`. If it `borrows`, it has that checkout's objects."""
    folders = git_folders(root) if borrows else None
    async with _PROCESSES:
        with held_folder(scratch) as folder:
            make_private_repository(folder, object_format(root), folders and folders.objects)
            (folder / "files").mkdir()
            (folder / "info/attributes").write_text(ATTRIBUTES)
            yield PatchRepository(folder)


async def copy_repository(root: Path, copy: Path, scratch: Path) -> None:
    """Give `copy` the checkout's branches, index and settings, so that git says the same in both.

    `git worktree add` would share the branches and the stash, among prompts and with the user.
    """
    if not (folders := git_folders(root)):
        return
    refs = await listing.ask(root, scratch, "for-each-ref", "--format=%(objectname) %(refname)")
    branch = await listing.ask(root, scratch, "symbolic-ref", "--quiet", "HEAD")
    head = b"ref: " + branch if branch else await listing.ask(root, scratch, "rev-parse", "HEAD")
    make_private_repository(copy / ".git", object_format(root), folders.objects)
    await trio.to_thread.run_sync(_fill_copy, folders, copy / ".git", head, refs)


def _fill_copy(folders: GitFolders, copy: Path, head: bytes, refs: bytes) -> None:
    # Git takes a repository's format and work tree from no included file.
    included = "".join(f"path = {quoted(str(file))}\n" for file in folders.settings)
    config = (copy / "config").read_text().replace("bare = true", "bare = false")
    (copy / "config").write_bytes(
        os.fsencode(f"{config}[include]\n{included}[core]\nbare = false\n")
    )
    (copy / "HEAD").write_bytes(head)
    kept = [ref for ref in refs.splitlines(keepends=True) if not ref.endswith(b" refs/stash\n")]
    (copy / "packed-refs").write_bytes(b"".join(kept))
    for folder, patterns in (
        (folders.shared, ("shallow", "info/*", "hooks/*")),
        (folders.own, ("index", "sharedindex.*", "info/sparse-checkout", *_MERGE_STATE)),
    ):
        for file in (file for pattern in patterns for file in folder.glob(pattern)):
            if file.is_file() and file.suffix != ".sample":
                shutil.copy(file, copy / file.relative_to(folder))
