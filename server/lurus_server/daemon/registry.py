"""The open sessions of a daemon, and which of them a request means."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_protocol.flags import with_flags
from lurus_server.config.settings import save_defaults
from lurus_server.core.reporter import Reporter
from lurus_server.core.waiting import step_aside
from lurus_server.sandbox.gaps import wholly_open
from lurus_server.sandbox.kinds import sandbox_choice, sandbox_kind
from lurus_server.session.opening import SessionOpener
from lurus_server.session.session import Session

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller
    from lurus_protocol.requests import SessionOptions

MAX_SESSIONS = 500


class SessionRegistry:
    """The open sessions by id. A request that names none means the one that the flags named."""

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
        self.first = first
        self._nursery = nursery
        self._sessions: dict[str, Session] = {}
        self._opening = 0

    def name_first(self, session_id: str) -> None:
        self.first_id, self.is_opening_first = session_id, False

    async def open(
        self, given: SessionOptions, request_id: str | None, *, is_bare: bool = False
    ) -> Session:
        if len(self._sessions) + self._opening >= MAX_SESSIONS:
            problem = f"{MAX_SESSIONS} sessions are open. Send `session_close` for some."
            raise LurusError("busy", problem, retryable=True)
        reporter = Reporter(self.opener.client, {"id": request_id, "sessionId": None})
        self._opening += 1
        try:
            options = await self.complete(given)
            session: Session = await self._nursery.start(
                self.opener.run, options, reporter, is_bare
            )
        finally:
            self._opening -= 1
        self._sessions[session.id] = session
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

    async def close_all(self, hurried_by: Canceller | None) -> None:
        """Close every session: cancelling its work if there is a cause, or else once it is idle."""
        for session in self._sessions.values():
            if hurried_by:
                session.hurry(hurried_by)
            session.close_when_idle()
        for session in list(self._sessions.values()):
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

    def journal_path(self, request: Mapping[str, Any]) -> Path:
        """Return the journal of the request's session, which need not be open."""
        if session := self.find(request):
            session.recorder.save_fragments()
            return session.journal.path
        return self.opener.store.find(self.require_id(request))

    async def complete(self, given: SessionOptions) -> SessionOptions:
        """Check a session's options, and fill in the defaults and the session to resume."""
        options: SessionOptions = with_flags(self.defaults, given)
        check_options(options)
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


def check_options(options: SessionOptions) -> None:
    """Refuse options that contradict each other, or that this machine cannot honour."""
    _check_combination(options)
    _check_sandbox(options)


def _check_combination(options: SessionOptions) -> None:
    sources = [name for name in ("resume", "resumeLatest", "fork") if options.get(name)]
    resumes = "resume" in sources or "resumeLatest" in sources
    if len(sources) > 1:
        raise LurusError("invalid_request", "Give one of `resume`, `resumeLatest` and `fork`.")
    if not options["save"] and resumes:
        raise LurusError("invalid_request", "A saved session cannot go on unsaved. Use `fork`.")
    if options["keepAlive"] and not options["save"]:
        raise LurusError("invalid_request", "A kept session must be saved. Drop `save`.")
    if options.get("attachOnly") and not resumes:
        raise LurusError("invalid_request", "`attachOnly` only applies to `resume`. Add that.")
    if "forkBefore" in options and "fork" not in options:
        raise LurusError("invalid_request", "`forkBefore` only applies to `fork`. Add that.")
    if "newSessionId" in options and resumes:
        raise LurusError("invalid_request", "A resumed session has an id. Drop `newSessionId`.")
    if "base" in options and "fromPr" not in options:
        raise LurusError("invalid_request", "`base` only applies to `fromPr`. Add that.")
    if "setup" in options and "worktree" not in options:
        raise LurusError("invalid_request", "`setup` only applies to `worktree`. Add that.")
    if options.get("worktree") and "configCwd" in options:
        raise LurusError("invalid_request", "A worktree is configured by `cwd`. Drop `configCwd`.")


def _check_sandbox(options: SessionOptions) -> None:
    if options.get("keepJobs") and sandbox_choice() != "external":
        problem = "Jobs can outlive a session only on a disposable machine."
        raise LurusError("usage", f"{problem} Add --sandbox external, or leave out --keep-jobs.")
    if options["requireSandbox"] and sandbox_kind() == "none":
        raise LurusError(
            "no_sandbox",
            "A sandbox is required, but none works here. It takes Linux with Landlock, or macOS, "
            "and --sandbox or LURUS_SANDBOX must be `auto`.",
        )
    if options["requireSandbox"] and (gaps := " ".join(wholly_open())):
        raise LurusError(
            "no_sandbox",
            f"A sandbox is required, but the one here is too weak. {gaps} See `lurus doctor`.",
        )
