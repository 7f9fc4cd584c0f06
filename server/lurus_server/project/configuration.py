"""Gathers the configuration that a session opens with, and asks for the trust that it needs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace
from lurus_server.project.claude_settings import read_claude_settings
from lurus_server.project.kept_guards import kept_rules, with_kept_guards
from lurus_server.project.trust import ConfigPart, Project, ProjectConfig

if TYPE_CHECKING:
    from lurus_protocol.common import Category, Decision, Permissions
    from lurus_protocol.requests import RuleSource, SessionOptions
    from lurus_server.config.formats import UserSettings
    from lurus_server.core.client import Client

    RuleLayer = tuple[RuleSource, Permissions]

_PART_NAMES = {"settings": "settings", "hooks": "hooks", "mcp": "MCP servers"}
_TRUST_MEANS = (
    "lurus will follow the project's instructions, skills and agents, and may run its code. "
    "Its settings, hooks and MCP servers each need your consent as well."
)


class Configuration(NamedTuple):
    """The user's settings, and as much of the project's as may take effect.

    It is read once. What changes in those files later reaches only later sessions.
    """

    home: Home
    options: SessionOptions  # with those that a resume keeps
    user: UserSettings
    project: Project
    consented: ProjectConfig = ProjectConfig.of([])
    folder: Path | None = None  # in the project, whose instructions apply; None loads nothing
    kept_rules: Permissions | None = None  # the project's earlier ones, which stay in force

    def sandbox_setting(self, name: str) -> list[str]:
        """Return one of the lists under `sandbox`: the user's entries, then the project's."""
        files: Any = self.user, self.consented.settings
        return [each for file in files for each in file.get("sandbox", {}).get(name, ())]

    def writable(self, workspace: Workspace) -> list[Path]:
        """Return the further folders that the settings let commands write."""
        in_project = workspace._replace(cwd=workspace.root)
        return list(map(in_project.resolve, self.sandbox_setting("writable")))

    @property
    def mcp_servers(self) -> dict[str, Any]:
        """Return each server's entry: the run's, or else the project's, or else the user's."""
        own = self.user.get("mcpServers", {})
        return {**own, **self.consented.mcp_servers, **self.options.get("mcpServers", {})}

    def without_programs(self) -> Configuration:
        """Return the same, but with no hooks and no MCP servers."""
        return self._replace(
            options=self.options | {"mcpServers": {}},
            user=self.user | {"hooks": {}, "mcpServers": {}},
            consented=self.consented._replace(hooks={}, mcp_servers={}),
        )

    def rule_layers(self, reporter: Reporter) -> list[RuleLayer]:
        """Return the rules of every settings file, and report what Claude Code's leave unused."""
        layers: list[RuleLayer] = [
            ("user", self.user.get("permissions", {})),
            ("project", self.consented.settings.get("permissions", {})),
            ("project", self.kept_rules or {}),
        ]
        if claude := read_claude_settings(self.home, None):
            unused = claude.left_to_claude(self.user)
            layers.append(("user", claude.restrictions(reporter.notice, unused)))
        if self.folder and (claude := self.project.claude_settings):
            layers.append(("project", claude.restrictions(reporter.notice, claude.unused)))
        return layers

    def host_layers(self) -> list[RuleLayer]:
        own, project = (file.get("sandbox", {}) for file in (self.user, self.consented.settings))
        return [
            host_layer("user", own.get("allowHosts", ())),
            host_layer("project", project.get("allowHosts", ())),
        ]


def host_layer(source: RuleSource, hosts: Iterable[str]) -> RuleLayer:
    return source, {"allow": [f"Network({host})" for host in hosts]}


def not_trusted(project: Project) -> LurusError:
    return LurusError(
        "not_trusted",
        f"{project.root} is not trusted. Run `lurus trust` there, or pass --trust for this run. "
        "To only read a stranger's code, pass --mode ask --no-project-config.",
    )


async def require_trust(project: Project, client: Client, reporter: Reporter) -> None:
    if project.trusted:
        return
    decision = await _ask(client, reporter, "trust", f"Trust {project.root}", _TRUST_MEANS)
    if decision == "deny":
        raise not_trusted(project)
    if decision == "allow_always":
        await project.grant()
    project.trusted = True


async def with_project_files(
    config: Configuration, folder: Path, client: Client, reporter: Reporter
) -> Configuration:
    """Add the parts of a trusted project's configuration to which the user consents."""
    project, parts = config.project, config.project.parts()
    allowed = [part for part in parts if await _get_consent(project, part, client, reporter)]
    consented = ProjectConfig.of(allowed)
    skipped = any(part.key == "settings" and part not in allowed for part in parts)
    kept = await kept_rules(project, consented, reporter.notice, skipped=skipped)
    hooks = await with_kept_guards(project, consented, reporter.notice)
    return config._replace(
        consented=consented._replace(hooks=hooks), folder=folder, kept_rules=kept
    )


async def _get_consent(
    project: Project, part: ConfigPart, client: Client, reporter: Reporter
) -> bool:
    """Return whether the user consents to a part. Ask, unless they have already."""
    if project.has_consent(part):
        return True
    what = f"the project's {_PART_NAMES[part.name]}"
    if part.origin:
        what += f" in {part.origin}"
    decision = await _ask(client, reporter, "consent", f"Use {what}", part.content)
    if decision == "deny":
        remedy = "Run `lurus trust` to see them and give it."
        reporter.notice("no_consent", f"Skipped {what} for lack of consent. {remedy}")
    elif decision == "allow_always":
        await project.consent(part)
    return decision != "deny"


async def _ask(
    client: Client, reporter: Reporter, category: Category, summary: str, details: str
) -> Decision:
    lasting = "until it is revoked" if category == "trust" else "until the content changes"
    response = await client.approve(
        reporter.address,
        {
            "toolUseId": None,
            "category": category,
            "summary": summary,
            "details": details,
            "scopes": [{"decision": "allow_always", "description": lasting, "rules": []}],
        },
    )
    return response["decision"]
