"""Where git's files lie, and which of them decide what git runs."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# In a git folder, these choose programs for git to run. `commondir` takes them from another folder.
CONTROLS = ("hooks", "config", "config.worktree", "commondir")
# These two are relative to a checkout.
PROTECTED = (".git/config", ".git/hooks")
HISTORY = (".git", ".git/objects", ".git/refs", ".git/reftable")
# In a worktree, one of these changes with each stash, switch and reset.
MOVE_LOGS = HEAD_LOG, STASH_LOG = ".git/logs/HEAD", ".git/logs/refs/stash"
MAX_TEXT_BYTES = 1 << 20
MAX_INCLUDE_DEPTH = 10  # as in git
_MAX_SYMBOLIC_REFERENCES = 5  # as in git


class GitFolders(NamedTuple):
    """A checkout's own git folder, and the one that it shares with its linked worktrees."""

    own: Path
    shared: Path

    @property
    def index_file(self) -> Path:
        return self.own / "index"

    @property
    def exclusions(self) -> Path:
        return self.shared / "info/exclude"

    @property
    def objects(self) -> Path:
        return self.shared / "objects"

    @property
    def settings(self) -> tuple[Path, Path]:
        return self.shared / "config", self.own / "config.worktree"

    @property
    def stash_files(self) -> tuple[Path, Path]:
        """The files of which one changes with the stash."""
        return self.shared / "logs/refs/stash", self.shared / "reftable/tables.list"

    @property
    def reference_stores(self) -> list[Path]:
        """The files that change with a reference that has no file of its own."""
        return [self.shared / "packed-refs", *(each / "reftable/tables.list" for each in self)]

    def follow_head(self) -> list[Path]:
        """Return HEAD and the files that it leads to. The last one need not exist."""
        files = [self.own / "HEAD"]
        while len(files) <= _MAX_SYMBOLIC_REFERENCES:
            if not (name := _pointer(files[-1], "ref:")):
                break
            files.append(self.shared / name)
        return files


def git_folders(root: Path) -> GitFolders | None:
    """Return the git folders of the checkout at `root`, if there is one."""
    folders = named_folders(root)
    return folders if is_git_folder(folders.own) else None


def named_folders(root: Path) -> GitFolders:
    """Return the folders to which `.git` leads, whether or not they exist."""
    return with_shared(root / (_pointer(root / ".git", "gitdir:") or ".git"))


def with_shared(own: Path) -> GitFolders:
    return GitFolders(own, own / _pointer(own / "commondir"))


def included_file(settings: Path, name: str) -> Path:
    """Return the file that an `include.path` in the file `settings` names."""
    return settings.parent / os.path.expanduser(name)


def is_git_folder(folder: Path) -> bool:
    return os.path.isfile(folder / "HEAD")


def named_checkout(own: Path) -> Path | None:
    """Return the linked worktree to which a git folder says that it belongs."""
    dot_git = Path(os.path.realpath(own / _pointer(own / "gitdir")))
    return dot_git.parent if own.parent.name == "worktrees" and dot_git.name == ".git" else None


def loose_commit(reference: Path) -> str | None:
    """Return the commit in a reference's own file, which outranks the stores."""
    name = _pointer(reference)
    return name if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name) else None


def controls_git(path: str) -> bool:
    """Tell whether a path in lower case is one of the `CONTROLS` of any repository, or in one."""
    parts = path.partition("/.git/")[2].split("/")
    if parts[0] in ("modules", "worktrees"):
        return any(name in parts for name in CONTROLS)
    return parts[0] in CONTROLS


def control_paths(git_folder: str) -> Iterator[str]:
    """Yield the `CONTROLS` of a git folder and of its submodules. No link is followed."""
    if not is_real_folder(git_folder):
        return
    yield from (f"{git_folder}/{name}" for name in CONTROLS)
    if is_real_folder(modules := f"{git_folder}/modules"):
        # A submodule's folder lies as deep as its name has slashes.
        for folder, inner, files in os.walk(modules):
            if "HEAD" in files:
                inner.clear()
                yield from control_paths(folder)


def is_real_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def make_private_repository(
    folder: Path, object_format: str = "sha1", borrowed: Path | None = None
) -> None:
    """Make `folder` a repository, without the user's templates or a process.

    It also finds the objects in the folder `borrowed`.
    """
    for name in ("objects/info", "refs/heads", "refs/tags", "info", "hooks"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    settings = "[core]\nrepositoryFormatVersion = 0\n"
    if object_format == "sha256":
        settings = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
    (folder / "config").write_text(f"{settings}[core]\nbare = true\n")
    if borrowed:
        (folder / "objects/info/alternates").write_bytes(os.fsencode(borrowed) + b"\n")


def read_start(path: Path) -> bytes:
    """Return up to one byte over `MAX_TEXT_BYTES` of a regular file, and nothing of any other."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(os.open(path, os.O_NONBLOCK), "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_TEXT_BYTES + 1)) or b""
    except OSError:
        return b""


def _pointer(path: Path, prefix: str = "") -> str:
    text = os.fsdecode(read_start(path)).partition("\0")[0]
    return text.removeprefix(prefix).strip() if text.startswith(prefix) else ""
