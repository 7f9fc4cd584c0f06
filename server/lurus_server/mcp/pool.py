"""The daemon's running servers."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import orjson
import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.conversation import Json
from lurus_server.environment.scripts import PinnedScripts
from lurus_server.secrets.masking import Secrets

if TYPE_CHECKING:
    from lurus_server.mcp.server import SharedServer, StatusListener
    from lurus_server.mcp.session import McpServers


class McpPool:
    """The servers of all sessions, one for each distinct entry of a project."""

    def __init__(self, nursery: trio.Nursery, home: Home) -> None:
        """Run servers in `nursery`; cancelling it ends them all."""
        self._nursery, self._home = nursery, home
        self._servers: dict[tuple[Path, Secrets, str, bytes, bool], SharedServer] = {}
        self._logins: object = None

    def connect(
        self,
        entries: Mapping[str, Json],
        root: Path,
        secrets: Secrets,
        listener: StatusListener,
        *,
        can_answer: bool = False,
        scripts: PinnedScripts | None = None,
    ) -> McpServers:
        """Start those that do not run yet, side by side. `listener` is told each change."""
        from lurus_server.mcp.server import SharedServer
        from lurus_server.mcp.session import McpServers

        self._servers = {key: server for key, server in self._servers.items() if not server.ended}
        shared = {}
        for name, entry in sorted(entries.items()):
            # A server learns at its start whether it may ask, and behaves accordingly.
            key = root, secrets, name, orjson.dumps(entry, option=orjson.OPT_SORT_KEYS), can_answer
            if key not in self._servers:
                self._servers[key] = SharedServer(
                    name, entry, root, secrets, self._home, can_answer
                )
                self._nursery.start_soon(self._servers[key].serve)
            shared[name] = self._servers[key]
        return McpServers(shared, listener, scripts)

    def notice_logins(self) -> None:
        """Do as `after_login` if another process has changed the logins since the last look."""
        if any(server.needs_login for server in self._servers.values()):
            with contextlib.suppress(LurusError):  # which the server's own failure reports
                if (logins := self._home.credentials.read().get("mcpLogins")) != self._logins:
                    self._logins = logins
                    self.after_login()

    def after_login(self) -> None:
        """Start the servers again that failed for want of a login."""
        for server in self._servers.values():
            if server.needs_login:
                server.revive()
