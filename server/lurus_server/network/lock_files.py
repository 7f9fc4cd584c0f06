"""The hosts from which a project's committed lock files say that its packages come.

A command can commit too. So HEAD is read before a session's first command and after its last, and
a host that came in between never counts, in later sessions either. If a daemon is killed, the next
one draws that line.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.core.files import make_private_folder
from lurus_server.process.git import git

if TYPE_CHECKING:
    from pathlib import Path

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
    """Is what is stored of a repository."""

    commit: str = ""
    hosts: frozenset[str] = frozenset()  # in that commit
    planted: frozenset[str] = frozenset()  # committed while commands ran
    in_use: bool = False


class LockFiles:
    def __init__(self, root: Path, cache: Path, nursery: trio.Nursery) -> None:
        self._root, self._folder, self._nursery = root, cache / "lock-hosts.v1", nursery
        self._hosts: frozenset[str] | None = None
        self._reading = trio.Lock()

    async def hosts(self) -> frozenset[str]:
        """Returns the hosts that count. Call it before the session's first command."""
        if self._hosts is None:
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
        repository, commit = await _head(self._root)
        file = self._folder / hashlib.sha256(repository).hexdigest()[:32]
        old = _Record()
        with contextlib.suppress(OSError, ValueError, TypeError):
            stored, hosts, planted, was_in_use = json.loads(file.read_bytes())
            old = _Record(stored, frozenset(hosts), frozenset(planted), was_in_use)
        hosts = old.hosts if commit == old.commit else await locked_hosts(self._root, commit)
        before = self._hosts if self._hosts is not None else old.hosts if old.in_use else hosts
        record = _Record(commit, hosts, old.planted | (hosts - before), in_use)
        with contextlib.suppress(OSError):  # a read-only home
            make_private_folder(self._folder)
            new = file.with_suffix(f".{os.getpid()}")
            new.write_text(json.dumps(record, default=sorted))
            new.replace(file)
        return record


async def locked_hosts(root: Path, commit: str) -> frozenset[str]:
    """Returns the hosts in the lock files of a commit."""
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
    if not places:
        return frozenset()
    from lurus_server.network.hosts import host_of

    return frozenset(filter(None, (host_of(f"//{place}") for place in places)))


async def _head(root: Path) -> tuple[bytes, str]:
    """Returns the git folder that all worktrees share, and HEAD's commit if there is one."""
    lines = []
    if os.path.exists(root / ".git"):
        with contextlib.suppress(OSError):
            asked = ("rev-parse", "--git-common-dir", "--verify", "-q", "HEAD")
            lines = (await git(*asked, cwd=root, timeout=_SECONDS)).stdout.splitlines()
    folder = os.path.realpath(os.path.join(os.fsencode(root), lines[0] if lines else b".git"))
    return folder, lines[1].decode(errors="replace") if len(lines) == 2 else ""
