"""Requests that need a session's rules and sandbox, but must start no hook or MCP server."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import trio

from lurus_server.agent.gate import Gate
from lurus_server.core.reporter import Reporter
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.session.checks import VERIFY_SECONDS, require_runnable, run_check
from lurus_server.session.review.review_diff import find_review_files
from lurus_server.session.session import Session

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import Settings
    from lurus_protocol.events import Address


@serves("verify", Order.NO_SESSION)
async def verify(daemon: Services, request: requests.Verify) -> requests.CheckReport:
    """Run a check. An apply may just have changed the script of a hook."""
    require_runnable(request["command"])
    seconds = min(request.get("timeoutSeconds", VERIFY_SECONDS), VERIFY_SECONDS)
    async with (
        _opened(daemon, request, request.get("settings", {})) as session,
        session.between_prompts(),
    ):
        address: Address = {"id": request["id"], "sessionId": session.id}
        context = session.new_context(Reporter(session.environment.client, address))
        return await run_check(context, Gate(context), request["command"], seconds)


@serves("branch_diff", Order.NO_SESSION)
async def branch_diff(daemon: Services, request: requests.BranchDiff) -> requests.ReviewFiles:
    commits: requests.ReviewDiff = {
        "type": "review_diff",
        "id": request["id"],
        "base": request["base"],
        "head": request["head"],
    }
    async with _opened(daemon, request, {"mode": "ask"}) as session:
        window = session.settings.model_config.window
        return await find_review_files(commits, session.environment, window)


@contextlib.asynccontextmanager
async def _opened(
    daemon: Services, request: requests.Verify | requests.BranchDiff, settings: Settings
) -> AsyncIterator[Session]:
    options: requests.SessionOptions = {
        "settings": settings,
        "worktree": False,
        "save": False,
        "keepAlive": False,
        "persist": False,
    }
    if "cwd" in request:
        options["cwd"] = request["cwd"]
    session = await daemon.registry.open(options, request["id"], is_bare=True)
    try:
        yield session
    finally:
        with trio.CancelScope(shield=True):
            await daemon.registry.close(session)
