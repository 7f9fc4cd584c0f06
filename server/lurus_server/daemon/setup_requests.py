"""Requests about the user's set-up: login, trust and MCP servers. They need no session."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from lurus_protocol import VERSION
from lurus_protocol.errors import LurusError
from lurus_server.config.settings import resolve_settings
from lurus_server.core.workspace import real
from lurus_server.sandbox.kinds import sandbox_kind
from lurus_server.sandbox.protected import accept_change
from lurus_server.session.trust import Project, all_projects

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import Json, Settings
    from lurus_protocol.results import McpEntry
    from lurus_server.config.documents import Document
    from lurus_server.daemon.registry import Desk, Fields
    from lurus_server.session.services import Services


async def login(desk: Desk, request: requests.Login) -> Fields:
    desk.services.catalog.login(request)
    return {}


async def logout(desk: Desk, request: requests.Logout) -> Fields:
    desk.services.catalog.logout(request.get("provider"))
    return {}


async def status(desk: Desk, request: requests.Status) -> Fields:
    services = desk.services
    project = _project(services, request.get("cwd"))
    settings = _settings(services, project)
    try:
        services.catalog.open(settings.get("model"))
        problem = None
    except LurusError as error:
        problem = error.failure()
    return {
        "version": VERSION,
        "settings": settings,
        "problem": problem,
        "providers": services.catalog.providers(),
        "projectRoot": str(project.root),
        "trusted": project.trusted,
        "sandbox": sandbox_kind(),
        "settingsPath": str(services.home.settings.path),
    }


async def models(desk: Desk, request: requests.Models) -> Fields | None:
    if "cursor" in request:
        page, cursor = desk.pager.following("models", request["cursor"])
        return {"models": page, "nextCursor": cursor}
    default = _settings(desk.services, _project(desk.services, None)).get("model", "")
    provider = request.get("provider") or default.partition("/")[0]
    if not provider:
        raise LurusError("no_model", "There is no default model. Name a provider, or log in.")

    async def work() -> Fields:
        names = await desk.services.catalog.list_models(provider)
        page, cursor = desk.pager.first("models", names)
        return {"models": page, "nextCursor": cursor}

    desk.settle_aside(request, work)
    return None


async def trust(desk: Desk, request: requests.Trust) -> Fields:
    home, action = desk.services.home, request.get("action", "show")
    if "consents" in request and action != "grant":
        raise LurusError("invalid_request", "`consents` only applies to the action `grant`.")
    if action == "list":
        return {"projects": [project.entry(lenient=True) for project in all_projects(home)]}
    # A project that was deleted can still be revoked.
    root = desk.services.project(request.get("cwd"), must_exist=action != "revoke")
    if action == "grant":
        Project(home, root).grant(request.get("consents", []))
    elif action == "revoke":
        Project(home, root).revoke()
    return {"projects": [Project(home, root).entry(lenient=action == "revoke")]}


async def mcp_add(desk: Desk, request: requests.McpAdd) -> Fields:
    name, server = request["name"], request["server"]
    if ("command" in server) == ("url" in server):
        raise LurusError("invalid_request", "A server needs either `command` or `url`.")
    document = _mcp_file(desk.services, request)
    with document.edit() as content:
        if name in content.setdefault("mcpServers", {}):
            raise LurusError("invalid_request", f"The server {name!r} exists. Remove it first.")
        content["mcpServers"][name] = server
    accept_change(real(document.path))
    return {}


async def mcp_remove(desk: Desk, request: requests.McpRemove) -> Fields:
    document = _mcp_file(desk.services, request)
    with document.edit() as content:
        if content.get("mcpServers", {}).pop(request["name"], None) is None:
            problem = f"{document.path} names no server {request['name']!r}."
            raise LurusError("not_found", f"{problem} Check its name and scope in the list.")
    accept_change(real(document.path))
    return {}


async def mcp_list(desk: Desk, request: requests.McpList) -> None:
    services = desk.services
    project = _project(services, request.get("cwd"))
    own: dict[str, Any] = services.home.settings.read().get("mcpServers", {})
    theirs = services.home.project_mcp(project.root).read().get("mcpServers", {})
    allowed = project.consented().mcp_servers
    entries = [_mcp_entry(name, "user", server) for name, server in own.items()]
    entries += [_mcp_entry(name, "project", server) for name, server in theirs.items()]
    for entry in entries:
        if entry["scope"] == "project" and not allowed:
            entry["state"], entry["message"] = "skipped", "Run `lurus trust` to consent to it."
        elif entry["scope"] == "user" and entry["name"] in allowed:
            entry["state"], entry["message"] = "skipped", "The project has one of this name."

    async def work() -> Fields:
        if request.get("check"):
            servers = services.mcp_pool.connect(own | allowed, project.root, lambda *_: None)
            try:
                await servers.tools()
                states = servers.states()
            finally:
                servers.release()
            for entry in entries:
                if entry["state"] is None:
                    entry["state"], entry["message"], entry["tools"] = states[entry["name"]]
        return {"servers": entries}

    desk.settle_aside(request, work)


def _mcp_entry(name: str, scope: Literal["user", "project"], server: Json) -> McpEntry:
    from lurus_server.extensions.mcp import describe

    target = describe(server)
    return {
        "name": name,
        "scope": scope,
        "target": target,
        "state": None,
        "message": "",
        "tools": [],
    }


def _mcp_file(services: Services, request: requests.McpAdd | requests.McpRemove) -> Document[Any]:
    if request.get("scope") == "project":
        return services.home.project_mcp(services.project(request.get("cwd")))
    return services.home.settings


def _project(services: Services, cwd: str | None) -> Project:
    return Project(services.home, services.project(cwd), trusted=bool(services.options.trust))


def _settings(services: Services, project: Project) -> Settings:
    ignored = services.options.no_project_config
    layers = [services.home.settings.read(), {} if ignored else project.consented().settings]
    return resolve_settings(layers, services.flag_settings)[0]
