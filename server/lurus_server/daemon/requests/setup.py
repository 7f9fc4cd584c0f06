"""Requests about the user's set-up: login, models and trust. They need no session."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.config.settings import resolve_settings
from lurus_server.core.waiting import step_aside
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.git.layout import git_folders
from lurus_server.process.environment import child_environment, withheld_variables
from lurus_server.project.trust import Project, all_projects
from lurus_server.sandbox.gaps import sandbox_gaps
from lurus_server.sandbox.kinds import sandbox_kind

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import Settings


@serves("login", Order.NO_SESSION)
async def login(daemon: Services, request: requests.Login) -> None:
    await daemon.catalog.login(request)


@serves("logout", Order.NO_SESSION)
async def logout(daemon: Services, request: requests.Logout) -> None:
    await daemon.catalog.accounts.logout(request.get("provider"))


@serves("status", Order.NO_SESSION)
async def status(daemon: Services, request: requests.Status) -> requests.StatusReport:
    project = daemon.project(request.get("cwd"))
    settings = _settings(daemon, project)
    passed = daemon.home.settings.read().get("sandbox", {}).get("passEnv", ())
    try:
        daemon.catalog.open(settings.get("model"))
        problem = None
    except LurusError as error:
        problem = error.failure()
    git = git_folders(project.root)
    return {
        "version": VERSION,
        "settings": settings,
        "problem": problem,
        "providers": daemon.catalog.accounts.entries(),
        "projectRoot": str(project.root),
        "gitFolder": str(git.shared.resolve()) if git else None,
        "trusted": project.trusted,
        "sandbox": sandbox_kind(),
        "sandboxGaps": sandbox_gaps(),
        "withheldVariables": withheld_variables({*child_environment("shell"), *passed}),
        "settingsPath": str(daemon.home.settings.path),
    }


@serves("models", Order.NO_SESSION)
async def models(daemon: Services, request: requests.Models) -> requests.ModelPage:
    async def read() -> Iterable[Any]:
        default = _settings(daemon, daemon.project(None)).get("model", "")
        if not (provider := request.get("provider") or default.partition("/")[0]):
            raise LurusError("no_model", "There is no default model. Name a provider, or log in.")
        step_aside(keep_order=False)
        entries = await daemon.catalog.list_models(provider)
        # In pairs, so that a page's size counts each name twice, as it is sent.
        return [(e["name"], e) for e in entries]

    page, cursor = await daemon.pager.page(request, read)
    return {
        "models": [name for name, _ in page],
        "details": [entry for _, entry in page],
        "nextCursor": cursor,
    }


@serves("trust", Order.NO_SESSION)
async def trust(daemon: Services, request: requests.Trust) -> requests.TrustReport:
    home, action = daemon.home, request.get("action", "show")
    if "consents" in request and action != "grant":
        raise LurusError("invalid_request", "`consents` only applies to the action `grant`.")
    if action == "list":
        return {"projects": [project.entry(lenient=True) for project in all_projects(home)]}
    # A project that was deleted can still be revoked.
    root = home.project_of(request.get("cwd"), must_exist=action != "revoke")
    if action == "grant":
        await Project(home, root).grant(request.get("consents", []))
    elif action == "revoke":
        await Project(home, root).revoke()
    return {"projects": [Project(home, root).entry(lenient=action == "revoke")]}


def _settings(daemon: Services, project: Project) -> Settings:
    defaults = daemon.registry.defaults
    theirs = project.consented().settings if defaults["projectConfig"] else {}
    return resolve_settings([daemon.home.settings.read(), theirs], defaults["settings"])[0]
