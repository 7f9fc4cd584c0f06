"""What the user and the project have written for a session's model."""

from __future__ import annotations

from pathlib import Path

from lurus_server.environment.environment import Environment
from lurus_server.project.agents import load_agents
from lurus_server.project.instructions import Instructions
from lurus_server.project.orientation import describe_project
from lurus_server.project.skills import load_skills
from lurus_server.project.sources import ProjectView


class Briefing:
    """A session's instructions, skills and agents, as they were when it opened."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        config, workspace = environment.config, environment.workspace
        home, notify = config.home, environment.reporter.notice
        self.root = config.project.root if config.folder else None  # None loads nothing from it
        self.view = ProjectView(config.folder, self._may_read)
        self.agents = load_agents(home, self.root, notify, self.view)
        self.skills = load_skills(home, self.root, notify, self.view)
        self.instructions = Instructions(
            home,
            self.root,
            config.folder or workspace.cwd,
            notify,
            working_root=workspace.root,
            may_read=lambda path: environment.policy.may_show(path),
        )
        self.add_folders(*workspace.added)

    def add_folders(self, *folders: Path) -> None:
        for folder in folders:
            self.instructions.add_folder(folder)
        # Masked once, since a system prompt that changes loses the provider's cache.
        text = self.instructions.text
        self.text = text and self._environment.secrets.mask(text)

    async def describe_project(self) -> str:
        if not self.root:
            return ""
        environment = self._environment
        may_list = environment.rules.may_list
        return await describe_project(environment.workspace, environment.secrets, may_list)

    def _may_read(self, path: Path) -> bool:
        environment = self._environment
        relative = path.relative_to(environment.config.project.root)
        return environment.rules.may_show(environment.workspace.root / relative)
