"""A keeper's connection to one front: attaching, leaving, and the session's other requests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lurus_protocol.errors import LurusError
from lurus_protocol.flags import Holds, options_for, with_flags
from lurus_server.core.reporter import Reporter
from lurus_server.daemon.connection import PipeConnection
from lurus_server.daemon.inbox import Inbox
from lurus_server.daemon.kept.audience import Attachment, Audience, RequestId
from lurus_server.daemon.kept.questions import AttachedClients
from lurus_server.daemon.pipe import Pipe
from lurus_server.daemon.registry import check_options
from lurus_server.daemon.services import Services
from lurus_server.sandbox.kinds import sandbox_choice
from lurus_server.session.pending import PendingPrompt, as_shown
from lurus_server.session.session import Session

if TYPE_CHECKING:
    import trio

    from lurus_protocol.common import Json
    from lurus_protocol.requests import SessionOptions


class KeeperConnection(PipeConnection):
    """A `PipeConnection` that is one of several to a session, and whose end ends nothing else."""

    def __init__(
        self,
        daemon: Services,
        pipe: Pipe,
        hello: Json,
        audience: Audience,
        clients: AttachedClients,
        decided: trio.Event,
    ) -> None:
        """`hello` is the front's greeting. `decided` is set once the opening has ended."""
        super().__init__(daemon, Inbox(pipe, audience))
        self._hello, self._audience, self._clients = hello, audience, clients
        self._decided = decided
        self._attachment = Attachment(pipe)

    async def _end_input(self) -> None:
        if not self._decided.is_set():  # whoever was to give trust and consent has gone
            self._daemon.shut_down()
        elif self._open_session():  # or else the keeper has yet to say that it closed
            self._audience.leave(self._attachment)

    def _receive(self, request: Json) -> None:
        super()._receive(request)
        if request["type"] == "session_start":
            self._attachment = Attachment(self._pipe)
        prompt = as_shown(request) if request["type"] == "prompt" else None
        for field in request.keys() & ("id", "promptId"):
            request[field] = RequestId(request[field], self._attachment, prompt)

    def _submit(self, prompt: PendingPrompt) -> None:
        self._daemon.mcp.notice_logins()  # which a front serves itself
        super()._submit(prompt)

    async def _serve_in_turn(self, request: Json) -> None:
        kind, client = request["type"], request["id"].sender
        if kind == "session_detach":
            self._audience.leave(client)
            self._answer(request, None)
        elif kind == "tools_update":
            self._offer(self._registry.require(request), client, request["tools"])
            self._answer(request, None)
        else:
            if kind in ("session_delete", "session_apply") and client not in self._audience.clients:
                self._check_unused(self._registry.require(request), kind)
            await super()._serve_in_turn(request)
            self._follow(request, client)

    def _follow(self, request: Json, client: Attachment) -> None:
        """Do what a request that has succeeded means for the attached clients."""
        if request["type"] in ("session_close", "session_delete"):
            self._audience.leave(client)
        elif not (session := self._open_session()):
            return
        elif request["type"] == "rewind" and not request.get("dryRun"):
            event = {"type": "system", "subtype": "rewound", "id": None, "sessionId": session.id}
            self._audience.tell_others(client, event | {"liveFrom": session.live_from})
        elif request["type"] == "session_rename":
            session.settings.announce(session.environment.reporter, "settings_changed")

    async def _open(self, request: Any) -> str:
        client: Attachment = request["id"].sender
        options: SessionOptions = with_flags(self._hello["defaults"], request)
        client.is_attended = not options.get("unattended")
        client.has_buffers = options.get("buffers", False)
        if not self._decided.is_set():
            return await self._create(request, client)
        if not (session := self._open_session()):
            raise LurusError("not_running", "The session is closing.")
        check_options(options)
        _check_same(session, options)
        if tools := options.get("tools"):
            session.toolbox.check_client_tools(tools)
        if changes := _changed_settings(session, options):
            if session.prompts():  # a stricter mode would reach into another client's work
                problem = f"The session {session.id} is at work with another `{min(changes)}`."
                remedy = "Leave that out, or wait for its prompts to end."
                raise LurusError("session_locked", f"{problem} {remedy}", retryable=True)
            session.update_settings(changes, session.environment.reporter)
        if tools:
            self._offer(session, client, tools)
        reporter = Reporter(self._pipe, {"id": request["id"], "sessionId": session.id})
        cwd = str(session.environment.workspace.cwd)
        if options.get("cwd", cwd) not in (cwd, session.journal.facts.cwd):
            reporter.notice("session_folder", f"The session goes on in {cwd}, since it is kept.")
        if sandbox_choice() not in ("auto", self._hello.get("sandbox")):
            cause = f"The session was kept with --sandbox {sandbox_choice()}"
            reporter.notice("no_sandbox", f"{cause}, so its commands run unconfined.")
        session.announce_opening(reporter)
        self._audience.join(
            client, self._clients.open_questions() + self._clients.tool_waits(client)
        )
        session.toolbox.report_servers()
        return session.id

    async def _create(self, request: Any, client: Attachment) -> str:
        self._audience.join(client, [])
        try:
            session = await self._registry.open(request, request["id"])
            self._registry.name_first(session.id)
        finally:
            self._decided.set()
        self._clients.offer(client, request.get("tools", []))
        return session.id

    def _open_session(self) -> Session | None:
        session = self._registry.find({})
        return session if session and not session.closing else None

    def _offer(self, session: Session, client: Attachment, tools: Any) -> None:
        session.toolbox.set_client_tools(self._clients.tools_with(client, tools))
        self._clients.offer(client, tools)

    def _check_unused(self, session: Session, kind: str) -> None:
        """Refuse to delete or apply work that goes on, for a client that cannot see it."""
        is_used = self._daemon.board.state_of(session.id) != "idle"
        if kind == "session_delete" and not is_used:
            is_used = bool(self._audience.clients) or session.environment.jobs.any_running()
        if is_used:
            problem = f"The session {session.id} is kept, and in use."
            remedy = f"Wait for it, or end it with `lurus sessions stop {session.id}`."
            raise LurusError("session_locked", f"{problem} {remedy}", retryable=True)


