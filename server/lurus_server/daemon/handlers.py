"""Which function serves each request that waits its turn, `prompt` aside."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_server.daemon import session_requests, setup_requests

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus_server.daemon.registry import Desk, Fields

HANDLERS: dict[str, Callable[[Desk, Any], Awaitable[Fields | None]]] = {
    "session_start": session_requests.start,
    "session_list": session_requests.list_,
    "session_history": session_requests.history,
    "session_export": session_requests.export,
    "session_close": session_requests.close,
    "session_delete": session_requests.delete,
    "settings_update": session_requests.update_settings,
    "tools_update": session_requests.update_tools,
    "compact": session_requests.compact,
    "rewind": session_requests.rewind,
    "login": setup_requests.login,
    "logout": setup_requests.logout,
    "status": setup_requests.status,
    "models": setup_requests.models,
    "trust": setup_requests.trust,
    "mcp_add": setup_requests.mcp_add,
    "mcp_remove": setup_requests.mcp_remove,
    "mcp_list": setup_requests.mcp_list,
}
