"""Reads and changes a repository's settings, and knows which of them run programs.

Git itself parses each file, so that no spelling means one thing here and another there. A
setting's name cannot be escaped, so a file that lacks the words in question needs no git.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lurus_server.core.workspace import real
from lurus_server.git import layout
from lurus_server.git.run import git, git_blocking

Settings = dict[str, list[str]]

_PROGRAM_SECTIONS = frozenset({
    "browser", "credential", "difftool", "filter", "guitool", "hook", "include", "includeif",
    "instaweb", "man", "mergetool", "pager", "protocol", "sendemail",
})  # fmt: skip
_PROGRAM_NAMES = frozenset({
    "askpass", "browser", "difffilter", "driver", "editor", "external", "fsmonitor", "gitproxy",
    "helper", "hookspath", "pager", "receivepack", "templatedir", "textconv", "tunnel",
    "uploadpack", "vcs",
})  # fmt: skip
_RUN_BY_READING = ("filter.", "diff.", "gpg.", "merge.")
# Git appends its seven arguments, of which the second and fifth are the two files.
_PLAIN_DIFF = 'diff -u -- "$2" "$5"; :'
_HARMLESS = {
    "clean": "",
    "smudge": "",
    "process": "",
    "required": "false",
    "textconv": "cat",
    "external": _PLAIN_DIFF,
    "command": _PLAIN_DIFF,
}
# What even `git status` or `git log` would run, by section and name, without the subsection.
_RUN_UNASKED = frozenset({
    "core.fsmonitor", "core.pager", "core.alternaterefscommand", "diff.external", "diff.command",
    "diff.textconv", "filter.clean", "filter.smudge", "filter.process", "merge.driver",
    "gpg.program", "include.path", "includeif.path", "remote.uploadpack", "hook.command",
})  # fmt: skip
# A partial clone fetches what it lacks, even to show it.
_PARTIAL_CLONE = frozenset({"remote.promisor", "extensions.partialclone"})
_RUN_BY_FETCHING = frozenset({
    "core.sshcommand", "core.gitproxy", "core.askpass", "credential.helper",
})  # fmt: skip
_TELLING_WORDS = [
    key.partition(".")[2]
    for key in (*_RUN_UNASKED, *_PARTIAL_CLONE, *_RUN_BY_FETCHING, "core.hookspath")
]
_HARMLESS_VALUES = frozenset({
    "", "true", "false", "cat", "git-lfs clean -- %f", "git-lfs smudge -- %f",
    "git-lfs filter-process",
})  # fmt: skip
_MAX_SUBMODULES = 500
_MAX_INCLUDES = 50


def runs_program(key: str, values: list[str]) -> bool:
    """Tell whether a setting makes git run a program. `key` is as `git config --list` has it."""
    section, name = key.partition(".")[0], key.rpartition(".")[2]
    if section == "alias":  # more than a word may be `!sh`, `rebase -x` or `bisect run`
        return not all(value.replace("-", "").isalnum() for value in values)
    if (section, name) == ("submodule", "update"):
        return any(value.startswith("!") for value in values)
    return (
        section in _PROGRAM_SECTIONS
        or name in _PROGRAM_NAMES
        or name.endswith(("cmd", "command", "hook", "program"))
    )


def parse_settings(data: bytes) -> Settings | None:
    """Return the settings in a file's content, or None if git cannot tell. This may block."""
    try:
        entries = _entries(data)
    except OSError:
        return None
    settings: Settings = {}
    for entry in entries:
        key, has_value, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


@functools.lru_cache(maxsize=_MAX_SUBMODULES)
def _entries(data: bytes) -> list[str]:
    done = git_blocking("config", "--file", "-", "--no-includes", "--null", "--list", stdin=data)
    if done.code != 0:
        raise OSError("git cannot read these settings")
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _read_settings(files: Iterable[Path], *words: str) -> Iterator[tuple[str, str]]:
    """Yield each key, without its subsection, and value of the files that have one of `words`."""
    for file in files:
        data = layout.read_start(file)
        if not _mentions(data, words):
            continue
        settings = parse_settings(data) if len(data) <= layout.MAX_TEXT_BYTES else None
        if settings is None:  # what is not read may say anything
            settings = {"include.path": [str(file.absolute())]}
        for key, values in settings.items():
            short = f"{key.partition('.')[0]}.{key.rpartition('.')[2]}"
            yield from ((short, value) for value in values)


