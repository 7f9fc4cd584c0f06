"""Which method serves each request that waits its turn, `prompt` aside."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_server.daemon.file_requests import FileRequests
from lurus_server.daemon.mcp_requests import McpRequests
from lurus_server.daemon.pager import Pager
from lurus_server.daemon.session_requests import SessionRequests
from lurus_server.daemon.setup_requests import SetupRequests

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus_protocol.results import Result
    from lurus_server.daemon.overflow import OverflowStore
    from lurus_server.daemon.registry import SessionRegistry

    Handler = Callable[[Any], Awaitable[Result]]


def handlers(registry: SessionRegistry, overflow: OverflowStore) -> dict[str, Handler]:
    pager, opener = Pager(), registry.opener
    sessions = SessionRequests(registry, pager, overflow)
    setup = SetupRequests(opener.home, opener.catalog, registry.defaults, pager)
    mcp = McpRequests(registry)
    files = FileRequests(registry, pager)
    return {
        "session_start": sessions.start,
        "session_list": sessions.list,
        "session_rename": sessions.rename,
        "session_history": sessions.history,
        "session_export": sessions.export,
        "session_close": sessions.close,
        "session_delete": sessions.delete,
        "settings_update": sessions.update_settings,
        "tools_update": sessions.update_tools,
        "permissions": sessions.permissions,
        "dir_add": sessions.add_dir,
        "commands": sessions.commands,
        "compact": sessions.compact,
        "rewind": sessions.rewind,
        "diff": files.diff,
        "review_diff": files.review,
        "diff_file": files.diff_file,
        "session_prune": files.prune,
        "file_list": files.list,
        "checkout_copy": files.copy,
        "patch_apply": files.apply,
        "job_list": sessions.list_jobs,
        "job_stop": sessions.stop_job,
        "login": setup.login,
        "logout": setup.logout,
        "status": setup.status,
        "models": setup.models,
        "trust": setup.trust,
        "mcp_add": mcp.add,
        "mcp_remove": mcp.remove,
        "mcp_list": mcp.list,
        "mcp_login": mcp.login,
        "mcp_logout": mcp.login,
    }
