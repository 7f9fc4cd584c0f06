"""The open sessions of a daemon, and which of them a request means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.config.settings import save_defaults
from lurus_server.core.reporter import Reporter
from lurus_server.core.waiting import step_aside
from lurus_server.sandbox.kinds import sandbox_kind

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lurus_protocol.requests import SessionOptions
    from lurus_server.session.opening import SessionOpener
    from lurus_server.session.session import Session

MAX_SESSIONS = 500


class SessionRegistry:
    def __init__(
        self,
        opener: SessionOpener,
        nursery: trio.Nursery,
        defaults: SessionOptions,
        first: SessionOptions | None,
    ) -> None:
        """Open sessions in `nursery`. `first` is the one that the flags name, if they do."""
        self.opener = opener
        self.defaults = defaults
        self.first_id = first.get("resume") if first else None  # a `cancel` may name it at once
        self.is_opening_first = first is not None
        self._first = first
        self._nursery = nursery
        self._sessions: dict[str, Session] = {}
        self._opening = 0

    async def open_first(self) -> None:
        if self._first is not None:
            await self.open(self._first, None)

    async def open(self, given: SessionOptions, request_id: str | None) -> Session:
        if len(self._sessions) + self._opening >= MAX_SESSIONS:
            problem = f"{MAX_SESSIONS} sessions are open. Send `session_close` for some."
            raise LurusError("busy", problem, retryable=True)
        reporter = Reporter(self.opener.client, {"id": request_id, "sessionId": None})
        self._opening += 1
        try:
            options = await self._completed(given)
            session: Session = await self._nursery.start(self.opener.run, options, reporter)
        finally:
            self._opening -= 1
        self._sessions[session.id] = session
        if request_id is None:
            self.first_id, self.is_opening_first = session.id, False
        if options["persist"] and options.keys().isdisjoint(("resume", "fork")):
            try:
                await save_defaults(self.opener.home, given.get("settings", {}), reporter)
            except LurusError as error:  # the session is usable all the same
                reporter.notice("settings_not_saved", error.message)
        return session

    async def close(self, session: Session) -> None:
        await session.close()
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]

    async def close_all(self, *, hurry: bool) -> None:
        """Close every session: once it is idle, or else cancelling its work."""
        for session in self._sessions.values():
            if hurry:
                session.hurry()
            session.close_when_idle()
        for session in self._sessions.values():
            await session.closed.wait()

    def session_id(self, request: Mapping[str, Any]) -> str | None:
        named: str | None = request.get("sessionId")
        return named or self.first_id

    def find(self, request: Mapping[str, Any]) -> Session | None:
        return self._sessions.get(self.session_id(request) or "")

    def require_id(self, request: Mapping[str, Any]) -> str:
        if id_ := self.session_id(request):
            return id_
        problem = "The flags named no session. Send `session_start`, then pass its `sessionId`."
        raise LurusError("no_session", problem)

    def require(self, request: Mapping[str, Any]) -> Session:
        if session := self.find(request):
            return session
        problem = f"The session {self.require_id(request)!r} is not open."
        raise LurusError("session_not_found", f"{problem} Send `session_start` with `resume`.")

    async def _completed(self, given: SessionOptions) -> SessionOptions:
        """Check a session's options, and fill in the defaults and the session to resume."""
        options = self.defaults | given
        options["settings"] = self.defaults["settings"] | options["settings"]
        if "permissions" in given:  # a request cannot lift what the flags forbid
            flagged, asked = self.defaults.get("permissions", {}), given["permissions"]
            options["permissions"] = flagged | asked
            if "deny" in flagged:
                options["permissions"]["deny"] = [*flagged["deny"], *asked.get("deny", ())]
        if "mcpServers" in given:
            options["mcpServers"] = self.defaults.get("mcpServers", {}) | given["mcpServers"]
        _check(options)
        if options.get("resumeLatest"):
            root = self.opener.home.project_of(options.get("cwd"))
            options["resume"] = await trio.to_thread.run_sync(self.opener.store.latest, root)
        if session := self._sessions.get(options.get("resume", "")):
            if not session.closing:
                problem = f"The session {session.id} is open here."
                raise LurusError("session_locked", f"{problem} Use it as it is.")
            step_aside()
            await session.closed.wait()
        return options


def _check(options: SessionOptions) -> None:
    if ("resume" in options) + ("fork" in options) + options.get("resumeLatest", False) > 1:
        raise LurusError("invalid_request", "Give one of `resume`, `resumeLatest` and `fork`.")
    if not options["save"] and ("resume" in options or options.get("resumeLatest")):
        raise LurusError("invalid_request", "A saved session cannot go on unsaved. Use `fork`.")
    if "forkBefore" in options and "fork" not in options:
        raise LurusError("invalid_request", "`forkBefore` only applies to `fork`. Add that.")
    if "newSessionId" in options and ("resume" in options or options.get("resumeLatest")):
        raise LurusError("invalid_request", "A resumed session has an id. Drop `newSessionId`.")
    if "base" in options and "fromPr" not in options:
        raise LurusError("invalid_request", "`base` only applies to `fromPr`. Add that.")
    if options["requireSandbox"] and sandbox_kind() == "none":
        raise LurusError(
            "no_sandbox",
            "A sandbox is required, but none works here. It takes Linux with Landlock, or macOS, "
            "and --sandbox or LURUS_SANDBOX must be `auto`.",
        )