def _with_includes(own: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield the settings that may run programs, from these files and all that they may include.

    An include is itself yielded only if there is no telling what git would find there.
    """
    files = list(own)
    for file in files:
        for key, value in _read_settings([file], *_TELLING_WORDS):
            if key not in ("include.path", "includeif.path"):
                yield key, value
                continue
            target = layout.included_file(file, value)
            # What lies in these two folders depends on the process that looks.
            varies = os.path.abspath(target).lstrip("/").startswith(("dev/", "proc/"))
            is_plain = os.path.isfile(target) or not os.path.lexists(target)
            is_clear = is_plain and not varies and not value.startswith("%(")
            if is_clear and target != file and len(files) < _MAX_INCLUDES:
                files += [] if target in files else [target]
            else:
                yield key, value


def _mentions(data: bytes, words: Iterable[str]) -> bool:
    folded = data.lower()
    return len(data) > layout.MAX_TEXT_BYTES or any(word.encode() in folded for word in words)


def own_value(folders: layout.GitFolders, key: str) -> str | None:
    """Return a setting from a repository's own files, without those that they include."""
    return dict(_read_settings(folders.settings, key.partition(".")[2])).get(key)


def object_format(root: Path) -> str:
    return own_value(layout.named_folders(root), "extensions.objectformat") or "sha1"


def configured_program(cwd: str) -> str | None:
    """Name a setting or hook that even `git status` would run, in the repository around `cwd`."""
    for top, folders in _repositories(Path(cwd)):
        settings = list(_with_includes(folders.settings))
        fetches = any(key in _PARTIAL_CLONE for key, _ in settings)
        programs = _RUN_UNASKED | _RUN_BY_FETCHING if fetches else _RUN_UNASKED
        hooks = [folder / "hooks" for folder in folders]
        for key, value in settings:
            if (key in programs or key.startswith("pager.")) and value not in _HARMLESS_VALUES:
                return key
            if key == "core.hookspath":
                hooks.append(top / value)
        if any(os.path.exists(folder / "post-index-change") for folder in hooks):
            return "post-index-change"
    return None


def _repositories(cwd: Path) -> Iterator[tuple[Path, layout.GitFolders]]:
    """Yield each working tree whose settings apply in `cwd`: the checkout, and its submodules."""
    trees = []
    for top in (cwd, *cwd.parents):
        if os.path.lexists(top / ".git"):
            trees.append(top)
            break
        if layout.is_git_folder(top):  # a bare repository can be committed inside another
            yield top, layout.with_shared(top)
    for tree in trees:
        yield tree, layout.named_folders(tree)
        modules = _read_settings([tree / ".gitmodules"], "path")
        paths = [tree / value for key, value in modules if key == "submodule.path"]
        trees += paths[: _MAX_SUBMODULES - len(trees)]


def quoted(value: str) -> str:
    """Return a value as a file of settings spells it."""
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


async def set_values(file: Path, key: str, values: list[str]) -> None:
    await _config("--file", str(file), "--unset-all", "--", key)
    for value in values:
        await _config("--file", str(file), "--add", "--", key, value)


async def disarming_settings(cwd: Path) -> dict[str, str]:
    """Return overrides for a repository's programs that `git status` or `diff` would run."""
    listed = await _config("--null", "--list", "--show-scope", "--name-only", cwd=cwd) or ""
    fields = listed.split("\0")
    overrides = {"core.hooksPath": os.devnull}
    for scope, key in zip(fields[::2], fields[1::2], strict=False):
        is_own = scope in ("local", "worktree")
        if is_own and key.startswith(_RUN_BY_READING) and runs_program(key, []):
            overrides[key] = _HARMLESS.get(key.rpartition(".")[2], "false")
    return overrides


async def without_filters(root: Path) -> dict[str, str]:
    """Return settings under which `git status` runs no filter that a checkout names."""
    folders = layout.git_folders(root)
    if folders and not any(
        _mentions(layout.read_start(file), ("filter", "include")) for file in folders.settings
    ):
        return {}
    return await disarming_settings(root)


def linked_folders(root: Path) -> tuple[Path, ...]:
    """Return the git folders of a linked worktree or a submodule, the outermost first.

    The project's `.git` file could name any folder, so that folder must name the project too.
    """
    if not os.path.isfile(root / ".git"):
        return ()
    own = real(layout.named_folders(root).own)
    if layout.named_checkout(own) == root:
        return own.parent.parent, own
    tree = own_value(layout.GitFolders(own, own), "core.worktree")
    return (own,) if tree and real(own / tree) == root else ()


def main_checkout(root: Path) -> Path:
    """Return the checkout of which `root` is a linked worktree, or else `root`."""
    folders = linked_folders(root)
    return folders[0].parent if len(folders) == 2 and folders[0].name == ".git" else root


async def _config(*arguments: str, cwd: Path | str = "/") -> str | None:
    try:
        finished = await git("config", *arguments, cwd=cwd, timeout=5)
    except OSError:
        return None
    return os.fsdecode(finished.stdout) if finished.code == 0 and not finished.truncated else None
