"""Keeps the agent's change to a project's configuration from taking effect in later sessions.

That covers the scripts that its hooks and MCP servers run.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.sensitive import CONFIGURATION, configuration_digests

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterable, Sequence
    from pathlib import Path

    from lurus_protocol.common import Permissions
    from lurus_server.config.home import Home
    from lurus_server.core.workspace import Workspace
    from lurus_server.extensions import Notify

_KEPT_DIGESTS = 50


async def note_written(home: Home, workspace: Workspace, name: str, digest: str) -> None:
    """Stores what a command wrote. Work in a copy may be applied to its original."""
    for root in filter(None, (workspace.root, workspace.original)):
        async with home.project_record(root).edit() as record:
            written = record.setdefault("written", {})
            written[name] = [*written.get(name, []), digest][-_KEPT_DIGESTS:]


def written_files(home: Home, root: Path) -> set[str]:
    """Names the configuration files and scripts that are as the agent left them, or removed."""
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
    """Returns a digest of each of these files, or "" if there is none."""
    digests = dict.fromkeys(names, "")
    for name in digests:
        if os.path.isfile(root / name):
            with contextlib.suppress(OSError), open(root / name, "rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


@contextlib.asynccontextmanager
async def watching_scripts(
    home: Home, workspace: Workspace, names: Sequence[str]
) -> AsyncIterator[None]:
    """Notes as written the scripts that change while a session is open, by a command or a tool.

    They are pinned meanwhile, so that it also holds for other sessions, and if we are killed.
    """
    document, first = home.project_record(workspace.root), script_digests(workspace.root, names)
    with contextlib.suppress(LurusError):  # a read-only home
        async with document.edit() as record:
            record["pinned"] = record.get("pinned", {}) | first
    try:
        yield
    finally:
        with trio.CancelScope(shield=True), contextlib.suppress(LurusError):
            for name, digest in script_digests(workspace.root, names).items():
                if digest != first[name]:
                    await note_written(home, workspace, name, digest)
            async with document.edit() as record:
                record["pinned"] = {
                    name: digest
                    for name, digest in record.get("pinned", {}).items()
                    if first.get(name) != digest
                }


async def forget_written(home: Home, root: Path, names: Iterable[str]) -> None:
    """Notes that the user has seen these files."""
    if os.path.exists((document := home.project_record(root)).path):
        async with document.edit() as record:
            for name in names:
                record.get("written", {}).pop(name, None)
                record.get("pinned", {}).pop(name, None)


async def kept_rules(
    home: Home, root: Path, in_force: Sequence[Permissions], notify: Notify, *, skipped: bool
) -> Permissions:
    """Returns the project's last `deny` and `ask` rules, where the user has not let them go.

    That is while its settings are `skipped` for lack of consent, or are a command's work.
    """
    document = home.project_record(root)
    stored: Any = document.read().get("rules", {})
    layers: Any = in_force
    now: Any = {
        kind: [rule for p in layers for rule in p.get(kind, ())] for kind in ("deny", "ask")
    }
    if skipped or written_files(home, root).intersection(CONFIGURATION) - {".mcp.json"}:
        kept: Any = {kind: [r for r in stored.get(kind, ()) if r not in now[kind]] for kind in now}
        if count := sum(map(len, kept.values())):
            problem = f"The project's settings changed, and {count} earlier rules stay in force."
            notify("rules_kept", f"{problem} Run `lurus trust` to see and accept the change.")
        return kept  # type: ignore[no-any-return]
    if (now := {kind: rules for kind, rules in now.items() if rules}) != stored:
        with contextlib.suppress(LurusError):  # a read-only home
            async with document.edit() as record:
                record["rules"] = now
    return {}
