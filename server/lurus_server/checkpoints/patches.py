"""Turns edits into a patch, and applies a patch to a checkout.

Git does both in a repository of our own, which has no settings and converts nothing, and which
lies where no command can write. It never sees the user's files: we feed it their bytes.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints import listing
from lurus_server.checkpoints.restore import locked, obstacles, restore
from lurus_server.checkpoints.versions import NO_COPY, Edit, Version, is_file, is_folder, look, same
from lurus_server.core.files import storing
from lurus_server.process.git import git, make_private_repository
from lurus_server.storage.leftovers import held_folder

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterable

    Tree = dict[str, tuple[int, bytes]]  # a mode and a content for each path in the project

_ATTRIBUTES = "* -text -ident -filter !working-tree-encoding !eol !merge diff=lurus\n"
_APPLY = ("apply", "--whitespace=nowarn", "--cached")
_PROCESSES = trio.CapacityLimiter(16)  # more would only use up file descriptors


class _GitError(OSError):
    pass


class _Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"

    async def git(self, *arguments: str, stdin: bytes = b"", binary: bool = False) -> bytes:
        done = await git(
            *arguments,
            cwd=self.files,
            git_dir=self.folder,
            env={
                "GIT_WORK_TREE": str(self.files),
                "GIT_CONFIG_GLOBAL": os.devnull,
                "GIT_CONFIG_NOSYSTEM": "1",
            },
            settings={"core.quotePath": "true", "pack.compression": "0", "core.fsync": "none"}
            | ({"diff.lurus.binary": "true"} if binary else {}),
            stdin=stdin,
            timeout=listing.GIT_SECONDS,
            limit=listing.MAX_OUTPUT_BYTES,
        )
        if done.truncated:
            raise OSError(f"the patch is over {listing.MAX_OUTPUT_BYTES >> 20} MiB")
        if done.code != 0:
            raise _GitError(" ".join(done.stderr.decode(errors="replace").split()))
        return done.stdout

    async def store(self, **trees: Tree) -> None:
        """Make a branch of each tree."""
        parts = []
        for branch, tree in trees.items():
            parts.append(b"commit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n" % branch.encode())
            for name, (mode, data) in tree.items():
                kind = 0o120000 if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644
                quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
                parts += [b'M %o inline "%s"\ndata %d\n' % (kind, quoted, len(data)), data, b"\n"]
        await self.git("fast-import", "--quiet", stdin=b"".join(parts))

    async def is_applied(self, patch: bytes) -> bool:
        await self.git("read-tree", "now")
        try:
            await self.git(*_APPLY, "--reverse", "--check", stdin=patch)
        except _GitError:
            return False
        return True


@contextlib.asynccontextmanager
async def _repository(root: Path, scratch: Path) -> AsyncIterator[_Repository]:
    async with _PROCESSES:
        with held_folder(scratch) as folder:
            make_private_repository(folder, sha256=listing.uses_sha256(root))
            for name in ("files", "info", "objects/info"):
                (folder / name).mkdir()
            (folder / "info/attributes").write_text(_ATTRIBUTES)
            yield _Repository(folder)


async def render(before: Tree, after: Tree, root: Path, scratch: Path) -> str:
    """Return a patch. A file that is not UTF-8 counts as binary, as JSON needs."""
    async with _repository(root, scratch) as repository:
        await repository.store(before=before, after=after)
        arguments = ("diff-tree", "-r", "--patch", "--binary", "--full-index", "before", "after")
        patch = await repository.git(*arguments)
        if _is_text(patch):
            return patch.decode()
        binary = await repository.git(*arguments, binary=True)
    pairs = zip(*(re.split(b"(?m)^(?=diff --git )", p) for p in (patch, binary)), strict=True)
    return b"".join(t if _is_text(t) else o for t, o in pairs).decode(errors="replace")


def _is_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


async def apply(
    patch: bytes, base: Tree, root: Path, scratch: Path, *, maybe_applied: bool
) -> list[str]:
    """Merge a patch that was made from `base` into a checkout, and return the changed paths."""
    async with locked(root, scratch) as log, _repository(root, scratch) as repository:
        try:
            rows = listing.names(await repository.git(*_APPLY, "--numstat", "-z", stdin=patch))
            rows += listing.names(
                await repository.git(*_APPLY, "--numstat", "-z", "--reverse", stdin=patch)
            )
            found, tree = await trio.to_thread.run_sync(_read, root, rows)
            await repository.store(now=tree, base=base)
            if not base and (folders := listing.git_folders(root)):  # which may hold the base
                alternates = repository.folder / "objects/info/alternates"
                alternates.write_bytes(os.fsencode(folders[1] / "objects") + b"\n")
            # A merge changes nothing the second time, but without its base a patch may fit twice.
            if maybe_applied and not base and await repository.is_applied(patch):
                return []
            await repository.git("read-tree", "now")
            try:
                await repository.git(*_APPLY, "--3way", stdin=patch)
            except _GitError:
                if await repository.is_applied(patch):
                    return []
                raise
        except _GitError as error:
            files = re.findall(r"Applied patch to '(.*?)' with conflicts", str(error))
            said = f"It conflicts in {', '.join(files)}." if files else f"Git says: {error}"
            raise _conflict(said[:1000]) from None
        await repository.git("checkout-index", "--all")
        with storing(root):
            return await trio.to_thread.run_sync(_write, root, found, repository.files, log)


def _conflict(cause: str) -> LurusError:
    return LurusError("patch_conflict", f"No part of the patch was applied. {cause}")


def _read(root: Path, rows: Iterable[str]) -> tuple[dict[str, Version | None], Tree]:
    found: dict[str, Version | None] = {}
    tree: Tree = {}
    for name in {row.split("\t", 2)[2] for row in rows}:
        if not {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/")):
            raise _conflict(f"{name} is not a path among the project's files.")
        found[name], data = version, _ = look(f"{root}/{name}")
        if version and data is not None:
            tree[name] = version.mode, data
        elif is_file(version):
            raise _conflict(f"{name}: {NO_COPY}")
    return found, tree


def _write(root: Path, found: dict[str, Version | None], merged: Path, log: Path) -> list[str]:
    edits: dict[str, Edit] = {}
    contents: dict[str, bytes | None] = {}
    for name, before in found.items():
        after, data = look(f"{merged}/{name}")
        if after:
            contents[after.digest] = data
        if before and after and stat.S_ISREG(before.mode) and stat.S_ISREG(after.mode):
            after = after._replace(mode=_permissions(before.mode, after.mode))
        if not same(before, after):
            edits[name] = Edit(f"{root}/{name}", before, after)
    for name in [name for name, edit in edits.items() if not edit.after]:
        for folder in map(str, Path(name).parents[:-1]):  # it goes with its last file, as in git
            if folder not in edits and not is_folder(look(f"{merged}/{folder}")[0]):
                edits[folder] = Edit(f"{root}/{folder}", look(f"{root}/{folder}")[0], None)
    blocked = obstacles(list(edits.values()))
    for name, edit in edits.items():
        if edit.path in blocked and edit.after:
            raise _conflict(f"{name}: {blocked[edit.path]}")
    chosen = {name: edit for name, edit in edits.items() if edit.path not in blocked}
    paths = {edit.path for edit in chosen.values()}
    restore(list(chosen.values()), lambda version: contents[version.digest], log, paths)
    return sorted(name for name, edit in chosen.items() if any(map(is_file, edit[1:])))


def _permissions(old: int, merged: int) -> int:
    """Keep a file's permissions but for the right to run it, which is all that a patch tells."""
    if (old ^ merged) & 0o100:
        return old | (old & 0o444) >> 2 if merged & 0o100 else old & ~0o111
    return old
