"""Asks a project's own repository for names, never for contents, so that no filter of its runs."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_server.process.git import git, make_private_repository
from lurus_server.storage.leftovers import held_folder

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

MAX_FILES = 500_000
MAX_OUTPUT_BYTES = 256 << 20
GIT_SECONDS = 600


def names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def git_folders(root: Path) -> tuple[Path, Path] | None:
    """Return a checkout's own git folder, and the one that its worktrees share."""
    own = root / ".git"
    try:
        if own.is_file():
            own = root / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
        if not (own / "HEAD").is_file():
            return None
        shared = own / "commondir"
        return own, own / os.fsdecode(shared.read_bytes()).strip() if shared.is_file() else own
    except (OSError, ValueError):
        return None


def uses_sha256(root: Path) -> bool:
    with contextlib.suppress(OSError):
        if folders := git_folders(root):
            settings = (folders[1] / "config").read_bytes()
            return bool(re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", settings))
    return False


def head(root: Path) -> str | None:
    """Return the commit that is checked out, or the branch if it has none. It starts no git."""
    if not (folders := git_folders(root)):
        return None
    with contextlib.suppress(OSError, ValueError):
        name = (folders[0] / "HEAD").read_text().strip().removeprefix("ref: ")
        if (loose := folders[1] / name).is_file():
            return loose.read_text().strip()[:64]
        if (packed := folders[1] / "packed-refs").is_file():
            before, found, _ = packed.read_text().partition(f" {name}\n")
            return before.rpartition("\n")[2] if found else name
        return name
    return None


@contextlib.contextmanager
def _repository(root: Path, scratch: Path) -> Iterator[Path]:
    if folders := git_folders(root):
        yield folders[0]
    else:  # `.gitignore` files count without one, too
        with held_folder(scratch) as folder:
            make_private_repository(folder)
            yield folder


async def ask(root: Path, scratch: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Return what git prints, which is nothing where it finds nothing. Raises OSError."""
    with _repository(root, scratch) as folder:
        done = await git(
            *arguments,
            cwd=root,
            git_dir=folder,
            env={"GIT_WORK_TREE": str(root)},
            stdin=stdin,
            timeout=GIT_SECONDS,
            limit=MAX_OUTPUT_BYTES,
        )
    if done.code not in (0, 1) or done.truncated:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise OSError(f"`git {arguments[0]}` failed: {said or 'too many files'}")
    return done.stdout


async def ignored_among(root: Path, scratch: Path, paths: Iterable[str]) -> set[str]:
    """Return the paths that a rule ignores, tracked or not."""
    # With `./`, a name that starts with a colon is no pathspec.
    if not (asked := os.fsencode("".join(f"./{path}\0" for path in paths))):
        return set()
    listed = await ask(root, scratch, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
    return {name.removeprefix("./") for name in names(listed)}


async def tracked_though_ignored(root: Path, scratch: Path) -> set[str]:
    """Return those files, and the folders that lead to them."""
    files = names(await ask(root, scratch, "ls-files", "-zci", "--exclude-standard"))
    return {*files, *(str(folder) for name in files for folder in Path(name).parents)}


async def project_files(root: Path, scratch: Path, under: Path | None = None) -> list[str]:
    """Return the tracked and unignored files that exist, in submodules and nested checkouts too."""
    prefix = f"{under.relative_to(root)}/" if under and under != root else ""
    only = [f":(literal){prefix}"] if prefix else []
    listed = names(await ask(root, scratch, "ls-files", "-zco", "--exclude-standard", "--", *only))
    files, checkouts = await trio.to_thread.run_sync(_split, str(root), listed)
    for name in checkouts:
        files += [f"{name}/{inner}" for inner in await project_files(root / name, scratch)]
    return sorted(name.removeprefix(prefix) for name in files)


def _split(root: str, listed: list[str]) -> tuple[list[str], list[str]]:
    files, checkouts = [], []
    for name in {name.rstrip("/") for name in listed}:
        path = f"{root}/{name}"
        if os.path.isfile(path) or os.path.islink(path):
            files.append(name)
        elif os.path.exists(f"{path}/.git"):
            checkouts.append(name)
    return files, checkouts
