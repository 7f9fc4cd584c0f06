"""Asks the client for the trust and consent that a session still lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol.errors import LurusError
from lurus_server.session.trust import ProjectConfig

if TYPE_CHECKING:
    from lurus_protocol.common import Category, Decision
    from lurus_server.core.client import Client
    from lurus_server.core.reporter import Reporter
    from lurus_server.session.trust import Project

_PART_NAMES = {"settings": "settings", "hooks": "hooks", "mcp": "MCP servers"}
_TRUST_MEANS = (
    "lurus will follow the project's instructions, skills and agents, and may run its code. "
    "Its settings, hooks and MCP servers each need your consent as well."
)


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


async def gather_consent(project: Project, client: Client, reporter: Reporter) -> ProjectConfig:
    allowed = []
    for part in (parts := project.parts()):
        what = f"the project's {_PART_NAMES[part.name]}" + f" in {part.origin}" * bool(part.origin)
        if not project.has_consent(part):
            decision = await _ask(client, reporter, "consent", f"Use {what}", part.content)
            if decision == "deny":
                remedy = "Run `lurus trust` to see them and give it."
                reporter.notice("no_consent", f"Skipped {what} for lack of consent. {remedy}")
                continue
            if decision == "allow_always":
                await project.consent(part)
        allowed.append(part)
    skipped = any(part.key == "settings" and part not in allowed for part in parts)
    return ProjectConfig.of(allowed)._replace(lacks_settings=skipped)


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