def _check_same(session: Session, options: SessionOptions) -> None:
    """Refuse an option that the session does not have, since to ignore it could lift a limit."""
    at_start, now = session.environment.config.options, session.journal.facts.options
    differing = [
        f"{option.flag} (`{option.field}`)"
        for option in options_for(Holds.KEPT)
        if option.field != "approvals" and option.reads != "text"
        if (value := option.get(options)) is not None
        if not any(_is_same(option.field, value, option.get(each)) for each in (at_start, now))
    ]
    differing += [
        f"`{name}`"
        for name in ("configCwd", "keepJobs", "fromPr", "base")
        if options.get(name) and options.get(name) != at_start.get(name)
    ]
    if at_start["projectConfig"] and not options.get("projectConfig", True):
        differing.append("--no-project-config (`projectConfig`)")
    if differing:
        problem = f"The session {session.id} is kept with another value of {differing[0]}."
        remedy = f"Leave that out, or first stop the session: `lurus sessions stop {session.id}`."
        raise LurusError("session_locked", f"{problem} {remedy}")


def _is_same(field: str, given: object, in_force: object) -> bool:
    if in_force is None:  # which for the built-in tools means all of them
        return not given and field != "builtinTools"
    return given == in_force


def _changed_settings(session: Session, options: SessionOptions) -> Any:
    wanted: Json = dict(options.get("settings", {}))
    if "approvals" in options:
        wanted["approvals"] = options["approvals"]
    in_force = {**session.settings.current, "approvals": session.settings.approvals}
    return {name: value for name, value in wanted.items() if value != in_force.get(name)}
