"""Where git keeps a project's settings, and which of them run programs."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from lurus_server.core.workspace import real
from lurus_server.process.git import git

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


def runs_program(key: str, values: list[str]) -> bool:
    """Tells whether a setting makes git run a program.

    `key` is as `git config --list` spells it.
    """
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


async def parse_settings(data: bytes) -> Settings | None:
    """Parses a configuration file.

    Git itself reads it, so that no spelling means one thing here and another there.
    """
    listed = await _config("--file", "-", "--no-includes", "--null", "--list", stdin=data)
    if listed is None:
        return None
    settings: Settings = {}
    for entry in listed.split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


async def set_values(file: Path, key: str, values: list[str]) -> None:
    await _config("--file", str(file), "--unset-all", "--", key)
    for value in values:
        await _config("--file", str(file), "--add", "--", key, value)


async def disarming_settings(cwd: Path) -> dict[str, str]:
    """Returns overrides for a repository's programs that `git status` or `diff` would run."""
    listed = await _config("--null", "--list", "--show-scope", "--name-only", cwd=cwd) or ""
    fields = listed.split("\0")
    overrides = {"core.hooksPath": os.devnull}
    for scope, key in zip(fields[::2], fields[1::2], strict=False):
        is_own = scope in ("local", "worktree")
        if is_own and key.startswith(_RUN_BY_READING) and runs_program(key, []):
            overrides[key] = _HARMLESS.get(key.rpartition(".")[2], "false")
    return overrides


def linked_folders(root: Path) -> tuple[Path, ...]:
    """Returns the git folders of a worktree or a submodule, the outermost first.

    The project's `.git` file could name any folder, so that folder must name the project too.
    """
    with contextlib.suppress(OSError, ValueError):
        own = real(root / _text(root / ".git").removeprefix("gitdir:").strip())
        if own.parent.name == "worktrees":
            if real(own / _text(own / "gitdir").strip()) == root / ".git":
                return own.parent.parent, own
        elif f"worktree = {os.path.relpath(root, own)}\n" in _text(own / "config"):
            return (own,)
    return ()


def _text(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


async def _config(*arguments: str, stdin: bytes = b"", cwd: Path | str = "/") -> str | None:
    try:
        finished = await git("config", *arguments, cwd=cwd, stdin=stdin, timeout=5)
    except OSError:
        return None
    return os.fsdecode(finished.stdout) if finished.code == 0 and not finished.truncated else None
