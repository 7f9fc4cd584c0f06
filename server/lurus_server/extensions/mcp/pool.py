"""The daemon's running servers, and each session's hold on some of them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from pathlib import Path

    import trio

    from lurus_protocol.common import McpState
    from lurus_server.core.conversation import Json
    from lurus_server.extensions.mcp.server import Listener, Server
    from lurus_server.secrets.masking import Secrets
    from lurus_server.tools.base import Tool

    Status = Callable[[str, McpState, str], None]  # a server's name, its state and a message


class McpPool:
    def __init__(self, nursery: trio.Nursery) -> None:
        """Run servers in `nursery`; cancelling it ends them all."""
        self._nursery = nursery
        self._servers: dict[tuple[Path, Secrets, str, bytes], Server] = {}

    def connect(
        self, servers: Mapping[str, Json], root: Path, secrets: Secrets, status: Status
    ) -> McpServers:
        """Starts those that do not run yet, side by side. `status` is told each state."""
        self._servers = {key: server for key, server in self._servers.items() if not server.ended}
        shared = {
            name: self._server(name, servers[name], root, secrets) for name in sorted(servers)
        }
        return McpServers(shared, status)

    def _server(self, name: str, config: Json, root: Path, secrets: Secrets) -> Server:
        from lurus_server.extensions.mcp.server import Server

        key = root, secrets, name, orjson.dumps(config, option=orjson.OPT_SORT_KEYS)
        if key not in self._servers:
            self._servers[key] = Server(config, root, secrets)
            self._nursery.start_soon(self._servers[key].serve)
        return self._servers[key]


class McpServers:
    """The servers of one session."""

    def __init__(self, servers: dict[str, Server], status: Status) -> None:
        self._servers = servers
        self._tools: dict[str, list[Tool]] = {}
        self._waited = False
        self._listeners: dict[str, Listener] = {name: partial(status, name) for name in servers}
        for name, server in servers.items():
            server.join(self._listeners[name])

    async def tools(self) -> list[Tool]:
        """Return the tools as each server first listed them. Only the first call waits."""
        if not self._waited:
            for server in self._servers.values():
                await server.wait_for_start()
            self._waited = True
        self._name_tools()
        return [tool for name in self._servers for tool in self._tools.get(name, ())]

    def states(self) -> dict[str, tuple[McpState, str, list[str]]]:
        """Return each server's state, message and tool names."""
        if self._waited or all(server.state != "starting" for server in self._servers.values()):
            self._name_tools()
        names = {name: [tool.spec["name"] for tool in self._tools[name]] for name in self._tools}
        return {
            name: (server.state, server.message, names.get(name, []))
            for name, server in self._servers.items()
        }

    def release(self) -> None:
        while self._listeners:
            name, listener = self._listeners.popitem()
            self._servers[name].leave(listener)

    def _name_tools(self) -> None:
        for name, server in self._servers.items():
            if name not in self._tools and server.listing is not None:
                from lurus_server.extensions.mcp.tools import tools_of

                taken = {tool.spec["name"] for tools in self._tools.values() for tool in tools}
                self._tools[name] = tools_of(name, server, server.listing, taken)
