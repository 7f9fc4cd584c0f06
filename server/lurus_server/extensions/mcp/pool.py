"""The daemon's running servers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    import trio

    from lurus_server.config.home import Home
    from lurus_server.core.conversation import Json
    from lurus_server.extensions.mcp.server import Listener, Server
    from lurus_server.extensions.mcp.session import McpServers
    from lurus_server.secrets.masking import Secrets


class McpPool:
    def __init__(self, nursery: trio.Nursery, home: Home) -> None:
        """Run servers in `nursery`; cancelling it ends them all."""
        self._nursery, self._home = nursery, home
        self._servers: dict[tuple[Path, Secrets, str, bytes, bool], Server] = {}

    def connect(
        self,
        entries: Mapping[str, Json],
        root: Path,
        secrets: Secrets,
        listener: Listener,
        *,
        can_answer: bool = False,
    ) -> McpServers:
        """Start those that do not run yet, side by side. `listener` is told each state."""
        from lurus_server.extensions.mcp.server import Server
        from lurus_server.extensions.mcp.session import McpServers

        self._servers = {key: server for key, server in self._servers.items() if not server.ended}
        shared = {}
        for name, entry in sorted(entries.items()):
            # A server learns at its start whether it may ask, and behaves accordingly.
            key = root, secrets, name, orjson.dumps(entry, option=orjson.OPT_SORT_KEYS), can_answer
            if key not in self._servers:
                self._servers[key] = Server(name, entry, root, secrets, self._home, can_answer)
                self._nursery.start_soon(self._servers[key].serve)
            shared[name] = self._servers[key]
        return McpServers(shared, listener)

    def after_login(self) -> None:
        """Start the servers again that failed for want of a login."""
        for server in self._servers.values():
            if server.needs_login:
                server.revive()
