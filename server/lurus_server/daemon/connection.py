"""Reads the client's requests, and serves each at once or in its turn."""

from __future__ import annotations

import functools
from collections import deque
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.codec import LineSplitter
from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.config.settings import resolve_settings
from lurus_server.core.errors import to_lurus_error
from lurus_server.core.logs import log, start_logging
from lurus_server.core.reporter import Reporter, acknowledged, receipt
from lurus_server.daemon.client import PipeClient
from lurus_server.daemon.flags import default_options, first_session_options
from lurus_server.daemon.parser import Rejected, RequestParser
from lurus_server.daemon.queue import RequestQueue
from lurus_server.daemon.registry import SessionRegistry
from lurus_server.extensions.mcp.pool import McpPool
from lurus_server.models.catalog import Catalog
from lurus_server.process.environment import passed_variables
from lurus_server.secrets.masking import SecretStore
from lurus_server.secrets.values import secret_values
from lurus_server.session.opening import SessionOpener
from lurus_server.session.pending import PendingPrompt

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Mapping

    from lurus_protocol.requests import Cancel, Request, Steer
    from lurus_protocol.results import Result
    from lurus_server.daemon.handlers import Handler
    from lurus_server.daemon.pipe import Pipe

    Waiting = Request | PendingPrompt | Rejected

# Beyond this we stop reading, so that a client that floods us waits instead of filling memory.
MAX_UNREAD_BYTES = 16 * 1024 * 1024
WATCH_SECONDS = 0.25  # between two looks at whether the client lives
_LINES_AT_ONCE = 256
_FLAGS_SESSION = ""  # stands for the session that the flags name, whose id is known only later

_NEVER_WAIT = (
    "cancel", "steer", "shutdown", "value_read",
    "approval_response", "question_response", "client_tool_response", "buffer_response",
)  # fmt: skip
_OF_A_SESSION = (
    "prompt", "settings_update", "tools_update", "compact", "rewind", "diff", "review_diff",
    "session_history", "session_export", "session_close", "session_delete", "commands", "job_list",
    "job_stop", "session_rename", "permissions", "dir_add", "diff_file",
)  # fmt: skip


