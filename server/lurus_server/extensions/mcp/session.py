"""One session's hold on its servers, and what it offers the model of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

from lurus_server.extensions.mcp.lookup import McpCall, McpSearch, summary
from lurus_server.extensions.mcp.tools import McpTool, tools_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus_server.extensions.mcp.server import Listener, Listing, Server
    from lurus_server.tools.base import Tool

MAX_SHOWN_TOOLS = 40
MAX_SHOWN_BYTES = 60_000


class McpServers:
    def __init__(self, servers: dict[str, Server], listener: Listener) -> None:
        self.servers = servers
        self._listener = listener
        self._held = list(servers.values())
        self._tools: dict[str, tuple[Listing, list[McpTool]]] = {}
        self._late: set[str] = set()  # those that a request has gone without
        self._summaries: dict[str, str] = {}  # never changed, since they are in every request
        for server in self._held:
            server.join(listener)

    async def wait(self) -> None:
        """Wait until each server is ready or has failed."""
        for server in self.servers.values():
            await server.wait_for_start()

    async def refresh(self) -> None:
        """Give starting servers a few seconds, and fetch the lists that have changed."""
        async with trio.open_nursery() as nursery:
            for server in self.servers.values():
                if _awaited(server) and server.name not in self._late:
                    nursery.start_soon(server.wait_briefly)
                elif server.stale:
                    nursery.start_soon(server.refresh)

    async def tools(
        self,
        allows: Callable[[str], bool] = lambda name: True,
        forbidden: Callable[[str], bool] = lambda name: False,
    ) -> list[Tool]:
        """Return the tools for an agent's next request, of those whose names it `allows`.

        A late server's tools stay behind the look-up, so that its arrival changes no request.
        Those that a rule has `forbidden` can be neither seen nor found.
        """
        await self.refresh()
        self._late |= {name for name, server in self.servers.items() if _awaited(server)}
        late = self._late

        def allowed() -> list[McpTool]:
            return [tool for tool in self.listed() if allows(tool.spec["name"])]

        def usable() -> list[McpTool]:
            return [tool for tool in allowed() if not forbidden(tool.spec["name"])]

        tools = usable()
        shown = [tool for tool in tools if tool.server.name not in late and tool.portable]
        if len(shown) > MAX_SHOWN_TOOLS or sum(tool.size for tool in shown) > MAX_SHOWN_BYTES:
            shown = []
        unlisted = [tool.unlisted for tool in allowed() if tool not in shown]
        names = {tool.server.name for tool in tools if tool not in shown} | late
        if not names:
            return [*shown, *unlisted]
        for name in names - self._summaries.keys():
            own = self._tools[name][1] if name not in late else []
            self._summaries[name] = summary([tool.listed_name for tool in own])
        search = McpSearch(
            {self.servers[name]: self._summaries[name] for name in sorted(names)}, usable
        )
        return [*shown, search, McpCall(), *unlisted]

    def listed(self) -> list[McpTool]:
        """Return the tools of all servers, as each last listed them."""
        for name, server in self.servers.items():
            if server.listing and (
                name not in self._tools or self._tools[name][0] != server.listing
            ):
                self._tools.pop(name, None)
                taken = {tool.spec["name"] for _, tools in self._tools.values() for tool in tools}
                self._tools[name] = server.listing, tools_of(server, server.listing, taken)
        return [tool for name in sorted(self._tools) for tool in self._tools[name][1]]

    def release(self) -> None:
        while self._held:
            self._held.pop().leave(self._listener)


def _awaited(server: Server) -> bool:
    return server.state == "starting" and not server.listing
