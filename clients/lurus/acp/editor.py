"""Speaks JSON-RPC 2.0 with the editor on stdin and stdout, one message on each line."""

import asyncio
import itertools
import os
from typing import Any, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from lurus.shared import console
from lurus_protocol import codec
from lurus_protocol.errors import LurusError

Json = dict[str, Any]
Answer = asyncio.Future[Any]
"""The editor's result for a request of ours. Whoever sets it first withdraws the request."""
_T = TypeVar("_T")

_STDIN = 0
_READ_BYTES = 64 * 1024
_MAX_UNREAD_BYTES = 256 * 1024
_INVALID_REQUEST = -32600
_INTERNAL_ERROR = -32603
_RPC_CODES = {
    **dict.fromkeys(("invalid_json", "invalid_utf8"), -32700),
    "unknown_type": -32601,
    **dict.fromkeys(("invalid_request", "line_too_long", "unknown_provider"), -32602),
    **dict.fromkeys(("not_logged_in", "no_model", "auth_failed"), -32000),
    **dict.fromkeys(("session_not_found", "not_found"), -32002),
}
_KINDS = {str: "a string", int: "an integer", list: "an array", dict: "an object"}


def field(holder: object, name: str, kind: type[_T], default: _T | None = None) -> _T:
    """Return a field of the editor's parameters. With a `default`, it may be missing or null."""
    value = holder.get(name) if isinstance(holder, dict) else None
    value = default if value is None else value
    if not isinstance(value, kind):
        raise LurusError("invalid_request", f"`{name}` must be {_KINDS[kind]}.")
    return value


def resolve(answer: Answer | None, result: object = None) -> None:
    """Set the result of a request, unless it has one or was cancelled."""
    if answer and not answer.done():
        answer.set_result(result)


class EditorAbilities:
    """What an editor can do, from its `initialize` and from what is known of it by name."""

    def __init__(self, params: Json) -> None:
        given = field(params, "clientCapabilities", dict, {})
        about = field(params, "clientInfo", dict, {})
        name = field(about, "name", str, "").lower()
        files = field(given, "fs", dict, {})
        writes_files = files.get("writeTextFile") is True
        # avante gives no name, and never answers a write to a buffer that has unsaved changes.
        may_be_avante = not name or "avante" in name
        # Zed 0.226 formats the title of an edit too. Later versions escape that one themselves.
        in_zed = ("execute",) if str(about.get("version")).startswith("0.") else ("execute", "edit")

        self.shows_notices = field(given, "session", dict, {}).get("notices") is not None
        self.shows_terminals = field(given, "_meta", dict, {}).get("terminal_output") is True
        """It draws a terminal from the `_meta` of a call, as Zed does."""
        self.shows_forms = field(given, "elicitation", dict, {}).get("form") is not None
        self.reads_buffers = files.get("readTextFile") is True
        self.saves_buffers = writes_files and not may_be_avante
        self.names_options = name == "zed"
        """It shows each permission option by its name. CodeCompanion and avante go by the kind."""
        self.takes_questions = self.shows_forms or self.names_options
        """One that goes by the options' kinds cannot, since it would pick the first."""
        self.plain_titles = in_zed if name == "zed" else None
        """The only kinds of call whose title it does not take for Markdown, if it takes any."""
        self.hides_details = "codecompanion" in name
        """Of a permission request it shows only the title and a diff, as CodeCompanion does."""
        self.mixes_up_sessions = may_be_avante and writes_files
        """It may start two agents, as avante does, and send one the id that the other gave it."""
        self.repeats_lasting = may_be_avante
        """After one `allow_always` it may choose that kind unasked for the rest of a prompt."""


class MessageHandler(Protocol):
    """What serves the editor's messages. Each method may raise LurusError."""

    async def serve(self, method: str, params: Json) -> Json: ...

    def notify(self, method: str, params: Json) -> None: ...


