"""Lets a large project's repository stand in for the copies of its unchanged, committed files.

Such a file is not read at the first look. Its version bears the name of its blob in place of a
digest, and the blob is fetched once a command has changed the file.
"""

from __future__ import annotations

import hashlib
import os
import re
from typing import TYPE_CHECKING

import trio

from lurus_server.checkpoints import listing
from lurus_server.checkpoints.versions import MAX_IDLE_FILE_BYTES, TICK_NS, UNKNOWN
from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from lurus_server.checkpoints.cache import Cache

    Blobs = dict[str, tuple[tuple[int, int], str]]  # a time of change and a size, then a name

MIN_INDEX_BYTES = 64 << 10  # about 700 files; fewer are copied sooner than git is asked
_BLOBS_AT_ONCE = 2000
# Git does not promise this format. A file that does not match is simply read.
_ENTRY = re.compile(
    r"(?m)^100\d+ (\w+) 0\t([^\0]+)\0  ctime: (\d+):(\d+)\n.*\n.*\n.*\n  size: (\d+)\t"
)
_UNFILTERED = ":(attr:!filter !ident !working-tree-encoding)"


def is_blob(name: str) -> bool:
    return " blob " in name


async def exists(commit: str, root: Path, scratch: Path) -> bool:
    asked = f"{commit}\n".encode()
    return b" commit " in await listing.ask(root, scratch, "cat-file", "--batch-check", stdin=asked)


async def blobs(root: Path, scratch: Path) -> tuple[str, Blobs]:
    """Return a commit, and those of its files that lay on disk byte for byte when git last looked.

    What is only staged is left out, since git may drop it while the commit lasts.
    """
    folders, commit = listing.git_folders(root), listing.head(root) or ""
    try:
        index = os.stat(folders[0] / "index") if folders and commit.isalnum() else None
        if not index or index.st_size < MIN_INDEX_BYTES:
            return "", {}
        listed = await listing.ask(root, scratch, "ls-files", "-sz", "--debug", _UNFILTERED)
        staged = await listing.ask(
            root, scratch, "diff-index", "--cached", "--name-only", "-z", commit, "--"
        )
        rows = await trio.to_thread.run_sync(_ENTRY.findall, os.fsdecode(listed))
        asked = "".join(f"{row[0]}\n" for row in rows).encode()
        sizes = await listing.ask(
            root, scratch, "cat-file", "--batch-check", "--buffer", stdin=asked
        )
    except OSError:
        return "", {}

    def choose() -> Blobs:
        found: Blobs = {}
        others, settled = set(listing.names(staged)), index.st_mtime_ns - TICK_NS
        for row, name in zip(rows, sizes.decode().splitlines(), strict=False):
            blob, path, seconds, nanoseconds, length = row
            changed, size = int(seconds) * 10**9 + int(nanoseconds), int(length)
            # Converted line endings show in the size.
            if name == f"{blob} blob {size}" and changed < settled and path not in others:
                found[path] = (changed, size), name
        return found

    return commit, await trio.to_thread.run_sync(choose)


async def fetch(names: Iterable[str], root: Path, scratch: Path, cache: Cache) -> dict[str, str]:
    """Put the blobs into the cache, and return the digest of each."""
    digests = dict.fromkeys(names, UNKNOWN.digest)

    def keep(output: bytes) -> None:
        start = 0
        while (end := output.find(b"\n", start)) > 0:
            name, start = output[start:end].decode(), end + 1
            if is_blob(name):
                blob, _, size = name.split()
                data, start = output[start : start + int(size)], start + int(size) + 1
                hashed = hashlib.new("sha1" if len(blob) == 40 else "sha256")
                hashed.update(b"blob %d\0%s" % (len(data), data))
                if hashed.hexdigest() == blob:  # a command can write to the repository
                    digests[name] = digest(data)
                    cache.put(digests[name], data)
        cache.commit()

    waiting = list(digests)
    while waiting:
        asked: list[str] = []
        size = 0
        while waiting and size < MAX_IDLE_FILE_BYTES and len(asked) < _BLOBS_AT_ONCE:
            blob, _, length = waiting.pop().split()
            asked.append(f"{blob}\n")
            size += int(length)
        output = await listing.ask(
            root, scratch, "cat-file", "--batch", stdin="".join(asked).encode()
        )
        await trio.to_thread.run_sync(keep, output)
    return digests
