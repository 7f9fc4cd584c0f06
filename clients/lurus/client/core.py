"""The client's side of the protocol, without I/O.

A driver moves `outgoing` to the daemon and gives `receive` what comes back. The core numbers the
requests, refills overflowed fields before anyone sees their message, and sorts the messages: those
of a request sent with `open` go to its `Exchange`, and all others to `unclaimed`, each in order.
Every request is ended exactly once, by the core itself if the daemon is gone.

The core learns from a message as it arrives. So what it knows of sessions, prompts and questions
may be ahead of the event that its reader is handling, but is never behind it.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

from lurus_protocol import codec
from lurus_protocol.display import why_cancelled
from lurus_protocol.errors import LurusError, empty_done

if TYPE_CHECKING:
    from lurus_protocol import events
    from lurus_protocol.common import Denial, Failure, Mode
    from lurus_protocol.events import Address, ApprovalRequest, Done, SessionState
    from lurus_protocol.results import Output

    Question = (
        ApprovalRequest | events.QuestionRequest | events.ClientToolRequest | events.BufferRequest
    )
    """Anything that the daemon asks of its client."""

Request = Mapping[str, object]
"""One of `lurus_protocol.requests`, without its `id`."""

PromptKey = str | int
"""The name of a prompt: the id of one of ours, or the number of another client's."""

_RESPONSE_TO = {
    "approval_request": "approval_response",
    "question_request": "question_response",
    "client_tool_request": "client_tool_response",
    "buffer_request": "buffer_response",
}
_RESOLVED = ("approval_resolved", "question_resolved")
_LEAVING = ("session_close", "session_delete", "session_detach")
_SIGNALS = {"cancel", "steer", "shutdown", "user_saved", *_RESPONSE_TO.values()}
# After one of these the daemon cannot say which request it refused, so that one would never end.
_UNREAD_LINE = {"invalid_json", "invalid_utf8", "line_too_long", "invalid_id", "duplicate_id"}


def error_of(failure: Failure) -> LurusError:
    """Convert an `error` event, or the `error` of a `done`, to an exception."""
    return LurusError(
        failure["code"],
        failure["message"],
        retryable=failure["retryable"],
        cause=failure.get("cause"),
        retry_after=failure.get("retryAfterSeconds"),
    )


def error_in(done: Done) -> LurusError | None:
    """Return why a prompt did not succeed, or None if it did."""
    if done["error"]:
        return error_of(done["error"])
    if done["status"] != "success":
        return LurusError("interrupted", f"The prompt was cancelled{why_cancelled(done)}.")
    return None


def denied_error(denials: list[Denial]) -> LurusError:
    problem = f"Denied actions: {len(denials)}, and --fail-on-denied was given."
    return LurusError("denied", f"{problem} Allow them by a rule, --add-dir or --allow-host.")


def unattended(request: ApprovalRequest, mode: Mode | None) -> Request:
    """Allow project edits, ordinary commands and, in agent mode, MCP tools. Deny all else."""
    category = request["category"]
    if category in ("edit", "command") or (category == "mcp" and mode == "agent"):
        return response_to(request, {"decision": "allow_once"})
    why = "This needs a person's approval, and the run is unattended."
    return response_to(request, {"decision": "deny", "message": why})


def is_anothers(question: Question, session: Mapping[str, object] | None) -> bool:
    """Say whether a person at another client of the session may be about to answer."""
    is_shared = session and session.get("keepAlive") and not session.get("unattended")
    return bool(is_shared) and question["id"] is None


def prompt_key(event: Any) -> PromptKey | None:
    """Return the key of the prompt that an event belongs to."""
    key: PromptKey | None = event.get("id") or event.get("promptNumber")
    return key


def request_of(type_: str, /, **fields: object) -> Request:
    """Return a request with those of the fields that are not None."""
    return {"type": type_, **{name: value for name, value in fields.items() if value is not None}}