class Connection:
    _client: PipeClient
    _registry: SessionRegistry

    def __init__(self, pipe: Pipe, on_shutdown: Callable[[], None]) -> None:
        self._pipe = pipe
        self._on_shutdown = on_shutdown
        self._splitter = LineSplitter()
        self._lines: deque[bytes] = deque()  # read, and not yet parsed
        self._parser = RequestParser()
        self._queue: RequestQueue[Waiting] = RequestQueue()

    async def serve(self, flags: Namespace, nursery: trio.Nursery) -> None:
        """Return when stdin has ended and all its work is done. Raise if the start fails."""
        self._client = PipeClient(self._pipe, flags.approval_timeout)
        self._registry = _new_registry(flags, self._client, nursery)
        async with trio.open_nursery() as requests:
            requests.start_soon(self._read)
            if (store := self._registry.opener.store).unsaved.exists():
                requests.start_soon(trio.to_thread.run_sync, store.sweep_unsaved)
            await self._queue.start(requests, _FLAGS_SESSION, self._registry.open_first)
            while item := await self._queue.take(self._session_of):
                if isinstance(item, Rejected):
                    self._refuse(item)
                elif isinstance(item, PendingPrompt):
                    self._submit(item)
                else:
                    work = functools.partial(self._handle, item)
                    await self._queue.start(requests, self._session_of(item), work)
                if self._queue:  # a long backlog must not starve running prompts
                    await trio.lowlevel.checkpoint()
                await self._pipe.drained()
        await self._registry.close_all(hurry=False)

    async def close(self, failed_start: LurusError | None) -> None:
        """End every session, and answer what was never served."""
        if failed_start:
            self._pipe.emit(failed_start.event({"id": None, "sessionId": None}))
        if hasattr(self, "_registry"):
            await self._registry.close_all(hurry=True)
        # What the client wrote before it could know deserves an answer too.
        for line in (*self._lines, *self._splitter.feed(self._pipe.read_nowait() or b" ")):
            self._enqueue(self._parser.parse(line), 0)
        cause = failed_start or LurusError(
            "shutting_down", "The daemon is exiting. Start a new one."
        )
        for item in self._queue:
            if isinstance(item, PendingPrompt):
                item.refuse(failed_start)
            elif isinstance(item, Rejected):
                self._refuse(item)
            elif "id" in item:
                self._refuse(Rejected(cause.failure(), item["type"], item["id"]))

    async def _read(self) -> None:
        data = b"?"
        while data:
            data = await self._pipe.read()
            self._lines += self._splitter.feed(data)
            while self._lines:
                for _ in range(min(len(self._lines), _LINES_AT_ONCE)):
                    self._receive(self._lines.popleft())
                await self._pipe.drained(MAX_UNREAD_BYTES)
                await self._queue.wait_for_room()
                if self._lines:
                    await trio.lowlevel.checkpoint()
        self._queue.end()
        if self._client.is_asking:
            # A client that dies ends stdin too. Denying at once would buy one more model request.
            await trio.sleep(2 * WATCH_SECONDS)
        self._client.end_input()

    def _receive(self, line: bytes) -> None:
        request = self._parser.parse(line)
        if isinstance(request, Rejected):
            if request.type in _NEVER_WAIT:
                self._refuse(request)
            else:
                self._enqueue(request, len(request.failure["message"]))
            return
        log.debug("request", extra={"type": request["type"], "id": request.get("id")})
        if request["type"] not in _NEVER_WAIT:
            self._enqueue(request, len(line))
            return
        try:
            if result := self._serve_now(request):
                self._pipe.emit(result)
        except Exception as error:
            self._fail(request, to_lurus_error(error))

    def _enqueue(self, request: Request | Rejected, size: int) -> None:
        if not isinstance(request, Rejected) and request["type"] == "prompt":
            # It is pending from now on, since `cancel` and `steer` may overtake it.
            reporter = Reporter(self._pipe, {"id": request["id"], "sessionId": None})
            self._queue.put(PendingPrompt(request, reporter), size)
        else:
            self._queue.put(request, size)

    def _session_of(self, item: Waiting) -> str | None:
        """Name the session within which a request keeps its order, if it concerns one."""
        if isinstance(item, Rejected):
            return None
        request: Mapping[str, Any] = item.request if isinstance(item, PendingPrompt) else item
        if request["type"] == "session_start":
            named = request.get("resume") or request.get("fork") or request.get("newSessionId")
            id_ = named or f"new {request['id']}"
        elif request["type"] in _OF_A_SESSION:
            id_ = self._registry.session_id(request)
        else:
            return None
        return _FLAGS_SESSION if id_ == self._registry.first_id else id_

    def _submit(self, prompt: PendingPrompt) -> None:
        if prompt.finished:
            return
        try:
            session = self._registry.require(prompt.request)
            prompt.reporter.address["sessionId"] = session.id
            session.submit(prompt)
        except Exception as error:
            prompt.refuse(to_lurus_error(error))

    @functools.cached_property
    def _handlers(self) -> dict[str, Handler]:
        from lurus_server.daemon.handlers import handlers  # a plain prompt needs none of them

        return handlers(self._registry, self._pipe.overflow)

    async def _handle(self, request: Request) -> None:
        """Give a request its one answer."""
        try:
            self._pipe.emit(await self._handlers[request["type"]](request))
        except Exception as error:
            self._fail(request, to_lurus_error(error))
        except BaseException:
            self._fail(request, LurusError("interrupted", "Cancelled before it finished."))
            raise

    def _serve_now(self, request: Request) -> Result | None:
        match request["type"]:
            case "value_read":
                text, rest = self._pipe.overflow.read(request["handle"], request.get("offset", 0))
                return {
                    **receipt(request),
                    "request": "value_read",
                    "text": text,
                    "nextOffset": rest,
                }
            case "cancel":
                self._cancel(request)
            case "steer":
                self._steer(request)
            case "shutdown":
                self._on_shutdown()
            case (
                "approval_response"
                | "question_response"
                | "client_tool_response"
                | "buffer_response"
            ):
                self._client.respond(request)
        return acknowledged(request) if "id" in request else None

    def _cancel(self, request: Cancel) -> None:
        session, overtaken = self._registry.find(request), self._overtaken(request)
        if only := request.get("promptId"):
            overtaken = [each for each in overtaken if each.request["id"] == only and each.is_open]
        for prompt in overtaken:
            prompt.reporter.address["sessionId"] = session.id if session else None
            prompt.refuse(None)
        if only:
            if not overtaken:
                self._registry.require(request).cancel_prompt(only)
        elif session:
            session.cancel()
        elif not overtaken and not self._registry.is_opening_first:
            self._registry.require(request)  # raises the fitting error

    def _steer(self, request: Steer) -> None:
        session = self._registry.find(request)
        prompts = [*(session.prompts() if session else ()), *self._overtaken(request)]
        prompt = next((each for each in prompts if each.is_open), None)
        if prompt is None:
            if not self._registry.is_opening_first:
                self._registry.require(request)  # raises where the session is the trouble
            raise LurusError("not_running", "No prompt is running. Send the text as a `prompt`.")
        prompt.steers.append(request["text"])

    def _overtaken(self, request: Cancel | Steer) -> list[PendingPrompt]:
        """Return the prompts for the request's session that have not reached it yet."""
        id_of = self._registry.session_id
        prompts = [item for item in self._queue if isinstance(item, PendingPrompt)]
        return [prompt for prompt in prompts if id_of(prompt.request) == id_of(request)]

    def _refuse(self, rejected: Rejected) -> None:
        reporter = Reporter(self._pipe, {"id": rejected.id, "sessionId": None})
        error = LurusError(**rejected.failure)
        if rejected.type == "prompt" and rejected.id:
            reporter.refused(error)
        else:
            reporter.emit(error.event(reporter.address))

    def _fail(self, request: Mapping[str, Any], error: LurusError) -> None:
        self._pipe.emit(
            error.event({"id": request.get("id"), "sessionId": request.get("sessionId")})
        )


def _new_registry(flags: Namespace, client: PipeClient, nursery: trio.Nursery) -> SessionRegistry:
    secrets = SecretStore()
    secrets.add(secret_values(passed_variables().items()))
    start_logging(flags.log_level, secrets.mask)
    home, defaults = Home(), default_options(flags)
    model = resolve_settings([home.settings.read()], defaults["settings"])[0].get("model")
    catalog = Catalog(home, nursery, start_model=model, record=flags.record, mask=secrets.add)
    opener = SessionOpener(home, client, catalog, secrets, McpPool(nursery, home))
    return SessionRegistry(opener, nursery, defaults, first_session_options(flags))
