"""Requests about the MCP servers of the user and of a project. They need no session."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Literal

import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.documents import Document
from lurus_server.config.home import mcp_servers_in
from lurus_server.config.mcp_entries import describe
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import real
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.environment.own_writes import accept_change
from lurus_server.mcp.config import resolve, uses_oauth
from lurus_server.secrets.masking import Secrets

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import Json, McpServer


@serves("mcp_add", Order.NO_SESSION)
async def mcp_add(daemon: Services, request: requests.McpAdd) -> None:
    name, server = request["name"], request["server"]
    if ("command" in server) == ("url" in server):
        raise LurusError("invalid_request", "A server needs either `command` or `url`.")
    document = _file(daemon, request)
    async with document.edit() as content:
        if name in (present := mcp_servers_in(content)):
            raise LurusError("invalid_request", f"The server {name!r} exists. Remove it first.")
        # A file keeps its form, since other agents read only one of the two.
        bare = present and "mcpServers" not in content and name != "mcpServers"
        (content if bare else content.setdefault("mcpServers", {}))[name] = server
    accept_change(real(document.path))


@serves("mcp_remove", Order.NO_SESSION)
async def mcp_remove(daemon: Services, request: requests.McpRemove) -> None:
    document, name = _file(daemon, request), request["name"]
    async with document.edit() as content:
        if name not in mcp_servers_in(content):
            problem = f"{document.path} names no server {name!r}."
            raise LurusError("not_found", f"{problem} Check its name and scope in the list.")
        content.get("mcpServers", {}).pop(name, None)
        if name in mcp_servers_in(content):
            del content[name]
    accept_change(real(document.path))


@serves("mcp_list", Order.NO_SESSION)
async def mcp_list(daemon: Services, request: requests.McpList) -> requests.McpReport:
    project = daemon.project(request.get("cwd"))
    own: dict[str, Any] = daemon.home.settings.read().get("mcpServers", {})
    theirs = mcp_servers_in(daemon.home.project_mcp(project.root).read())
    allowed = project.consented().mcp_servers
    entries = [_entry(name, "user", server) for name, server in own.items()]
    entries += [_entry(name, "project", server) for name, server in theirs.items()]
    for entry in entries:
        if entry["scope"] == "project" and not allowed:
            entry["state"], entry["message"] = "skipped", "Run `lurus trust` to consent to it."
        elif entry["scope"] == "user" and entry["name"] in allowed:
            entry["state"], entry["message"] = "skipped", "The project has one of this name."
    if request.get("check"):
        step_aside(keep_order=False)
        secrets = daemon.secrets.of_project(project.root)
        held = daemon.mcp.connect(own | allowed, project.root, secrets, lambda *_: None)
        try:
            await held.wait()
            await held.refresh()
            for entry in (each for each in entries if each["state"] is None):
                server = held.servers[entry["name"]]
                entry["state"], entry["message"] = server.state, server.message
                entry["tools"] = [t.spec["name"] for t in held.listed() if t.server is server]
                entry["needsLogin"] = server.needs_login
        finally:
            held.release()
    return {"servers": entries}


@serves("mcp_login", Order.NO_SESSION)
@serves("mcp_logout", Order.NO_SESSION)
async def mcp_log_in_or_out(
    daemon: Services, request: requests.McpLogin | requests.McpLogout
) -> None:
    server, secrets = _remote(daemon, request)
    if request["type"] == "mcp_login" and not uses_oauth(server):
        problem = "Its entry has credentials of its own, which a login would not replace."
        raise LurusError("invalid_request", f"{problem} Take them out first.")
    step_aside(keep_order=False)
    module = "lurus_server.mcp.oauth"
    await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
    from lurus_server.mcp import oauth

    async def show(url: str) -> None:
        daemon.client.emit(
            {
                "type": "system",
                "subtype": "mcp_login",
                "id": request["id"],
                "sessionId": None,
                "server": request["name"],
                "url": url,
            }
        )

    store = oauth.TokenStore(daemon.home, secrets)
    try:
        if request["type"] == "mcp_login":
            await oauth.log_in(server, store, show)
            daemon.mcp.after_login()
        else:
            await oauth.log_out(server, store)
    except LurusError as error:
        raise LurusError(error.code, secrets.mask(error.message)) from None


def _remote(
    daemon: Services, request: requests.McpLogin | requests.McpLogout
) -> tuple[McpServer, Secrets]:
    project, name = daemon.project(request.get("cwd")), request["name"]
    own: dict[str, Any] = daemon.home.settings.read().get("mcpServers", {})
    entries = own | project.consented().mcp_servers
    if "sessionId" in request:
        entries |= daemon.registry.require(request).environment.config.mcp_servers
    entry: Any = request.get("server") or entries.get(name)
    if entry is None:
        remedy = "Check its name in `lurus mcp list`; a project's needs `lurus trust` first."
        raise LurusError("not_found", f"There is no server {name!r}. {remedy}")
    secrets = daemon.secrets.of_project(project.root)
    try:
        server = resolve(entry, project.root, secrets)
    except ValueError as error:
        raise LurusError("invalid_settings", f"Cannot use {name!r}. {error}") from None
    if "url" not in server:
        problem = f"{name!r} is a local program, which has no login."
        raise LurusError("invalid_request", f"{problem} Give it credentials in `env`.")
    return server, secrets


def _file(daemon: Services, request: requests.McpAdd | requests.McpRemove) -> Document[Any]:
    if request.get("scope") == "project":
        return daemon.home.project_mcp(daemon.home.project_of(request.get("cwd")))
    return daemon.home.settings


def _entry(name: str, scope: Literal["user", "project"], server: Json) -> requests.McpEntry:
    return {
        "name": name,
        "scope": scope,
        "target": describe(server),
        "state": None,
        "message": "",
        "tools": [],
        "needsLogin": False,
    }