class Editor:
    """Our end of the connection to the editor."""

    def __init__(self) -> None:
        self.outgoing = bytearray()
        self._has_output = asyncio.Event()
        self._all_written = asyncio.Event()
        self.serving: dict[object, tuple[str, Json]] = {}
        """The method and parameters of each request that has no response yet, by its id."""
        self.abilities = EditorAbilities({})  # until its `initialize`
        self._lines = codec.LineSplitter()
        self._asked: dict[int, Answer] = {}
        self._ids = itertools.count(1)

    async def read(self, handler: MessageHandler, tasks: TaskGroup) -> None:
        """Read stdin to its end, serving each request in a task of its own."""
        while True:
            data = await _read_stdin()
            for line in self._lines.feed(data):
                try:
                    message = codec.decode(line)
                except LurusError as error:
                    if error.code == "invalid_request":
                        self._refuse(None, "A line must be one JSON-RPC object, not a batch.")
                    else:
                        self._fail(None, error)
                else:
                    self._take(message, handler, tasks)
                await asyncio.sleep(0)  # a prompt's task starts before the cancel on the next line
            if not data:
                return

    async def write(self) -> None:
        """Move `outgoing` to stdout, until cancelled."""
        while True:
            await self._has_output.wait()
            try:
                del self.outgoing[: os.write(console.STDOUT, self.outgoing)]
            except BlockingIOError:
                await anyio.wait_writable(console.STDOUT)
            except ConnectionError:
                raise BrokenPipeError from None
            except OSError as error:
                problem = f"Cannot write to stdout: {error.strerror}."
                raise LurusError("storage_failed", problem) from None
            if not self.outgoing:
                self._has_output.clear()
                self._all_written.set()

    async def wait_for_room(self) -> None:
        """Wait for an editor that is slow to read, which holds back the model's stream."""
        if len(self.outgoing) >= _MAX_UNREAD_BYTES:
            await self._next_flush()

    async def wait_until_idle(self) -> None:
        """Wait until every request has its response, and all is written."""
        while self.serving or self.outgoing:
            await self._next_flush()

    def update(self, session_id: str, kind: str, fields: Json) -> None:
        params = {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}}
        self._send({"method": "session/update", "params": params})

    async def ask(self, method: str, params: Json, answer: Answer) -> Any:
        """Send a request, and return its result, or None if it fails or is withdrawn."""
        id_ = next(self._ids)
        self._asked[id_] = answer
        self._send({"id": id_, "method": method, "params": params})
        try:
            return await answer
        finally:
            if self._asked.pop(id_, None):
                self._send({"method": "$/cancel_request", "params": {"requestId": id_}})

    async def _next_flush(self) -> None:
        self._all_written.clear()
        await self._all_written.wait()

    def _take(self, message: Json, handler: MessageHandler, tasks: TaskGroup) -> None:
        id_, method = message.get("id"), message.get("method")
        params = {} if message.get("params") is None else message["params"]
        if not (id_ is None or type(id_) in (str, int)):
            self._refuse(None, "`id` must be a string or an integer.")
        elif method is None and ("result" in message or "error" in message):
            if isinstance(id_, int) and (answer := self._asked.pop(id_, None)):
                resolve(answer, message.get("result"))
        elif message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            self._refuse(id_, 'A request needs "jsonrpc":"2.0" and a `method`.')
        elif "id" not in message:
            try:
                handler.notify(method, params)
            except LurusError as error:  # a notification gets no response
                console.report(error)
        elif id_ in self.serving:
            self._refuse(None, "This `id` belongs to a request that is still open. Use a new one.")
        else:
            self.serving[id_] = method, params
            tasks.start_soon(self._serve, handler, id_, method, params)

    async def _serve(self, handler: MessageHandler, id_: object, method: str, params: Json) -> None:
        try:
            self._send({"id": id_, "result": await handler.serve(method, params)})
        except LurusError as error:
            self._fail(id_, error)
        finally:
            del self.serving[id_]

    def _refuse(self, id_: object, problem: str) -> None:
        self._send({"id": id_, "error": {"code": _INVALID_REQUEST, "message": problem}})

    def _fail(self, id_: object, error: LurusError) -> None:
        code = _RPC_CODES.get(error.code, _INTERNAL_ERROR)
        data: Json = {"code": error.code, "retryable": error.retryable}
        if error.retry_after:
            data["retryAfterSeconds"] = error.retry_after
        if error.code == "session_not_found" and self.abilities.mixes_up_sessions:
            # Only after an error of this form does avante go on in a new session.
            code, data["details"] = _INTERNAL_ERROR, "Session not found"
        self._send({"id": id_, "error": {"code": code, "message": error.message, "data": data}})

    def _send(self, message: Json) -> None:
        self.outgoing += codec.encode({"jsonrpc": "2.0", **message})
        self._has_output.set()


async def _read_stdin() -> bytes:
    while True:
        await anyio.wait_readable(_STDIN)
        try:
            return os.read(_STDIN, _READ_BYTES)
        except BlockingIOError:
            pass
        except OSError:  # a reset socket, or a terminal that has hung up
            return b""