def final_types(request: Request) -> tuple[str, ...]:
    """Return the types of message that end a request."""
    return ("done",) if request["type"] == "prompt" else ("result", "error")


def is_question(message: Output) -> TypeGuard[Question]:
    return message["type"] in _RESPONSE_TO


def response_to(question: Question, fields: Mapping[str, object]) -> Request:
    """Return the request that answers `question` with `fields`."""
    return {**fields, "type": _RESPONSE_TO[question["type"]], "requestId": question["requestId"]}


class OpenQuestions:
    """The approvals, questions, client-tool calls and buffer requests that await our answer.

    A question opens when its event arrives, and closes once, at the first of these:

    - answered: a response with its `requestId` is sent;
    - withdrawn: its `approval_resolved` or `question_resolved` arrives, or for all but an
      approval, the `tool_use_end` of its call;
    - ended: the prompt or request that caused it ends, we leave its session, or the connection
      ends.

    A client keeps no table of its own. It reads this one as `connection.core.questions`:

    - With a task for each question, pass what stops the task to `when_closed` as you handle the
      event, and end the task with `connection.answer(question, fields)`, which sends nothing if
      the question has closed meanwhile. `acp/asking.py` works this way.
    - With one dialog at a time, collect the events in order, and after each event and each answer
      drop those for which `is_open` is false. `terminal/asking.py` works this way.
    """

    def __init__(self) -> None:
        self._open: dict[str, tuple[Question, list[Callable[[], object]]]] = {}

    def waiting(self) -> list[Question]:
        """Return the open questions of all sessions, the oldest first."""
        return [question for question, _ in self._open.values()]

    def is_open(self, question: Question) -> bool:
        # By identity, since a daemon that replaces a dead one uses the same ids again.
        known, _ = self._open.get(question["requestId"], (None, None))
        return known is question

    def when_closed(self, question: Question, callback: Callable[[], object]) -> None:
        """Have `callback` called when the question closes, or call it now if it has closed.

        It runs inside the core, so it should only wake or cancel something, and must not raise.
        """
        if self.is_open(question):
            self._open[question["requestId"]][1].append(callback)
        else:
            callback()

    def follow(self, message: Any) -> None:
        """Open or close questions by an event or by our response. Only the core calls this."""
        kind = message["type"]
        if kind in _RESPONSE_TO:
            self._open[message["requestId"]] = message, []
        elif kind in _RESOLVED or kind in _RESPONSE_TO.values():
            self.close(lambda question: question["requestId"] == message.get("requestId"))
        elif kind == "done" and "promptNumber" in message:  # of another client's prompt
            prompt = message["sessionId"], message["promptNumber"]
            self.close(lambda each: (each["sessionId"], each.get("promptNumber")) == prompt)
        elif kind == "tool_use_end":
            call = message["sessionId"], message["toolUseId"]
            self.close(
                lambda question: (
                    question["type"] != "approval_request"
                    and (question["sessionId"], question["toolUseId"]) == call
                )
            )

    def close(self, is_over: Callable[[Question], bool]) -> None:
        for question in filter(is_over, self.waiting()):
            _, callbacks = self._open.pop(question["requestId"])
            for callback in callbacks:
                callback()


class Exchange:
    """One request, and those of its messages that nobody has taken yet."""

    def __init__(self, id_: str, request: Request, messages: deque[Output]) -> None:
        self.id = id_
        self.messages = messages
        self.final_types = final_types(request)
        self.finished = False
        """Whether its last message has arrived: a prompt's `done`, or `result` or `error`."""
        session_id = request.get("sessionId")
        self.session_id = session_id if isinstance(session_id, str) else None


