"""Whether a repository's own configuration makes even `git status` or `git log` run a program."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_CONFIG_CHARS = 1024 * 1024
_MAX_SUBMODULE_FOLDERS = 500
# By section and key, without the subsection.
_PROGRAMS = frozenset({
    "core.fsmonitor", "core.pager", "core.alternaterefscommand", "diff.external", "diff.command",
    "diff.textconv", "filter.clean", "filter.smudge", "filter.process", "merge.driver",
    "gpg.program", "include.path", "includeif.path", "remote.uploadpack", "hook.command",
})  # fmt: skip
_FETCHING = frozenset({"core.sshcommand", "core.gitproxy", "core.askpass", "credential.helper"})
_HARMLESS_VALUES = frozenset({
    "", "true", "false", "cat", "git-lfs clean -- %f", "git-lfs smudge -- %f",
    "git-lfs filter-process",
})  # fmt: skip


def configured_program(cwd: str) -> str | None:
    """Returns the name of a setting or hook that would run, in the repository around `cwd`."""
    for top, folder in _git_folders(cwd):
        settings = [*_settings(f"{folder}/config"), *_settings(f"{folder}/config.worktree")]
        # A partial clone fetches what it lacks, even to show it.
        fetches = any(key in ("remote.promisor", "extensions.partialclone") for key, _ in settings)
        hooks = [f"{folder}/hooks"]
        for key, value in settings:
            runs = key in _PROGRAMS or key.startswith("pager.") or (fetches and key in _FETCHING)
            if runs and value not in _HARMLESS_VALUES:
                return key
            if key == "core.hookspath":
                hooks.append(os.path.join(top, value.strip('"')))
        if any(os.path.exists(f"{path}/post-index-change") for path in hooks):
            return "post-index-change"
    return None


def _git_folders(cwd: str) -> Iterator[tuple[str, str]]:
    """Yields each working tree and git folder whose settings apply: the repository's and its
    modules'.
    """
    top = cwd
    while not os.path.lexists(f"{top}/.git"):
        if os.path.isfile(f"{top}/HEAD"):  # a bare repository can be committed inside another
            yield from ((top, folder) for folder in _with_common(top))
        if top == "/":
            return
        top = os.path.dirname(top)
    trees = [top]
    for tree in trees:
        folder = f"{tree}/.git"
        if pointer := _read(folder).removeprefix("gitdir:").strip():
            folder = os.path.join(tree, pointer)
        yield from ((tree, path) for path in _with_common(folder))
        modules = [v for key, v in _settings(f"{tree}/.gitmodules") if key == "submodule.path"]
        trees += [os.path.join(tree, path) for path in modules][
            : _MAX_SUBMODULE_FOLDERS - len(trees)
        ]


def _with_common(folder: str) -> list[str]:
    common = _read(f"{folder}/commondir").strip()
    return [folder, os.path.join(folder, common)] if common else [folder]


def _settings(path: str) -> Iterator[tuple[str, str]]:
    text = _read(path)
    if len(text) > MAX_CONFIG_CHARS:
        yield "include.path", path  # what is not read may say anything
    section = ""
    continued = False
    for line in text.split("\n"):
        # Whether a line continues the last one depends on comments and quotes. Keeping the
        # section as it was, and reporting the doubt, is safe either way.
        if continued and line.lstrip().startswith("["):
            yield "include.path", path
        continued = line.endswith("\\")
        while heading := re.match(r'\s*\[([\w-]+)(?>[^"\]]|"(?>[^"\\]|\\.)*+")*+\]', line):
            section, line = heading[1].lower(), line[heading.end() :]
        key, _, value = line.partition("=")
        if key.strip() and not key.lstrip().startswith(("#", ";")):
            yield f"{section}.{key.strip().lower()}", value.strip()


def _read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_CONFIG_CHARS + 1)
    except OSError:
        return ""
