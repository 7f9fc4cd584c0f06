"""Runs one prompt of a batch, from `session_start` to `session_close`."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, Any

from lurus.batch.results import fail
from lurus.client.core import error_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus.batch.budget import Budget
    from lurus.batch.results import Result
    from lurus.client.asynchronous import Connection
    from lurus_protocol.events import Done
    from lurus_protocol.results import Output

    Action = Callable[[], Awaitable[None]]


class Attempt:
    """One run of a prompt. It fills in `result`, and passes the other events to `show`."""

    def __init__(
        self, connection: Connection, budget: Budget, result: Result, show: Callable[[Output], None]
    ) -> None:
        self._connection = connection
        self._budget = budget
        self._result = result
        self._show = show
        self._has_more_turns = False
        self._over_budget = False
        self._is_cancelled = False
        self.is_running = True  # until its `done`

    async def run(
        self, session: dict[str, Any], request: dict[str, Any], before_close: Action | None
    ) -> None:
        """Run the prompt in a session of its own. Raises LurusError if it could not be sent."""
        connection = self._connection
        id_ = self._result["sessionId"] = (await connection.request(session))["sessionId"]
        try:
            if self._is_cancelled:
                raise LurusError("interrupted", "The prompt was cancelled.")
            async for event in connection.stream(self._limited(request) | {"sessionId": id_}):
                if event["type"] == "done":
                    self._finish(event)
                else:
                    self._follow(event)
            if before_close:
                await self._stop_jobs(id_)
                await before_close()
        finally:
            # This ends its background commands, which must not write while a patch is made.
            with contextlib.suppress(LurusError):  # a daemon that has gone has closed it too
                await connection.request({"type": "session_close", "sessionId": id_})

    def cancel(self) -> None:
        if self.is_running and self._result["sessionId"] and not self._connection.core.ended:
            self._connection.send({"type": "cancel", "sessionId": self._result["sessionId"]})
        self._is_cancelled = True

    async def _stop_jobs(self, id_: str) -> None:
        listed = await self._connection.request({"type": "job_list", "sessionId": id_})
        for job in (each["job"] for each in listed["jobs"] if each["state"] == "running"):
            await self._connection.request({"type": "job_stop", "sessionId": id_, "job": job})

    def _limited(self, request: dict[str, Any]) -> dict[str, Any]:
        left = self._budget.left
        if left <= 0:
            raise self._budget.error()
        return (
            request | {"maxCostUsd": left}
            if left < request.get("maxCostUsd", math.inf)
            else request
        )

    def _follow(self, event: Output) -> None:
        if event["type"] == "approval_request":
            self._connection.send(self._connection.core.unattended(event))
        elif event["type"] == "tool_use_begin":
            self._has_more_turns = True
            self._keep_to_budget()
        elif event["type"] != "system":
            return
        elif event["subtype"] == "turn_complete":
            self._budget.charge(self._result["index"], event["costUsd"] or 0)
            if self._has_more_turns:
                self._keep_to_budget()
            self._has_more_turns = False
        elif event["subtype"] == "verified" and not event["passed"]:
            self._keep_to_budget()
        elif event["subtype"] == "notice" and event["code"] == "attachment":
            self._result["attachmentNotices"].append(event["message"])
        else:
            self._show(event)

    def _keep_to_budget(self) -> None:
        """Stop the prompt if the budget is spent.

        It is called only where another request would follow, so an answer that is paid for is kept.
        """
        if not self._over_budget and self._budget.left <= 0:
            self._over_budget = True
            self.cancel()

    def _finish(self, done: Done) -> None:
        result, self.is_running = self._result, False
        result["response"] = done["text"]
        result["structuredOutput"] = done["structuredOutput"]
        result["tokens"] = done["usage"]["totalTokens"]
        result["costUsd"] = done["costUsd"]
        result["deniedActions"] = done["deniedActions"]
        if done["error"]:
            fail(result, error_of(done["error"]))
        elif done["status"] != "success":
            cancelled = LurusError("interrupted", "The prompt was cancelled.")
            fail(result, self._budget.error() if self._over_budget else cancelled)
