"""Asks a project's own repository for names, never for contents, so that no filter of its runs."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio

from lurus_server.core.fingerprints import Stamp, reliable, stamp_at
from lurus_server.git.layout import GitFolders, git_folders, loose_commit, make_private_repository
from lurus_server.git.run import git, git_blocking
from lurus_server.process.children import Finished
from lurus_server.storage.leftovers import held_folder

MAX_FILES = 500_000
MAX_OUTPUT_BYTES = 256 << 20
GIT_SECONDS = 600
_KEPT_ANSWERS = 64

_answers: dict[tuple[Path, tuple[str, ...]], tuple[list[Stamp | None], bytes]] = {}


def names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def nul_ended(names: Iterable[str]) -> bytes:
    """Return names as `-z --stdin` reads them."""
    return os.fsencode("".join(f"{name}\0" for name in names))


def head(root: Path) -> str | None:
    """Return the commit that is checked out, or the branch if it has none. This may block."""
    if not (folders := git_folders(root)):
        return None
    references = folders.follow_head()
    if commit := loose_commit(references[-1]):  # as it nearly always is, which spares a process
        return commit
    files = [*references, *folders.reference_stores]
    name = _recall(root, folders, files, "rev-parse", "--verify", "--quiet", "HEAD")
    name = name or _recall(root, folders, files, "symbolic-ref", "--quiet", "HEAD")
    return name.decode(errors="replace").strip() or None


def head_commit(root: Path) -> str:
    """Return the commit that is checked out, or "" if there is none. This may block."""
    name = head(root) or ""
    return name if name.isalnum() else ""


def is_tracked(root: Path, name: str) -> bool:
    """Tell whether the index has a file. This may block."""
    if not (folders := git_folders(root)):
        return False
    listed = _recall(root, folders, [folders.index_file], "ls-files", "-z")
    entry = os.fsencode(name)
    return listed.startswith(entry + b"\0") or b"\0%s\0" % entry in listed


def _recall(root: Path, folders: GitFolders, files: list[Path], *arguments: str) -> bytes:
    """Return what git prints, and start it only if one of `files` has changed since it last did."""
    key, stamps = (root, arguments), [stamp_at(file) for file in files]
    known, answer = _answers.get(key, ([], b""))
    if known == stamps:
        return answer
    known = [reliable(each) for each in stamps]
    try:
        done = git_blocking(*arguments, cwd=root, env=_placed(root, folders.own))
    except OSError:
        return b""
    answer = done.stdout if done.code == 0 else b""
    if len(_answers) >= _KEPT_ANSWERS:  # a batch has a checkout for each prompt
        _answers.clear()
    _answers[key] = known, answer
    return answer


def _placed(root: Path, git_folder: Path) -> dict[str, str]:
    return {"GIT_DIR": str(git_folder), "GIT_WORK_TREE": str(root)}


@contextlib.contextmanager
def _repository(root: Path, scratch: Path) -> Iterator[Path]:
    if folders := git_folders(root):
        yield folders.own
    else:  # `.gitignore` files count without one, too
        with held_folder(scratch) as folder:
            make_private_repository(folder)
            yield folder


async def ask(root: Path, scratch: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Return what git prints, which is nothing where it finds nothing. Raise OSError."""
    return (await _run(root, scratch, *arguments, stdin=stdin)).stdout


async def _run(root: Path, scratch: Path, *arguments: str, stdin: bytes = b"") -> Finished:
    with _repository(root, scratch) as folder:
        done = await git(
            *arguments,
            cwd=root,
            env=_placed(root, folder) | {"LC_ALL": "C"},
            stdin=stdin,
            timeout=GIT_SECONDS,
            limit=MAX_OUTPUT_BYTES,
        )
    if done.code not in (0, 1) or done.truncated:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise OSError(f"`git {arguments[0]}` failed: {said or 'too many files'}")
    return done


async def files_by_kind(
    root: Path, scratch: Path
) -> tuple[list[str], list[str], list[str], list[str]]:
    """Return the tracked files, the unignored others, inner repositories and closed folders."""
    done = await _run(root, scratch, "ls-files", "-zcost", "--exclude-standard")
    tracked: list[str] = []
    untracked: list[str] = []
    inner: list[str] = []
    for row in names(done.stdout):
        if row[0] != "?":
            (inner if row[2:8] == "160000" else tracked).append(row.partition("\t")[2])
        elif (name := row[2:]).endswith("/"):
            inner.append(name[:-1])
        else:
            untracked.append(name)
    closed = re.findall(r"could not open directory '(.*)/'", os.fsdecode(done.stderr))
    return tracked, untracked, inner, closed


async def ignored_entries(root: Path, scratch: Path) -> list[str]:
    """Return what is untracked and ignored. A whole folder is one name, ending with a slash."""
    return names(await ask(root, scratch, "ls-files", "-zoi", "--directory", "--exclude-standard"))


async def ignored_among(root: Path, scratch: Path, paths: Iterable[str]) -> set[str]:
    """Return the paths that a rule ignores, tracked or not."""
    # With `./`, a name that starts with a colon is no pathspec.
    if not (asked := nul_ended(f"./{path}" for path in paths)):
        return set()
    listed = await ask(root, scratch, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
    return {name.removeprefix("./") for name in names(listed)}


async def tracked_though_ignored(root: Path, scratch: Path) -> set[str]:
    """Return those files, and the folders that lead to them."""
    files = names(await ask(root, scratch, "ls-files", "-zci", "--exclude-standard"))
    return {*files, *(str(folder) for name in files for folder in Path(name).parents)}


def is_dependency_folder(path: str) -> bool:
    """Tell whether a path is a virtualenv or a `node_modules`."""
    if os.path.basename(path) == "node_modules":
        return os.path.isdir(path)
    return os.path.isfile(f"{path}/pyvenv.cfg")


async def untracked_dependencies(root: Path, scratch: Path, folders: Iterable[str]) -> set[str]:
    """Return those of the folders that hold dependencies, and of which git tracks nothing."""
    if not (found := {name for name in folders if is_dependency_folder(f"{root}/{name}")}):
        return found
    tracked = names(await ask(root, scratch, "ls-files", "-z"))
    return {name for name in found if not any(each.startswith(f"{name}/") for each in tracked)}


async def stashed_commits(root: Path, scratch: Path) -> set[str]:
    asked = ("rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--")
    return set((await ask(root, scratch, *asked)).decode().split())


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
