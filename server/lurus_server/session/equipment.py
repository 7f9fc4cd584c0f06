"""What a session works with: its policy, shell, hooks, instructions and tools."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.extensions.agents import load_agents
from lurus_server.extensions.hooks import Hooks
from lurus_server.extensions.instructions import load_instructions
from lurus_server.extensions.skills import load_skills
from lurus_server.process.programs import writable_folders
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.shell.shell import Shell

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol.common import Mode
    from lurus_server.config.formats import UserSettings
    from lurus_server.core.reporter import Reporter
    from lurus_server.core.workspace import Workspace
    from lurus_server.policy.policy import Policy
    from lurus_server.session.services import Services
    from lurus_server.session.trust import Project, ProjectConfig


class Sources(NamedTuple):
    """Where a session's configuration comes from."""

    user: UserSettings
    project: Project
    config: ProjectConfig
    folder: Path | None  # in the project, whose instructions apply; None loads nothing from it


class Equipment:
    def __init__(
        self,
        services: Services,
        sources: Sources,
        workspace: Workspace,
        journal: Path,
        nursery: trio.Nursery,
        reporter: Reporter,
    ) -> None:
        user, project, config, folder = sources
        home, notify = services.home, reporter.notice
        root = project.root if folder else None
        self.workspace = workspace
        self.project = project
        self.asker = services.asker
        self.secrets = services.secrets
        self.instructions = load_instructions(home, root, folder or workspace.cwd, notify)
        self.agents = load_agents(home, root, notify)
        self.skills = load_skills(home, root, notify)

        self._permissions = [user.get("permissions", {}), config.settings.get("permissions", {})]
        if any(self._permissions) or project.allow_rules:
            self.policy  # noqa: B018 (a bad rule must fail the start)
        writable = [
            path
            for settings in (user, config.settings)
            for path in settings.get("sandbox", {}).get("writable", ())
        ]
        writable_folders.add_session(workspace, writable, home.data, home.cache)
        self.shell = Shell(workspace, self.secrets, nursery, writable=writable, cache=home.cache)
        tables = [user.get("hooks", {}), config.hooks]
        self.screens_prompts = any(table.get("UserPromptSubmit") for table in tables)
        self.hooks = Hooks(
            tables,
            workspace=workspace,
            session_id=journal.stem,
            transcript=journal,
            secrets=self.secrets,
            notify=notify,
        )
        self.set_mode("ask")
        self._first_scans = [self.secrets.scan(workspace)]
        if project.root != workspace.root:  # a copy lacks the ignored `.env` of its original
            self._first_scans.append(self.secrets.scan_folders(project.root))

    @cached_property
    def policy(self) -> Policy:
        from lurus_server.policy.policy import Policy  # the first request need not wait for it

        policy = Policy(self.workspace, self._permissions, sandboxed=sandbox_kind() != "none")
        policy.remember(self.project.allow_rules)
        return policy

    def set_mode(self, mode: Mode) -> None:
        self.mode = self.hooks.mode = mode
        self.shell.read_only = mode != "agent"

    async def know_secrets(self) -> None:
        """In a large tree, finding every secret file outlasts the opening of the session."""
        for scan in self._first_scans:
            if scan and scan.is_alive():
                await trio.to_thread.run_sync(scan.join, abandon_on_cancel=True)

    def mask(self, text: str) -> str:
        self.secrets.scan(self.workspace)  # a command may have just written a `.env`
        return self.secrets.mask(text)

    def spill(self, text: str) -> str:
        """Put masked text where the model can read it, and return a sentence that says where."""
        path = self.workspace.temp / f"text-{os.urandom(4).hex()}.txt"
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            return f"The rest could not be saved: {error.strerror}."
        return f"The whole text is in {path}."
