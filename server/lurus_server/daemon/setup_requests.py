"""Requests about the user's set-up: login, models and trust. They need no session."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.config.settings import resolve_settings
from lurus_server.core.reporter import acknowledged, receipt
from lurus_server.core.waiting import step_aside
from lurus_server.process.environment import child_environment, withheld_variables
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.session.trust import Project, all_projects

if TYPE_CHECKING:
    from lurus_protocol import requests, results
    from lurus_protocol.common import Settings
    from lurus_server.config.home import Home
    from lurus_server.daemon.pager import Pager
    from lurus_server.models.catalog import Catalog


class SetupRequests:
    def __init__(
        self,
        home: Home,
        catalog: Catalog,
        defaults: requests.SessionOptions,
        pager: Pager,
    ) -> None:
        self._home, self._catalog = home, catalog
        self._defaults, self._pager = defaults, pager

    async def login(self, request: requests.Login) -> results.Acknowledged:
        await self._catalog.login(request)
        return acknowledged(request)

    async def logout(self, request: requests.Logout) -> results.Acknowledged:
        await self._catalog.logout(request.get("provider"))
        return acknowledged(request)

    async def status(self, request: requests.Status) -> results.StatusReport:
        project = self._project(request.get("cwd"))
        settings = self._settings(project)
        passed = self._home.settings.read().get("sandbox", {}).get("passEnv", ())
        try:
            self._catalog.open(settings.get("model"))
            problem = None
        except LurusError as error:
            problem = error.failure()
        return {
            **receipt(request),
            "request": "status",
            "version": VERSION,
            "settings": settings,
            "problem": problem,
            "providers": self._catalog.providers(),
            "projectRoot": str(project.root),
            "trusted": project.trusted,
            "sandbox": sandbox_kind(),
            "withheldVariables": withheld_variables({*child_environment("shell"), *passed}),
            "settingsPath": str(self._home.settings.path),
        }

    async def models(self, request: requests.Models) -> results.ModelPage:
        if "cursor" in request:
            page, cursor = await self._pager.following("models", request["cursor"])
        else:
            default = self._settings(self._project(None)).get("model", "")
            if not (provider := request.get("provider") or default.partition("/")[0]):
                raise LurusError(
                    "no_model", "There is no default model. Name a provider, or log in."
                )
            step_aside(keep_order=False)
            entries = await self._catalog.list_models(provider)
            # In pairs, so that a page's size counts each name twice, as it is sent.
            page, cursor = await self._pager.first("models", [(e["name"], e) for e in entries])
        return {
            **receipt(request),
            "request": "models",
            "models": [name for name, _ in page],
            "details": [entry for _, entry in page],
            "nextCursor": cursor,
        }

    async def trust(self, request: requests.Trust) -> results.TrustReport:
        home, action = self._home, request.get("action", "show")
        if "consents" in request and action != "grant":
            raise LurusError("invalid_request", "`consents` only applies to the action `grant`.")
        if action == "list":
            entries = [project.entry(lenient=True) for project in all_projects(home)]
        else:
            # A project that was deleted can still be revoked.
            root = home.project_of(request.get("cwd"), must_exist=action != "revoke")
            if action == "grant":
                await Project(home, root).grant(request.get("consents", []))
            elif action == "revoke":
                await Project(home, root).revoke()
            entries = [Project(home, root).entry(lenient=action == "revoke")]
        return {**receipt(request), "request": "trust", "projects": entries}

    def _project(self, cwd: str | None) -> Project:
        return Project(self._home, self._home.project_of(cwd), trusted=self._defaults["trust"])

    def _settings(self, project: Project) -> Settings:
        theirs = project.consented().settings if self._defaults["projectConfig"] else {}
        return resolve_settings([self._home.settings.read(), theirs], self._defaults["settings"])[0]