class Core:
    """The state of one connection to a daemon.

    A message is delivered at once, unless a field of it has overflowed. It is then held, with all
    that follow it, while `value_read` requests fetch that field a page at a time. Only one is out
    at any moment, and `_refill_id` is its id. Once `ended` is set, nothing is read or written.
    """

    def __init__(self) -> None:
        self.outgoing = bytearray()
        self.unclaimed: deque[Output] = deque()
        self.sessions: dict[str | None, SessionState] = {}
        """The latest `system/init` or `system/settings_changed` of each open session."""
        self.questions = OpenQuestions()
        self.ended: LurusError | None = None
        """The error that ended the connection, or None while it lasts."""
        self.cause: LurusError | None = None
        """The error for open requests if the daemon goes, where more is known than that it died."""
        self._open: dict[str, Exchange] = {}
        self._ids = map(str, itertools.count(1))
        self._started = False
        self._lines = codec.LineSplitter()
        self._held: deque[Any] = deque()  # the first of these is being refilled
        self._refill_id: str | None = None
        self._pages: list[str] = []

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def open(self, request: Request, messages: deque[Output] | None = None) -> Exchange:
        """Send a request, whose messages go to `messages`, or else to a queue of their own.

        Raises if it is too large to send.
        """
        exchange = Exchange(next(self._ids), request, deque() if messages is None else messages)
        defaults = {"persist": False} if request["type"] == "session_start" else {}
        self._write({**defaults, **request, "id": exchange.id})
        self._open[exchange.id] = exchange
        if self.ended:
            self._end(self.ended)
        return exchange

    def send(self, request: Request) -> str | None:
        """Send a request whose messages go to `unclaimed`, and return its id.

        A signal, such as a cancel or a response, gets no id, so only its failure is reported.
        """
        if request["type"] in _SIGNALS:
            self._write(request)
            return None
        return self.open(request, self.unclaimed).id

    def unattended(self, request: ApprovalRequest) -> Request:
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

    def _write(self, request: Request) -> None:
        line = codec.encode(request)
        if len(line) > codec.MAX_INPUT_LINE:
            limit = f"A request may hold {codec.MAX_INPUT_LINE >> 20} MiB."
            raise LurusError("line_too_long", f"{limit} Put large content in a file and name that.")
        if not self.ended:
            self.outgoing += line
        if request["type"] in _RESPONSE_TO.values():
            self.questions.follow(request)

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
        self._refill_id = next(self._ids)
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
        if message["type"] == "ready":
            return
        exchange = self._open.get(message.get("id"))
        self._learn(message, exchange)
        self.questions.follow(message)
        if exchange is None:
            self.unclaimed.append(message)
            return
        exchange.messages.append(message)
        exchange.session_id = message.get("sessionId") or exchange.session_id
        if message["type"] in exchange.final_types:
            exchange.finished = True
            del self._open[exchange.id]
            self.questions.close(lambda question: question["id"] == exchange.id)

    def _learn(self, message: Any, exchange: Exchange | None) -> None:
        kind = message["type"]
        if kind == "system" and message["subtype"] in ("init", "settings_changed"):
            self._started = True
            self.sessions[message["sessionId"]] = message
        elif kind == "system" and message["subtype"] == "detached":
            self._leave(message["sessionId"])
        elif kind == "accepted":
            self._learn_title(message["sessionId"], message)
        elif kind == "result":
            self._started = True
            if exchange and message["request"] == "session_rename":
                self._learn_title(exchange.session_id or next(iter(self.sessions), None), message)
            if exchange and message["request"] in _LEAVING:
                self._leave(exchange.session_id)
        elif kind == "error" and message["id"] is None:
            if message["code"] in _UNREAD_LINE and not self.ended:
                raise error_of(message)
            if not self._started:  # a failed start, after which the daemon exits
                self.cause = self.cause or error_of(message)

    def _leave(self, session_id: str | None) -> None:
        if self.sessions.pop(session_id, None):
            self.questions.close(lambda question: question["sessionId"] == session_id)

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
            if "done" in exchange.final_types:
                self._deliver(empty_done(address, error))
        self.questions.close(lambda _: True)
