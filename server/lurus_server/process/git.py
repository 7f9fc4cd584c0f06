"""Runs git for lurus itself: outside the sandbox, on repositories that may be a stranger's.

No hook, file monitor, signing program, transport or background maintenance runs. A repository's
filters and diff drivers still would, for a subcommand that reads or writes the contents of files.
Give such a subcommand a private repository as `git_dir`, or override them in `settings`.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_server.process.children import MAX_OUTPUT_BYTES, Finished, run
from lurus_server.process.environment import add_git_settings, child_environment

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

# Even a look-up fetches, if the repository says that objects are to be had elsewhere.
_VARIABLES = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_REPLACE_OBJECTS": "1"}
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}


async def git(
    *arguments: str,
    cwd: Path | str,
    git_dir: Path | None = None,
    env: Mapping[str, str] | None = None,
    settings: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout: float = 60,
    limit: int = MAX_OUTPUT_BYTES,
) -> Finished:
    """Runs git to its end. Raises OSError if it cannot start.

    `env` adds variables such as GIT_INDEX_FILE, GIT_WORK_TREE or GIT_ALLOW_PROTOCOL. Output beyond
    `limit` bytes is dropped, and the result says so.
    """
    full = {**git_environment(settings), **(env or {})}
    if git_dir:
        full["GIT_DIR"] = str(git_dir)
    argv = ["git", *arguments]
    return await run(argv, cwd=cwd, env=full, stdin=stdin, timeout=timeout, limit=limit)


def git_environment(settings: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the hardened environment of git, which also suits a program that starts git."""
    env = child_environment(None) | _VARIABLES
    add_git_settings(env, {**_SETTINGS, **(settings or {})})
    return env


def make_private_repository(folder: Path, *, sha256: bool = False) -> None:
    """Makes the empty `folder` a bare repository, without the user's templates or a process."""
    (folder / "objects").mkdir()
    (folder / "refs").mkdir()
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    (folder / "config").write_text(
        f"[core]\nbare = true\nrepositoryFormatVersion = {int(sha256)}\n"
        + "[extensions]\nobjectFormat = sha256\n" * sha256
    )
