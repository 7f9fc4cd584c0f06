"""Builds the parts of a session's environment that every session needs from its start."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.tracker import Checkpoints
from lurus_server.core.reporter import Reporter
from lurus_server.core.spills import SpillFolder
from lurus_server.core.workspace import Workspace
from lurus_server.environment.hooks.variables import HookVariables
from lurus_server.environment.rules import Rules
from lurus_server.environment.scripts import PinnedScripts
from lurus_server.environment.shell.jobs import BackgroundJobs
from lurus_server.process.environment import named_variables
from lurus_server.process.programs import writable_folders
from lurus_server.project.configuration import Configuration
from lurus_server.secrets.masking import Secrets
from lurus_server.secrets.values import Word
from lurus_server.storage.journal import Journal
from lurus_server.storage.notes import read_note, write_note
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from lurus_server.core.client import Client
    from lurus_server.environment.shell.editable import EditableInstalls
    from lurus_server.policy.policy import Policy


class BaseEnvironment:
    """One session's folders, rules, secrets and records, on which its shell and hooks are built."""

    def __init__(
        self,
        workspace: Workspace,
        config: Configuration,
        journal: Journal,
        secrets: Secrets,
        client: Client,
        nursery: trio.Nursery,
    ) -> None:
        """Build the parts. Their tasks run in `nursery`."""
        self.workspace, self.config, self.journal = workspace, config, journal
        self.secrets, self.client, self.nursery = secrets, client, nursery
        options = config.options
        self.unattended = options.get("unattended", False)
        # It may hold unsaved text. An editor can attach to a kept session at any time.
        self.editor = client if options.get("buffers") or options.get("keepAlive") else None
        self.reporter = Reporter(client, {"id": None, "sessionId": journal.id})
        self.spills = SpillFolder(workspace.temp)
        self.jobs = BackgroundJobs(secrets, self.reporter, journal, workspace.temp)
        self.keeps_jobs = options.get("keepJobs", False)
        self.rules = Rules(workspace, config, journal, self.reporter)
        own_variables = config.user.get("sandbox", {}).get("passEnv", ())
        self.pass_env = [*options.get("passEnv", ()), *own_variables]
        secrets.add_variables(named_variables(self.pass_env))
        saved = read_note(journal, "secrets") or []
        secrets.retire(each if isinstance(each, str) else Word(*each) for each in saved)
        self._saved_secrets = len(saved)
        self._take_in_folders()

        self.checkpoints = Checkpoints(
            journal,
            workspace,
            Store(config.home.sessions, config.home.transient),
            has_jobs=self.jobs.any_running,
            is_saved=options.get("save", False),
        )
        self.scripts = PinnedScripts(workspace, config, journal)
        self.hook_variables = HookVariables(journal, secrets, self.scripts.hook_commands)

    @property
    def policy(self) -> Policy:
        return self.rules.policy

    @functools.cached_property
    def editable(self) -> EditableInstalls | None:
        """What Python would import from the user's checkout, if this is a copy of it."""
        if (checkout := self.config.project.root) == self.workspace.root:
            return None
        from lurus_server.environment.shell.editable import EditableInstalls

        return EditableInstalls(checkout, self.workspace.root)

    async def add_folder(self, folder: Path) -> None:
        """Make a folder part of the project. Nothing may be running."""
        self.journal.update_options({"addDirs": [*map(str, self.workspace.added), str(folder)]})
        self.workspace.added.append(folder)
        self._take_in_folders()
        self.rules.refresh()
        await self.scripts.pin_new()

    def mask(self, text: str) -> str:
        """Hide the project's secrets, those of a `.env` that a command just wrote included."""
        self.scan_secrets()
        return self.secrets.mask(text)

    def scan_secrets(self) -> None:
        """Learn new secrets, and save the old ones that no file would tell a resume."""
        self.secrets.scan(self.workspace)
        if len(self.secrets.retired) > self._saved_secrets:
            retired = [each if isinstance(each, str) else [*each] for each in self.secrets.retired]
            with contextlib.suppress(LurusError):  # the next scan tries again
                write_note(self.journal, "secrets", retired)
                self._saved_secrets = len(retired)

    def _take_in_folders(self) -> None:
        home, writable = self.config.home, self.config.writable(self.workspace)
        self.secrets.begin_scan(self.workspace, self.config.project.root)
        writable_folders.add_session(self.workspace, writable, home.data, home.cache)
