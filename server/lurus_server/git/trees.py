"""A repository of our own that records a folder's files as trees, and compares those.

It has no settings and converts nothing, so files keep their bytes and no program of a project's
runs. Git reads and writes the contents itself, so none passes through our memory.
"""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import trio

from lurus_server.git import listing
from lurus_server.git.diff_sections import is_text
from lurus_server.git.layout import git_folders, make_private_repository
from lurus_server.git.private import ATTRIBUTES, VARIABLES
from lurus_server.git.run import git
from lurus_server.git.settings import object_format
from lurus_server.process.children import Finished

SUBMODULE = 0o160000
_CHUNK_BYTES = 1 << 20
_SETTINGS = {
    "core.quotePath": "true",
    "core.protectNTFS": "false",
    "core.bigFileThreshold": "8m",  # such a file is streamed, and its patch is a binary one
    "core.compression": "1",
    "core.fsync": "none",
}


class Entry(NamedTuple):
    """A file or a link in a tree."""

    mode: int
    blob: str


Entries = dict[str, Entry | None]  # by path; None stands for no file


class TreeRepository:
    """The repository in one folder, with an index of the files that it last recorded."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def create(self, checkout: Path) -> None:
        """Make the repository. It borrows the checkout's objects, so it holds only what is new."""
        folders = git_folders(checkout)
        make_private_repository(self.folder, object_format(checkout), folders and folders.objects)
        (self.folder / "info/attributes").write_text(ATTRIBUTES)

    async def recorded_names(self) -> list[str]:
        return listing.names(await self._ask("ls-files", "-z"))

    async def record(self, root: Path, present: Iterable[str], gone: Iterable[str]) -> list[str]:
        """Bring the index up to date with files under `root`. Return the names that git refuses."""
        if names := listing.nul_ended(gone):
            await self._ask("update-index", "--force-remove", "-z", "--stdin", stdin=names)
        adding = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        done = await self._run(*adding, root=root, stdin=listing.nul_ended(present))
        return re.findall(r"(?m)^Ignoring path (.*)$", os.fsdecode(done.stderr))

    async def recorded_tree(self) -> str:
        return (await self._ask("write-tree", "--missing-ok")).decode().strip()

    async def check_out(self, root: Path) -> None:
        """Write the recorded files into `root`."""
        await self._run("checkout-index", "--all", "--force", "--index", root=root)

    async def refresh_index(self, root: Path) -> None:
        """Tell the checkout's own index which files are unchanged, so nobody need read them."""
        await self._run(
            "update-index", "-q", "--refresh", root=root, index=root / ".git/index", check=False
        )

    async def entries(self, tree: str) -> Entries:
        """Return all that a tree or a commit holds. The name "" stands for an empty one."""
        return parse_entries(await self._ask("ls-tree", "-rz", tree)) if tree else {}

    async def compare(self, old: str, new: str) -> tuple[Entries, Entries]:
        """Return what each of two trees holds at the paths where they differ."""
        fields = (
            listing.names(await self._ask("diff-tree", "-r", "-z", old, new)) if old != new else []
        )
        sides: tuple[Entries, Entries] = {}, {}
        for details, name in zip(fields[::2], fields[1::2], strict=True):
            words = details[1:].split()
            for side, mode, blob in zip(sides, words[:2], words[2:4], strict=True):
                side[name] = Entry(int(mode, 8), blob) if int(mode) else None
        return sides

    async def amend(self, tree: str, changes: Mapping[str, Entry | None]) -> str:
        """Return a tree like `tree`, but for some paths."""
        index = self.folder / "draft"
        await self._ask("read-tree", tree, index=index)
        await self._set(index, changes, len(tree))
        return (await self._ask("write-tree", "--missing-ok", index=index)).decode().strip()

    async def extract(self, entries: Mapping[str, Entry | None], folder: Path) -> None:
        """Make `folder`, with those files in it."""
        folder.mkdir()
        if files := {name: entry for name, entry in entries.items() if entry}:
            index = folder.with_suffix(".index")
            await self._set(index, files, 0)
            await self._run("checkout-index", "--all", root=folder, index=index)

    async def store(self, file: Path) -> str:
        """Keep a file's content, and return its blob."""
        return (await self._ask("hash-object", "-w", "--no-filters", str(file))).decode().strip()

    async def merge_file(self, target: Path, base: Path, other: Path) -> bool:
        """Bring the changes from `base` to `other` into `target`. Return False on a conflict."""
        done = await self._run("merge-file", "-q", *map(str, (target, base, other)), check=False)
        return done.code == 0

    async def write_patch(self, old: str, new: str, path: Path) -> None:
        """Write a patch. A file that is not UTF-8 counts as binary, as JSON needs."""
        arguments = ("diff-tree", "-r", "--patch", "--binary", "--full-index", old, new)
        await self._ask(*arguments, f"--output={path}")
        if not await trio.to_thread.run_sync(_is_text_file, path):
            text, binary = path.replace(path.with_suffix(".text")), path.with_suffix(".binary")
            await self._ask("-c", "diff.lurus.binary=true", *arguments, f"--output={binary}")
            await trio.to_thread.run_sync(_splice, text, binary, path)

    async def _set(self, index: Path, entries: Mapping[str, Entry | None], digits: int) -> None:
        rows = (
            f"{entry.mode:o} {entry.blob}\t{name}" if entry else f"0 {'0' * digits}\t{name}"
            for name, entry in sorted(entries.items(), key=lambda item: bool(item[1]))
        )
        await self._ask(
            "update-index", "-z", "--index-info", index=index, stdin=listing.nul_ended(rows)
        )

    async def _ask(self, *arguments: str, index: Path | None = None, stdin: bytes = b"") -> bytes:
        return (await self._run(*arguments, index=index, stdin=stdin)).stdout

    async def _run(
        self,
        *arguments: str,
        root: Path | None = None,
        index: Path | None = None,
        stdin: bytes = b"",
        check: bool = True,
    ) -> Finished:
        root, index = root or self.folder, index or self.folder / "index"
        done = await git(
            *arguments,
            cwd=root,
            git_dir=self.folder,
            env=VARIABLES | {"GIT_WORK_TREE": str(root), "GIT_INDEX_FILE": str(index)},
            settings=_SETTINGS,
            stdin=stdin,
            timeout=listing.GIT_SECONDS,
            limit=listing.MAX_OUTPUT_BYTES,
        )
        if check and (done.code != 0 or done.truncated):
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise OSError(f"`git {arguments[0]}` failed: {said[:1000] or 'too many files'}")
        return done


def parse_entries(rows: bytes) -> Entries:
    """Read what `git ls-tree -rz` has printed."""
    found: Entries = {}
    for row in listing.names(rows):
        details, _, name = row.partition("\t")
        mode, _, blob = details.split()
        found[name] = Entry(int(mode, 8), blob)
    return found


def _is_text_file(path: Path) -> bool:
    with open(path, "rb") as file:
        return is_text(iter(lambda: file.read(_CHUNK_BYTES), b""))


def _splice(text: Path, binary: Path, path: Path) -> None:
    """Join two forms of one patch, taking the binary one for each file that needs it."""
    with open(path, "wb") as patch:
        for plain, coded in zip(_sections(text), _sections(binary), strict=True):
            patch.write(plain if is_text([plain]) else coded)
    text.unlink()
    binary.unlink()


def _sections(path: Path) -> Iterable[bytes]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        while start < len(data):
            end = data.find(b"\ndiff --git ", start) + 1 or len(data)
            yield data[start:end]
            start = end
