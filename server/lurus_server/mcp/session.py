"""One session's hold on its servers, and what it offers the model of them."""

from __future__ import annotations

from collections.abc import Callable

import trio

from lurus_server.environment.scripts import PinnedScripts
from lurus_server.mcp.calls import ServerListing
from lurus_server.mcp.lookup import McpCall, McpSearch, summary
from lurus_server.mcp.server import SharedServer, StatusListener
from lurus_server.mcp.tools import McpTool, tools_of
from lurus_server.tools.base import Tool

MAX_SHOWN_TOOLS = 40
MAX_SHOWN_BYTES = 60_000


class McpServers:
    """One session's servers. The pool keeps each running until every session has released it."""

    def __init__(
        self,
        servers: dict[str, SharedServer],
        listener: StatusListener,
        scripts: PinnedScripts | None,
    ) -> None:
        self.servers = servers
        self._listener = listener
        self._held = list(servers.values())
        self._tools: dict[str, tuple[ServerListing, list[McpTool]]] = {}
        self._late: set[str] = set()  # those that a request has gone without
        self._summaries: dict[str, str] = {}  # never changed, since they are in every request
        for server in self._held:
            server.join(listener, scripts)

    def report_states(self) -> None:
        """Tell the listener where each server stands. It hears of later changes by itself."""
        for server in self._held:
            self._listener(server.name, server.state, server.message, server.needs_login)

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
        summaries = {self.servers[name]: self._summaries[name] for name in sorted(names)}
        return [*shown, McpSearch(summaries, usable), McpCall(), *unlisted]

    def listed(self) -> list[McpTool]:
        """Return the tools of all servers, as each last listed them."""
        for name, server in self.servers.items():
            known = self._tools[name][0] if name in self._tools else None
            if server.listing and server.listing != known:
                self._tools.pop(name, None)
                taken = {tool.spec["name"] for _, tools in self._tools.values() for tool in tools}
                self._tools[name] = server.listing, tools_of(server, server.listing, taken)
        return [tool for name in sorted(self._tools) for tool in self._tools[name][1]]

    def release(self) -> None:
        while self._held:
            self._held.pop().leave(self._listener)


def _awaited(server: SharedServer) -> bool:
    return server.state == "starting" and not server.listing
