"""Runs git for lurus itself: outside the sandbox, on repositories that may be a stranger's.

No hook, file monitor, signing program, transport or background maintenance runs. A repository's
filters and diff drivers still would, for a subcommand that reads or writes the contents of files.
Give such a subcommand a private repository as `git_dir`, or override them in `settings`.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from lurus_protocol.errors import LurusError
from lurus_server.process.children import MAX_OUTPUT_BYTES, Finished, run, run_blocking
from lurus_server.process.environment import add_git_settings, child_environment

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
    """Run git to its end. Raise OSError if it cannot start.

    `env` adds variables such as GIT_INDEX_FILE, GIT_WORK_TREE or GIT_ALLOW_PROTOCOL. Output beyond
    `limit` bytes is dropped, and the result says so.
    """
    full = {**git_environment(settings), **(env or {})}
    if git_dir:
        full["GIT_DIR"] = str(git_dir)
    argv = ["git", *arguments]
    return await run(argv, cwd=cwd, env=full, stdin=stdin, timeout=timeout, limit=limit)


def git_blocking(
    *arguments: str, cwd: Path | str = "/", env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> Finished:
    """Run git for a short look-up, for a caller that cannot await and keeps the answer."""
    full = {**git_environment(), **(env or {})}
    return run_blocking(["git", *arguments], cwd=cwd, env=full, stdin=stdin)


def git_environment(settings: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return the hardened environment of git, which also suits a program that starts git."""
    env = child_environment(None) | _VARIABLES
    add_git_settings(env, {**_SETTINGS, **(settings or {})})
    return env


@contextlib.contextmanager
def failing(action: str, hint: str = "") -> Iterator[None]:
    """Turn a failure of git or of the disk into a typed error that names the action."""
    try:
        yield
    except OSError as error:
        remedy = "Check that git is installed, and that the disk has room."
        raise LurusError("storage_failed", f"Cannot {action}: {error}. {remedy}{hint}") from None
