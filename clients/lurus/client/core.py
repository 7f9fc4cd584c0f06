"""Implements the client's side of the protocol, without I/O.

A driver moves `outgoing` to the daemon and gives `receive` what comes back. The core numbers the
requests, refills overflowed fields before anyone sees their message, and sorts the messages: those
of a request sent with `open` go to its `Exchange`, and all others to `unclaimed`, each in order.
Every request is ended exactly once, by the core itself if the daemon is gone.
"""

from __future__ import annotations

from collections import deque

from lurus.client.unattended import unattended
from lurus_protocol import codec
from lurus_protocol.errors import LurusError, empty_done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from lurus_protocol.common import Failure
    from lurus_protocol.events import Address, ApprovalRequest, SessionState
    from lurus_protocol.requests import ApprovalResponse
    from lurus_protocol.results import Output

    Request = Mapping[str, object]
    """One of `lurus_protocol.requests`, without its `id`."""

_SIGNALS = {
    "cancel", "steer", "shutdown", "approval_response", "question_response", "client_tool_response",
    "buffer_response",
}  # fmt: skip
# After one of these the daemon cannot say which request it refused, so that one would never end.
_UNREAD_LINE = {"invalid_json", "invalid_utf8", "line_too_long", "invalid_id", "duplicate_id"}


def error_of(failure: Failure) -> LurusError:
    """Convert an `error` event, or the `error` of a `done`, to an exception."""
    return LurusError(failure["code"], failure["message"], retryable=failure["retryable"])


class Exchange:
    """One request, and those of its messages that nobody has taken yet."""

    def __init__(self, id_: str, request: Request, messages: deque[Output]) -> None:
        self.id = id_
        self.messages = messages
        self.is_prompt = request["type"] == "prompt"
        self.finished = False
        """Whether its last message has arrived: a prompt's `done`, or `result` or `error`."""
        session_id = request.get("sessionId")
        self.session_id = session_id if isinstance(session_id, str) else None


