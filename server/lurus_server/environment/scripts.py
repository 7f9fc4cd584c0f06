"""Keeps hooks and MCP servers from running a script that the model may have changed.

They run unasked, and may guard the model or run outside the sandbox, but their scripts can lie
where the model writes. So each such script is pinned to one version, and what names it runs only
that. A removal is a change too, since a guard may take a missing script for a pass.

- A session pins all scripts when it opens, and again after its SessionStart hooks, which may
  install some. A script in an added folder is pinned when the folder is added.
- The pins are in the journal. A resume or a fork keeps the old pin of a script that changed while a
  session was open, until `lurus trust` accepts the change or the project's consent covers it.
- A script that changed while no session was open is the user's work, and is pinned anew.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.config.mcp_entries import describe
from lurus_server.core.conversation import Json
from lurus_server.core.fingerprints import program_version
from lurus_server.core.workspace import Workspace, within
from lurus_server.project import provenance
from lurus_server.project.configuration import Configuration
from lurus_server.project.hook_table import commands_in
from lurus_server.project.provenance import run_by
from lurus_server.storage.journal import Journal

CHANGED_SCRIPT_REMEDY = "Review it, then open a new session, or run `lurus trust` and resume."


class PinnedScripts:
    """The version of each writable script that one session's hooks and MCP servers may run."""

    def __init__(self, workspace: Workspace, config: Configuration, journal: Journal) -> None:
        self._workspace, self._home, self._journal = workspace, config.home, journal
        self._writable = config.writable(workspace)
        self._consented = {name for part in config.consented.parts for name in part.scripts}
        tables = config.user.get("hooks", {}), config.consented.hooks
        self.hook_commands = [command for table in tables for command in commands_in(table)]
        servers = config.mcp_servers.values()
        self._scripts = {
            *(path for command in self.hook_commands for path in self._named_by(command)),
            *(path for entry in servers for path in self._named_by_server(entry)),
        }
        self._watched: dict[str, str] = {}  # each name, with its digest when the watch began
        self._refused: dict[str, str] = {}  # the pins of an earlier run that stay

    @contextlib.asynccontextmanager
    async def pinned(self) -> AsyncIterator[None]:
        """Pin the scripts for as long as the session is open."""
        if self._journal.facts.scripts:
            await self._keep_refusals()
        try:
            await self.pin_all()
            yield
        finally:
            if self._watched:
                with trio.CancelScope(shield=True):
                    await provenance.end_watching(self._home, self._workspace, self._watched)

    async def pin_all(self) -> None:
        await self._pin(self._refused)

    async def pin_new(self) -> None:
        """Pin the scripts of a folder that was just added."""
        await self._pin(self._journal.facts.scripts)

    def changed(self, command: str, *, since_opening: bool = True) -> str | None:
        """Name a script of a hook's that has changed. It may have before a resume, too."""
        pins = self._journal.facts.scripts if since_opening else self._refused
        return self._first_changed(self._named_by(command), pins)

    def changed_for_server(self, entry: Json) -> str | None:
        return self._first_changed(self._named_by_server(entry), self._journal.facts.scripts)

    async def _keep_refusals(self) -> None:
        root, pins = self._workspace.root, self._journal.facts.scripts
        unreviewed = provenance.written_files(self._home, root) - self._consented
        for path in self._scripts:
            if (name := self._name(path)) in unreviewed and self._first_changed([path], pins):
                self._refused[_key(path)] = pins[_key(path)]
                # After a kill only the old watch tells of the change, and ours will replace it.
                digest = provenance.script_digests(root, [name])[name]
                with contextlib.suppress(LurusError):
                    await provenance.note_written(self._home, self._workspace, name, digest)

    async def _pin(self, staying: dict[str, str]) -> None:
        paths = sorted(filter(self._is_writable, self._scripts))
        pins = {_key(path): program_version(path) for path in paths} | staying
        if pins != self._journal.facts.scripts:
            self._journal.append({"kind": "scripts", "versions": pins})
        if names := {*map(self._name, paths), *self._consented} - self._watched.keys():
            digests = provenance.script_digests(self._workspace.root, names)
            self._watched |= digests
            await provenance.begin_watching(self._home, self._workspace.root, digests)

    def _first_changed(self, paths: Iterable[Path], pins: dict[str, str]) -> str | None:
        for path in paths:
            if _key(path) in pins and program_version(path) != pins[_key(path)]:
                return self._workspace.display(path)
        return None

    def _named_by(self, command: str, cwd: Path | None = None) -> list[Path]:
        folders = cwd or self._workspace.cwd, self._workspace.root
        return [folder / name for name in run_by(command) if "\0" not in name for folder in folders]

    def _named_by_server(self, entry: Json) -> list[Path]:
        cwd = str(entry.get("cwd") or "").replace("\0", "")
        return self._named_by(describe(entry), self._workspace.root / cwd)

    def _is_writable(self, path: Path) -> bool:
        spellings = os.path.realpath(path), os.path.normpath(path)
        workspace = self._workspace
        folders = workspace.root, *workspace.added, *self._writable, *workspace.shared_temps()
        return any(within(each, str(folder)) for each in spellings for folder in folders)

    def _name(self, path: Path) -> str:
        """Return what the project's record calls a script."""
        root = self._workspace.root
        return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _key(path: Path) -> str:
    """Return a path as it comes back from a journal."""
    return codec.clean(str(path))
