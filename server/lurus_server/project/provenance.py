"""Keeps the agent's change to a project's configuration from taking effect in later sessions.

That covers the scripts that its hooks and MCP servers run, which `run_by` finds.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.fingerprints import digest_at
from lurus_server.core.sensitive import CONFIGURATION, configuration_digests
from lurus_server.core.workspace import Workspace
from lurus_server.policy.shell import tables

_KEPT_DIGESTS = 50
_ROOT = (
    r"\$\{(?:CLAUDE|LURUS)_PROJECT_DIR[^}]*\}|\$(?:(?:CLAUDE|LURUS)_PROJECT_DIR|PWD)\b"
    r"|\$\(git rev-parse --show-toplevel\)"
)
_RUNNERS = {*tables.SHELLS, *tables.INTERPRETERS, "source", "run"}
_STARTS = {*tables.WRAPPERS, *tables.names("; & && | || ( { ! if then else do while until")}


def run_by(command: str) -> Iterator[str]:
    """Yield the files that a command runs. Others, like a formatter's operand, may change."""
    text = re.sub(_ROOT, ".", command).replace("\n", " ; ")
    words = shlex.shlex(text, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    previous = ";"
    with contextlib.suppress(ValueError):  # quotes that only bash can pair
        for word in words:
            if re.match(r"-|\w+=|\d+s?$", word):
                continue
            is_operand = previous == "." or tables.family(previous) in _RUNNERS
            if is_operand or (previous in _STARTS and "/" in word):
                yield word
            previous = os.path.basename(word)


async def note_written(home: Home, workspace: Workspace, name: str, digest: str) -> None:
    """Store what a command wrote. Work in a copy may be applied to its original."""
    for root in filter(None, (workspace.root, workspace.original)):
        async with home.project_record(root).edit() as record:
            written = record.setdefault("written", {})
            written[name] = [*written.get(name, []), digest][-_KEPT_DIGESTS:]


def written_files(home: Home, root: Path) -> set[str]:
    """Name the configuration files and scripts that are as the agent left them, or removed."""
    record = home.project_record(root).read()
    written, pinned = record.get("written", {}), record.get("pinned", {})
    if not (written or pinned):
        return set()
    scripts = {*written, *pinned}.difference(CONFIGURATION)
    return {
        name
        for name, now in (script_digests(root, scripts) | configuration_digests(root)).items()
        if now in written.get(name, ()) or pinned.get(name, now) != now
    }


def script_digests(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Return a digest of each of these files, or "" if there is none."""
    return {name: digest_at(root / name) for name in names}


async def begin_watching(home: Home, root: Path, digests: dict[str, str]) -> None:
    """Count these scripts as written if they differ later, in any session and after a kill."""
    with contextlib.suppress(LurusError):  # a read-only home
        async with home.project_record(root).edit() as record:
            record["pinned"] = record.get("pinned", {}) | digests


async def end_watching(home: Home, workspace: Workspace, first: dict[str, str]) -> None:
    """Note as written the scripts that have changed since `begin_watching`."""
    with contextlib.suppress(LurusError):
        for name, digest in script_digests(workspace.root, first).items():
            if digest != first[name]:
                await note_written(home, workspace, name, digest)
        async with home.project_record(workspace.root).edit() as record:
            pinned = record.get("pinned", {}).items()
            record["pinned"] = {name: each for name, each in pinned if first.get(name) != each}
