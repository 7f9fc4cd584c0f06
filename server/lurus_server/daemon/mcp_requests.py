"""Requests about the MCP servers of the user and of a project. They need no session."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Literal

import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.home import mcp_servers_in
from lurus_server.core.reporter import acknowledged, receipt
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import real
from lurus_server.extensions.mcp.config import describe, resolve, uses_oauth
from lurus_server.sandbox.protected import accept_change
from lurus_server.session.trust import Project

if TYPE_CHECKING:
    from lurus_protocol import requests, results
    from lurus_protocol.common import Json, McpServer
    from lurus_protocol.results import McpEntry
    from lurus_server.config.documents import Document
    from lurus_server.daemon.registry import SessionRegistry
    from lurus_server.secrets.masking import Secrets


class McpRequests:
    def __init__(self, registry: SessionRegistry) -> None:
        self._registry, opener, defaults = registry, registry.opener, registry.defaults
        self._home, self._secrets, self._pool = opener.home, opener.secrets, opener.mcp
        self._client, self._defaults = opener.client, defaults

    async def add(self, request: requests.McpAdd) -> results.Acknowledged:
        name, server = request["name"], request["server"]
        if ("command" in server) == ("url" in server):
            raise LurusError("invalid_request", "A server needs either `command` or `url`.")
        document = self._file(request)
        async with document.edit() as content:
            if name in (present := mcp_servers_in(content)):
                raise LurusError("invalid_request", f"The server {name!r} exists. Remove it first.")
            # A file keeps its form, since other agents read only one of the two.
            bare = present and "mcpServers" not in content and name != "mcpServers"
            (content if bare else content.setdefault("mcpServers", {}))[name] = server
        accept_change(real(document.path))
        return acknowledged(request)

    async def remove(self, request: requests.McpRemove) -> results.Acknowledged:
        document, name = self._file(request), request["name"]
        async with document.edit() as content:
            if name not in mcp_servers_in(content):
                problem = f"{document.path} names no server {name!r}."
                raise LurusError("not_found", f"{problem} Check its name and scope in the list.")
            content.get("mcpServers", {}).pop(name, None)
            if name in mcp_servers_in(content):
                del content[name]
        accept_change(real(document.path))
        return acknowledged(request)

    async def list(self, request: requests.McpList) -> results.McpReport:
        project = self._project(request.get("cwd"))
        own: dict[str, Any] = self._home.settings.read().get("mcpServers", {})
        theirs = mcp_servers_in(self._home.project_mcp(project.root).read())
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
            secrets = self._secrets.of_project(project.root)
            held = self._pool.connect(own | allowed, project.root, secrets, lambda *_: None)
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
        return {**receipt(request), "request": "mcp_list", "servers": entries}

    async def login(self, request: requests.McpLogin | requests.McpLogout) -> results.Acknowledged:
        """Log in or out."""
        server, secrets = self._remote(request)
        if request["type"] == "mcp_login" and not uses_oauth(server):
            problem = "Its entry has credentials of its own, which a login would not replace."
            raise LurusError("invalid_request", f"{problem} Take them out first.")
        step_aside(keep_order=False)
        module = "lurus_server.extensions.mcp.oauth"
        await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
        from lurus_server.extensions.mcp import oauth

        async def show(url: str) -> None:
            self._client.emit(
                {
                    "type": "system",
                    "subtype": "mcp_login",
                    "id": request["id"],
                    "sessionId": None,
                    "server": request["name"],
                    "url": url,
                }
            )

        store = oauth.TokenStore(self._home, secrets)
        try:
            if request["type"] == "mcp_login":
                await oauth.log_in(server, store, show)
                self._pool.after_login()
            else:
                await oauth.log_out(server, store)
        except LurusError as error:
            raise LurusError(error.code, secrets.mask(error.message)) from None
        return acknowledged(request)

    def _remote(self, request: requests.McpLogin | requests.McpLogout) -> tuple[McpServer, Secrets]:
        project, name = self._project(request.get("cwd")), request["name"]
        own: dict[str, Any] = self._home.settings.read().get("mcpServers", {})
        entries = own | project.consented().mcp_servers
        if "sessionId" in request:
            entries |= self._registry.require(request).mcp_entries
        entry: Any = request.get("server") or entries.get(name)
        if entry is None:
            remedy = "Check its name in `lurus mcp list`; a project's needs `lurus trust` first."
            raise LurusError("not_found", f"There is no server {name!r}. {remedy}")
        secrets = self._secrets.of_project(project.root)
        try:
            server = resolve(entry, project.root, secrets)
        except ValueError as error:
            raise LurusError("invalid_settings", f"Cannot use {name!r}. {error}") from None
        if "url" not in server:
            problem = f"{name!r} is a local program, which has no login."
            raise LurusError("invalid_request", f"{problem} Give it credentials in `env`.")
        return server, secrets

    def _file(self, request: requests.McpAdd | requests.McpRemove) -> Document[Any]:
        if request.get("scope") == "project":
            return self._home.project_mcp(self._home.project_of(request.get("cwd")))
        return self._home.settings

    def _project(self, cwd: str | None) -> Project:
        return Project(self._home, self._home.project_of(cwd), trusted=self._defaults["trust"])


def _entry(name: str, scope: Literal["user", "project"], server: Json) -> McpEntry:
    return {
        "name": name,
        "scope": scope,
        "target": describe(server),
        "state": None,
        "message": "",
        "tools": [],
        "needsLogin": False,
    }