class Core:
    def __init__(self) -> None:
        self.outgoing = bytearray()
        self.unclaimed: deque[Output] = deque()
        self.sessions: dict[str | None, SessionState] = {}
        """The latest `system/init` or `system/settings_changed` of each open session."""
        self.ended: LurusError | None = None
        """The error that ended the connection, or None while it lasts."""
        self.cause: LurusError | None = None
        """The error for open requests if the daemon goes, where more is known than that it died."""
        self._open: dict[str, Exchange] = {}
        self._count = 0
        self._started = False
        self._lines = codec.LineSplitter()
        self._held: deque[Any] = deque()  # the first of these is being refilled
        self._refill_id: str | None = None
        self._pages: list[str] = []

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def open(self, request: Request) -> Exchange:
        """Send a request, and keep its messages apart. Raises if it is too large to send."""
        return self._start(request, deque())

    def send(self, request: Request) -> str | None:
        """Send a request whose messages go to `unclaimed`, and return its id.

        A cancel, steer, shutdown or response gets no id, so only its failure is reported.
        """
        if request["type"] in _SIGNALS:
            self._write(request)
            return None
        return self._start(request, self.unclaimed).id

    def unattended(self, request: ApprovalRequest) -> ApprovalResponse:
        """Decide an approval with nobody to ask, given the session's present mode."""
        session = self.sessions.get(request["sessionId"])
        return unattended(request, session["mode"] if session else None)

    def receive(self, data: bytes) -> None:
        """Take bytes from the daemon's stdout; empty `data` is its end."""
        if self.ended:
            return
        if not data:
            problem = "The lurus daemon ended unexpectedly. Its log, if any, is on stderr."
            self._end(self.cause or LurusError("daemon_died", problem, retryable=True))
            return
        try:
            for line in self._lines.feed(data):
                self._take(self._decode(line))
        except LurusError as error:
            self._end(error)

    def _start(self, request: Request, messages: deque[Output]) -> Exchange:
        exchange = Exchange(self._next_id(), request, messages)
        defaults = {"persist": False} if request["type"] == "session_start" else {}
        self._write({**defaults, **request, "id": exchange.id})
        self._open[exchange.id] = exchange
        if self.ended:
            self._end(self.ended)
        return exchange

    def _next_id(self) -> str:
        self._count += 1
        return str(self._count)

    def _write(self, request: Request) -> None:
        line = codec.encode(request)
        if len(line) > codec.MAX_INPUT_LINE:
            limit = f"A request may hold {codec.MAX_INPUT_LINE >> 20} MiB."
            raise LurusError("line_too_long", f"{limit} Put large content in a file and name that.")
        if not self.ended:
            self.outgoing += line

    def _decode(self, line: bytes) -> Any:
        try:
            message = codec.loads(line)
        except ValueError:
            message = None
        if not (isinstance(message, dict) and "type" in message):
            problem = f"The daemon printed {line[:200]!r}, which is not a protocol line."
            raise LurusError("internal", f"{problem} Does something print when Python starts?")
        return message

    def _take(self, message: Any) -> None:
        if self._refill_id is not None and message.get("id") == self._refill_id:
            self._add_page(message)
        else:
            self._held.append(message)
        while self._held and self._refill_id is None:
            if self._held[0].get("overflow"):
                self._ask_for_page(0)
            else:
                self._deliver(self._held.popleft())

    def _ask_for_page(self, offset: int) -> None:
        handle = next(iter(self._held[0]["overflow"].values()))
        self._refill_id = self._next_id()
        page = {"type": "value_read", "id": self._refill_id, "handle": handle, "offset": offset}
        self._write(page)

    def _add_page(self, page: Any) -> None:
        if page["type"] == "error":
            raise self.cause or error_of(page)
        self._pages.append(page["text"])
        if page["nextOffset"] is not None:
            self._ask_for_page(page["nextOffset"])
            return
        message = self._held[0]
        field = next(iter(message["overflow"]))
        message[field] = codec.loads("".join(self._pages))
        del message["overflow"][field]
        self._pages.clear()
        self._refill_id = None

    def _deliver(self, message: Any) -> None:
        message.pop("overflow", None)
        kind = message["type"]
        if kind == "ready":
            return
        exchange = self._open.get(message.get("id"))
        self._learn(message, exchange)
        if exchange is None:
            self.unclaimed.append(message)
            return
        exchange.messages.append(message)
        exchange.session_id = message.get("sessionId") or exchange.session_id
        if kind in (("done",) if exchange.is_prompt else ("result", "error")):
            exchange.finished = True
            del self._open[exchange.id]

    def _learn(self, message: Any, exchange: Exchange | None) -> None:
        kind = message["type"]
        if kind == "system" and message["subtype"] in ("init", "settings_changed"):
            self._started = True
            self.sessions[message["sessionId"]] = message
        elif kind == "accepted":
            self._learn_title(message["sessionId"], message)
        elif kind == "result":
            self._started = True
            if exchange and message["request"] == "session_rename":
                self._learn_title(exchange.session_id or next(iter(self.sessions), None), message)
            if exchange and message["request"] in ("session_close", "session_delete"):
                self.sessions.pop(exchange.session_id, None)
        elif kind == "error" and message["id"] is None:
            if message["code"] in _UNREAD_LINE and not self.ended:
                raise error_of(message)
            if not self._started:  # a failed start, after which the daemon exits
                self.cause = self.cause or error_of(message)

    def _learn_title(self, session_id: str | None, message: Any) -> None:
        if "title" in message and (state := self.sessions.get(session_id)):
            self.sessions[session_id] = {**state, "title": message["title"]}

    def _end(self, error: LurusError) -> None:
        self.ended = error
        self.outgoing.clear()
        while self._held:
            if not (message := self._held.popleft()).get("overflow"):
                self._deliver(message)
        for exchange in list(self._open.values()):
            address: Address = {"id": exchange.id, "sessionId": exchange.session_id}
            self._deliver(error.event(address))
            if exchange.is_prompt:
                self._deliver(empty_done(address, error))
