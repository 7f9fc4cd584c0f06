"""Lets a large project's repository stand in for copies of its unchanged, committed files.

A blob is named here as `git cat-file` names it: its hash, the word "blob", and its size.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import trio

from lurus_server.core.fingerprints import TICK_NS
from lurus_server.git import listing
from lurus_server.git.layout import git_folders

MIN_INDEX_BYTES = 64 << 10  # about 700 files; fewer are copied sooner than git is asked
_BLOBS_AT_ONCE = 2000
_BYTES_AT_ONCE = 64 << 20
# Git does not promise this format. A file that does not match is simply read.
_ENTRY = re.compile(
    r"(?m)^100\d+ (\w+) 0\t([^\0]+)\0  ctime: (\d+):(\d+)\n.*\n.*\n.*\n  size: (\d+)\t"
)
_UNFILTERED = ":(attr:!filter !ident !working-tree-encoding)"


class CommittedFile(NamedTuple):
    """A file that holds a blob byte for byte, as long as it has this time of change and size."""

    changed_at: int
    size: int
    blob: str

    def is_at(self, status: os.stat_result) -> bool:
        return (self.changed_at, self.size) == (status.st_ctime_ns, status.st_size)


def is_blob(name: str) -> bool:
    return " blob " in name


def blob_name(data: bytes, like: str) -> str:
    """Return the name of a content's blob, in the repository that has the hash `like`."""
    hashed = hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0" % len(data))
    hashed.update(data)
    return f"{hashed.hexdigest()} blob {len(data)}"


async def has_commit(commit: str, root: Path, scratch: Path) -> bool:
    asked = f"{commit}\n".encode()
    return b" commit " in await listing.ask(root, scratch, "cat-file", "--batch-check", stdin=asked)


async def committed_files(root: Path, scratch: Path) -> tuple[str, dict[str, CommittedFile]]:
    """Return a commit, and those of its files that git last saw unchanged on disk.

    What is only staged is left out, since git may drop it while the commit lasts.
    """
    folders = git_folders(root)
    try:
        if not folders or _index_bytes(folders.index_file) < MIN_INDEX_BYTES:
            return "", {}
        if not (commit := listing.head_commit(root)):
            return "", {}
        seen_before = folders.index_file.stat().st_mtime_ns - TICK_NS
        listed = await listing.ask(root, scratch, "ls-files", "-sz", "--debug", _UNFILTERED)
        staged = await listing.ask(
            root, scratch, "diff-index", "--cached", "--name-only", "-z", commit, "--"
        )
        rows = await trio.to_thread.run_sync(_ENTRY.findall, os.fsdecode(listed))
        asked = "".join(f"{row[0]}\n" for row in rows).encode()
        blobs = await listing.ask(
            root, scratch, "cat-file", "--batch-check", "--buffer", stdin=asked
        )
    except OSError:
        return "", {}

    def choose() -> dict[str, CommittedFile]:
        found = {}
        others = set(listing.names(staged))
        for row, blob in zip(rows, blobs.decode().splitlines(), strict=False):
            hashed, path, seconds, nanoseconds, size = row
            changed = int(seconds) * 10**9 + int(nanoseconds)
            # Converted line endings show in the size.
            if blob == f"{hashed} blob {size}" and changed < seen_before and path not in others:
                found[path] = CommittedFile(changed, int(size), blob)
        return found

    return commit, await trio.to_thread.run_sync(choose)


def _index_bytes(index: Path) -> int:
    """Count a split index's shared parts too."""
    return sum(each.stat().st_size for each in (index, *index.parent.glob("sharedindex.*")))


async def read_blobs(
    blobs: Iterable[str], root: Path, scratch: Path, keep: Callable[[str, bytes], None]
) -> None:
    """Call `keep`, in a thread, with the name and content of each blob that is still intact."""

    def split(output: bytes) -> None:
        start = 0
        while (end := output.find(b"\n", start)) > 0:
            blob, start = output[start:end].decode(), end + 1
            if is_blob(blob):
                hashed, _, size = blob.split()
                data, start = output[start : start + int(size)], start + int(size) + 1
                if blob_name(data, hashed) == blob:  # a command can write to the repository
                    keep(blob, data)

    waiting = list(blobs)
    while waiting:
        asked: list[str] = []
        total = 0
        while waiting and total < _BYTES_AT_ONCE and len(asked) < _BLOBS_AT_ONCE:
            hashed, _, size = waiting.pop().split()
            asked.append(f"{hashed}\n")
            total += int(size)
        stdin = "".join(asked).encode()
        output = await listing.ask(root, scratch, "cat-file", "--batch", stdin=stdin)
        await trio.to_thread.run_sync(split, output)
