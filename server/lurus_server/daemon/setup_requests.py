"""Requests about the user's set-up: login, trust and MCP servers. They need no session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.config.settings import resolve_settings
from lurus_server.core.reporter import acknowledged, receipt
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import real
from lurus_server.extensions.mcp.config import describe
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.sandbox.protected import accept_change
from lurus_server.session.trust import Project, all_projects

if TYPE_CHECKING:
    from lurus_protocol import requests, results
    from lurus_protocol.common import Json, Settings
    from lurus_protocol.results import McpEntry
    from lurus_server.config.documents import Document
    from lurus_server.config.home import Home
    from lurus_server.daemon.pager import Pager
    from lurus_server.extensions.mcp.pool import McpPool
    from lurus_server.models.catalog import Catalog
    from lurus_server.secrets.masking import SecretStore


class SetupRequests:
    def __init__(
        self,
        home: Home,
        catalog: Catalog,
        secrets: SecretStore,
        mcp: McpPool,
        defaults: requests.SessionOptions,
        pager: Pager,
    ) -> None:
        self._home, self._catalog, self._secrets, self._mcp = home, catalog, secrets, mcp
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

    async def mcp_add(self, request: requests.McpAdd) -> results.Acknowledged:
        name, server = request["name"], request["server"]
        if ("command" in server) == ("url" in server):
            raise LurusError("invalid_request", "A server needs either `command` or `url`.")
        document = self._mcp_file(request)
        async with document.edit() as content:
            if name in content.setdefault("mcpServers", {}):
                raise LurusError("invalid_request", f"The server {name!r} exists. Remove it first.")
            content["mcpServers"][name] = server
        accept_change(real(document.path))
        return acknowledged(request)

    async def mcp_remove(self, request: requests.McpRemove) -> results.Acknowledged:
        document = self._mcp_file(request)
        async with document.edit() as content:
            if content.get("mcpServers", {}).pop(request["name"], None) is None:
                problem = f"{document.path} names no server {request['name']!r}."
                raise LurusError("not_found", f"{problem} Check its name and scope in the list.")
        accept_change(real(document.path))
        return acknowledged(request)

    async def mcp_list(self, request: requests.McpList) -> results.McpReport:
        project = self._project(request.get("cwd"))
        own: dict[str, Any] = self._home.settings.read().get("mcpServers", {})
        theirs = self._home.project_mcp(project.root).read().get("mcpServers", {})
        allowed = project.consented().mcp_servers
        entries = [_mcp_entry(name, "user", server) for name, server in own.items()]
        entries += [_mcp_entry(name, "project", server) for name, server in theirs.items()]
        for entry in entries:
            if entry["scope"] == "project" and not allowed:
                entry["state"], entry["message"] = "skipped", "Run `lurus trust` to consent to it."
            elif entry["scope"] == "user" and entry["name"] in allowed:
                entry["state"], entry["message"] = "skipped", "The project has one of this name."
        if request.get("check"):
            step_aside(keep_order=False)
            secrets = self._secrets.of_project(project.root)
            servers = self._mcp.connect(own | allowed, project.root, secrets, lambda *_: None)
            try:
                await servers.tools()
                states = servers.states()
            finally:
                servers.release()
            for entry in entries:
                if entry["state"] is None:
                    entry["state"], entry["message"], entry["tools"] = states[entry["name"]]
        return {**receipt(request), "request": "mcp_list", "servers": entries}

    def _mcp_file(self, request: requests.McpAdd | requests.McpRemove) -> Document[Any]:
        if request.get("scope") == "project":
            return self._home.project_mcp(self._home.project_of(request.get("cwd")))
        return self._home.settings

    def _project(self, cwd: str | None) -> Project:
        return Project(self._home, self._home.project_of(cwd), trusted=self._defaults["trust"])

    def _settings(self, project: Project) -> Settings:
        theirs = project.consented().settings if self._defaults["projectConfig"] else {}
        return resolve_settings([self._home.settings.read(), theirs], self._defaults["settings"])[0]


def _mcp_entry(name: str, scope: Literal["user", "project"], server: Json) -> McpEntry:
    return {
        "name": name,
        "scope": scope,
        "target": describe(server),
        "state": None,
        "message": "",
        "tools": [],
    }
