"""The handlers of requests, each declared with `serves` in its topic's module.

The connection serves `prompt` and `session_start` itself, and has the handlers of `at_once` from
its start. At the first other request it imports this package, which fills the rest of `TABLE`.
"""

from lurus_server.daemon import at_once
from lurus_server.daemon.requests import (
    bare_session,
    files,
    mcp,
    open_session,
    sessions,
    setup,
    worktrees,
)
from lurus_server.daemon.table import TABLE

__all__ = [
    "TABLE",
    "at_once",
    "bare_session",
    "files",
    "mcp",
    "open_session",
    "sessions",
    "setup",
    "worktrees",
]
