"""The hosts from which a project's committed lock files say that its packages come."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from lurus_server.network.hosts import host_of
from lurus_server.process.git import git

if TYPE_CHECKING:
    from pathlib import Path

_NAMES = (
    "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "uv.lock",
    "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock", "Cargo.lock", "Gemfile.lock",
    "pubspec.lock", "pixi.lock", "conda-lock.yml", "gradle-wrapper.properties",
    "maven-wrapper.properties",
)  # fmt: skip
# Only fields that say where to download. npm's `funding` is an object with a quoted "url", and
# Cargo's `registry+` names an index that it no longer fetches.
_FIELD = r'(resolved|tarball|(^ *|\{ )url|registry|source|remote|conda|pypi|distributionUrl)"?'
_SOURCE = _FIELD + r'[ :=]+"?(git\+|sparse\+)?https?\\?://[^/" ]+'
_SECONDS = 5


async def locked_hosts(root: Path) -> frozenset[str]:
    """Returns the hosts in the lock files of HEAD. Outside a repository there are none."""
    found = b""
    if (root / ".git").exists():
        paths = [f":(glob)**/{name}" for name in _NAMES]
        options = ("-ahoE", "--no-color", "--no-line-number", "--no-column")
        search = ("grep", *options, "--no-recurse-submodules", _SOURCE, "HEAD", "--", *paths)
        with contextlib.suppress(OSError):
            found = (await git(*search, cwd=root, timeout=_SECONDS)).stdout
    places = {line.rpartition(b"://")[2] for line in found.splitlines()}
    return frozenset(filter(None, (host_of("//" + p.decode(errors="replace")) for p in places)))
