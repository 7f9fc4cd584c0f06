"""The hosts from which a project's committed lock files say that its packages come.

A command can commit too. So HEAD is read before a session's first command and after its last, and
a host that came in between never counts, in later sessions either. If a daemon is killed, the next
one draws that line.
"""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

import trio

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.fingerprints import digest
from lurus_server.core.workspace import real
from lurus_server.environment.network.hosts import host_of
from lurus_server.git.layout import named_folders
from lurus_server.git.listing import head_commit
from lurus_server.git.run import git

_NAMES = (
    "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "uv.lock",
    "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock", "Cargo.lock", "Gemfile.lock",
    "pubspec.lock", "pixi.lock", "conda-lock.yml", "gradle-wrapper.properties",
    "maven-wrapper.properties",
)  # fmt: skip
# Only fields that say where to download. Cargo's `registry+` names an index that it never fetches.
_FIELD = r'(resolved|tarball|(^ *|\{ )"?url|registry|source|remote|conda|pypi|distributionUrl)"?'
_SOURCE = _FIELD + r'[ :=]+"?(git\+|sparse\+)?https?\\?://[^/" ]+'
_SECONDS = 5
_CLOSING_SECONDS = 0.5


class _Record(NamedTuple):
    """What is stored of a repository."""

    commit: str = ""
    hosts: frozenset[str] = frozenset()  # in that commit
    planted: frozenset[str] = frozenset()  # committed while commands ran
    in_use: bool = False


class LockFiles:
    """One session's view of the hosts in its project's lock files."""

    def __init__(self, root: Path, cache: Path, nursery: trio.Nursery) -> None:
        self._root, self._folder, self._nursery = root, cache / "lock-hosts.v1", nursery
        self._hosts: frozenset[str] | None = None
        self._reading = trio.Lock()

    async def hosts(self) -> frozenset[str]:
        """Return the hosts that count. Call it before the session's first command."""
        async with self._reading:
            if self._hosts is None:
                record = await self._update(in_use=True)
                self._hosts = record.hosts - record.planted
                self._nursery.start_soon(self._update_at_close)
            return self._hosts

    async def _update_at_close(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            with trio.move_on_after(_CLOSING_SECONDS, shield=True):
                await self._update(in_use=False)

    async def _update(self, *, in_use: bool) -> _Record:
        commit = head_commit(self._root)
        repository = real(named_folders(self._root).shared)  # the same for all its worktrees
        file = self._folder / digest(bytes(repository))[:32]
        old = _Record()
        with contextlib.suppress(OSError, ValueError, TypeError):
            stored, hosts, planted, was_in_use = json.loads(file.read_bytes())
            old = _Record(stored, frozenset(hosts), frozenset(planted), was_in_use)
        hosts = old.hosts if commit == old.commit else await locked_hosts(self._root, commit)
        before = self._hosts
        if before is None:
            before = old.hosts if old.in_use else hosts
        record = _Record(commit, hosts, old.planted | (hosts - before), in_use)
        with contextlib.suppress(OSError):  # a read-only home
            make_private_folder(self._folder)
            write_atomically(file, json.dumps(record, default=sorted).encode())
        return record


async def locked_hosts(root: Path, commit: str) -> frozenset[str]:
    """Return the hosts in the lock files of a commit."""
    found = b""
    paths = [f":(glob)**/{name}" for name in _NAMES]
    options = ("-aoE", "--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules")
    with contextlib.suppress(OSError):
        if commit:
            search = ("grep", *options, _SOURCE, commit, "--", *paths)
            found = (await git(*search, cwd=root, timeout=_SECONDS)).stdout
    # In npm's files, "url" says where to donate.
    lines = (x for x in set(found.splitlines()) if b'"url"' not in x or b"Pipfile.lock:" in x)
    places = {line.rpartition(b"://")[2].decode(errors="replace") for line in lines}
    return frozenset(filter(None, (host_of(f"//{place}") for place in places)))
