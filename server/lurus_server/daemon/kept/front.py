"""The connection to a spawned daemon's client, which also reaches kept sessions."""

from __future__ import annotations

import contextlib
import socket
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments
from lurus_protocol.launching import python_module
from lurus_server import KEEPER_FLAG
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import named_folder
from lurus_server.daemon.connection import WATCH_SECONDS, PipeConnection, order_of
from lurus_server.daemon.inbox import MAX_WAITING_BYTES, Inbox
from lurus_server.daemon.kept.link import LEAVING, Link
from lurus_server.daemon.kept.sockets import connect_to
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order
from lurus_server.process.children import start_apart
from lurus_server.sandbox.kinds import sandbox_choice
from lurus_server.session.pending import PendingPrompt
from lurus_server.storage.activity import read_activity

if TYPE_CHECKING:
    from lurus_protocol.common import Canceller, Json

WELCOME_SECONDS = 5
# These need the session's writer, so they go to its keeper even if the client is not attached.
_WRITING = ("session_close", "session_delete", "session_apply")


class FrontConnection(PipeConnection):
    """A `PipeConnection` that gives the requests for kept sessions to their links."""

    def __init__(
        self, daemon: Services, inbox: Inbox, flags: Namespace, nursery: trio.Nursery
    ) -> None:
        """Run the links in `nursery`. A new keeper gets those `flags` that are for a process."""
        super().__init__(daemon, inbox)
        self._flags, self._nursery = flags, nursery
        self._links: list[Link] = []
        self._input_ended = False

    async def serve(self) -> None:
        await super().serve()
        async with trio.open_nursery() as nursery:
            for link in self._links:
                nursery.start_soon(link.finish)
            await self._registry.close_all(None)

    async def close(self, cause: Canceller) -> None:
        """Cancel and close this daemon's own sessions, and leave the kept ones."""
        async with trio.open_nursery() as nursery:
            for link in self._links:
                nursery.start_soon(link.leave)
            await self._registry.close_all(cause)

    async def _end_input(self) -> None:
        self._input_ended = True
        for link in self._links:
            link.end_input()
        if self._daemon.client.is_asking:
            # A client that dies ends stdin too. Denying at once would buy one more model request.
            await trio.sleep(2 * WATCH_SECONDS)
        self._daemon.client.end_input()

    def _submit(self, prompt: PendingPrompt) -> None:
        if not (link := self._attached(prompt.request)):
            super()._submit(prompt)
            return
        link.send(prompt.request)
        for steer in prompt.steers:  # each has had its `result` from us
            link.send({key: value for key, value in steer.items() if key != "id"})

    def _is_urgent(self, request: Json) -> bool:
        if request["type"] not in ("cancel", "steer") or not self._is_kept_elsewhere(request):
            return super()._is_urgent(request)
        # What it is meant for may run in the keeper, so it must not overtake the attaching.
        return not self._apply_to_overtaken(request)

    def _serve_now(self, request: Json) -> None:
        if link := self._link_for_signal(request):
            link.send(request)
        else:
            super()._serve_now(request)

    async def _serve_in_turn(self, request: Json) -> None:
        kind = request["type"]
        if not (link := await self._link_for(request)):
            if order_of(kind) is Order.AT_ONCE:
                self._registry.require(request)
                raise self._not_kept(self._registry.require_id(request))
            await super()._serve_in_turn(request)
        elif kind in LEAVING or not link.is_attached:  # what follows must see its effect
            step_aside()
            self._answer(request, await link.ask(request))
        elif order_of(kind) is Order.NO_SESSION:
            link.send(_with_full_paths({"cwd": ".", **request}))
        else:
            link.send(request)

    async def _drained(self) -> None:
        await super()._drained()
        for link in self._links:  # the inbox then fills, and holds back a client that floods us
            await link.drained(MAX_WAITING_BYTES)

    async def _open(self, given: Any) -> str:
        """Open a session here, in a new keeper, or by attaching to it. Return its id."""
        options = await self._registry.complete(given)
        if session_id := options.get("resume"):
            given = {**given, "resume": session_id, "resumeLatest": False}
            if await self._attach(session_id, given):
                return session_id
            if options.get("attachOnly"):
                raise self._not_kept(session_id)
        try:
            if options["keepAlive"]:
                return await self._start_keeper(given)
            return (await self._registry.open(given, given.get("id"))).id
        except LurusError as error:
            # Another client may have begun to keep it meanwhile.
            if (
                error.code == "session_locked"
                and session_id
                and await self._attach(session_id, given)
            ):
                return session_id
            raise

    async def _attach(self, session_id: str, given: Json) -> bool:
        """Attach to a session if it is kept."""
        if not (link := await self._connect(session_id)):
            return False
        if any(each.session_id == session_id and each.is_in_use for each in self._links):
            problem = f"The session {session_id} is open here."
            raise LurusError("session_locked", f"{problem} Use it as it is.")
        try:
            await link.open(_with_full_paths(given))
        except LurusError as error:
            if error.code in ("not_running", "daemon_died"):  # it was just ending
                return False
            raise
        return True

    async def _start_keeper(self, given: Json) -> str:
        if self._flags.record:
            problem = "A kept session has a daemon of its own, which cannot add to this recording."
            raise LurusError("usage", f"{problem} Leave out --record, or do not keep the session.")
        step_aside()
        own = Namespace(
            approval_timeout=self._flags.approval_timeout, log_level=self._flags.log_level
        )
        command = [*python_module("lurus_server"), KEEPER_FLAG]
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                arguments = daemon_arguments(own, first_session=False)
                await start_apart([*command, *arguments], theirs.fileno())
        except OSError as error:
            problem = f"Cannot start a keeper for the session: {error.strerror}."
            raise LurusError("busy", f"{problem} Stop some sessions.", retryable=True) from None
        if not (link := await self._greet(ours, None, "")):
            problem = "The session's keeper ended as it started. Its log, if any, is on stderr."
            raise LurusError("daemon_died", problem)
        return await link.open(given)

    async def _connect(self, session_id: str) -> Link | None:
        """Return the link to a session's keeper, if it has one."""
        for link in self._links:
            if link.session_id == session_id and link.is_attached:
                return link
        if not (keeper := read_activity(self._daemon.store.find(session_id)).keeper):
            return None
        step_aside()
        with trio.move_on_after(WELCOME_SECONDS):
            for link in self._links:
                if link.tag == keeper["tag"] and not link.has_ended:
                    return link
            try:
                return await self._greet(connect_to(keeper["socket"]), session_id, keeper["token"])
            except BlockingIOError:
                pass
            except OSError:
                return None
        problem = f"The keeper of the session {session_id} does not answer."
        remedy = f"Try again, or end it with `kill -9 {keeper['pid']}` and resume the session."
        raise LurusError("session_locked", f"{problem} {remedy}", retryable=True)

    async def _greet(
        self, connection: socket.socket, session_id: str | None, token: str
    ) -> Link | None:
        link = Link(connection, self._pipe, session_id)
        defaults = _with_full_paths(self._registry.defaults)
        hello = codec.encode({"defaults": defaults, "sandbox": sandbox_choice()})
        if not await self._nursery.start(link.run, token.encode() + hello):
            return None
        self._links = [*(each for each in self._links if not each.has_ended), link]
        if self._input_ended:
            link.end_input()
        return link

    def _attached(self, request: Mapping[str, Any]) -> Link | None:
        session_id = self._registry.session_id(request)
        links = (each for each in self._links if each.is_attached)
        return next((each for each in links if each.session_id == session_id), None)

    async def _link_for(self, request: Json) -> Link | None:
        if cursor := request.get("cursor"):
            return self._maker_of(cursor)
        is_general = order_of(request["type"]) is Order.NO_SESSION and "sessionId" not in request
        if is_general or self._registry.find(request):
            return None
        session_id = self._registry.session_id(request)
        if request["type"] in _WRITING and session_id and self._daemon.store.has(session_id):
            return await self._connect(session_id)
        return self._attached(request)

    def _link_for_signal(self, request: Json) -> Link | None:
        """Return the link for a request that never waits, once its effect here has been had."""
        if name := request.get("requestId") or request.get("handle"):
            return self._maker_of(name)
        if request["type"] == "shutdown" or not (link := self._attached(request)):
            return None
        return link if self._apply_to_overtaken(request) else None

    def _maker_of(self, name: str) -> Link | None:
        """Return the link to the keeper that made up a request's id, a handle or a cursor."""
        links = (each for each in self._links if not each.has_ended)
        return next((each for each in links if name.endswith(each.tag)), None)

    def _apply_to_overtaken(self, request: Json) -> bool:
        """Cancel the prompts that are still here. Return whether the keeper needs the request."""
        overtaken = [each for each in self._daemon.overtaken(request) if each.is_open]
        if request["type"] == "steer":
            return not overtaken  # or else it travels with that prompt
        if "promptId" in request:
            return all(each.request["id"] != request["promptId"] for each in overtaken)
        if request["type"] == "cancel" and "promptNumber" not in request:
            for prompt in overtaken:
                prompt.refuse("client")
        return True

    def _is_kept_elsewhere(self, request: Json) -> bool:
        """Tell whether the request's session has a keeper to which we are not attached."""
        registry, store = self._registry, self._daemon.store
        if registry.find(request) or self._attached(request):
            return False
        with contextlib.suppress(LurusError):
            session_id = registry.session_id(request)
            if not session_id and registry.first and registry.first.get("resumeLatest"):
                session_id = store.latest(self._daemon.home.project_of(None))
            return bool(session_id and read_activity(store.find(session_id)).keeper)
        return False

    def _not_kept(self, session_id: str) -> LurusError:
        state, keeper = read_activity(self._daemon.store.find(session_id))
        if state == "closed" or keeper:  # one that is closing lets nobody in
            problem = f"The session {session_id} is not kept, or no longer is."
            return LurusError("not_running", f"{problem} Resume it to go on with it.")
        problem = f"The session {session_id} is open in another process, and is not kept."
        return LurusError("session_locked", f"{problem} Use it there.", retryable=True)


def _with_full_paths(options: Mapping[str, Any]) -> Json:
    """Make the paths among a request's fields absolute, since a keeper may work elsewhere."""
    full = dict(options)
    for name in options.keys() & ("cwd", "configCwd", "patchFile"):
        full[name] = _full_path(options[name])
    if "addDirs" in options:
        full["addDirs"] = list(map(_full_path, options["addDirs"]))
    return full


def _full_path(path: str) -> str:
    return str(named_folder(path, must_exist=False))
