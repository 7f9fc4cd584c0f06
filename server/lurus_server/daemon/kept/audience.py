"""The clients that are attached to a kept session, and what each of them is sent."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import trio

from lurus_server.core.reporter import FRAGMENT_CHARS, Reporter
from lurus_server.daemon.pipe import Pipe

if TYPE_CHECKING:
    from lurus_protocol.common import Json
    from lurus_protocol.requests import ClientTool
    from lurus_protocol.results import Output

MAX_UNREAD_BYTES = 64 * 1024 * 1024


class Attachment:
    """One client's stay in the session. A client that comes back is another one."""

    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        self.is_attended = False  # a person is there to answer
        self.has_buffers = False
        self.tools: list[ClientTool] = []
        self.has_left = False
        self.allowance = MAX_UNREAD_BYTES
        self._waits: set[trio.CancelScope] = set()

    @contextlib.contextmanager
    def until_it_leaves(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.remove(scope)

    def leave(self) -> None:
        self.has_left = True
        for scope in self._waits:
            scope.cancel()


class RequestId(str):
    """A request's id together with its sender, since each client chooses its ids alone.

    It travels in every address that is made from the request, and is plain text in JSON.
    """

    sender: Attachment
    prompt: Json | None  # as it is shown, if the request is a prompt

    def __new__(cls, text: str, sender: Attachment, prompt: Json | None) -> RequestId:
        id_ = super().__new__(cls, text)
        id_.sender, id_.prompt = sender, prompt
        return id_

    def __eq__(self, other: object) -> bool:
        is_same_sender = isinstance(other, RequestId) and other.sender is self.sender
        return is_same_sender and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class _OpenPrompt:
    """A prompt that has not ended, and its events so far as another client is to get them."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._events: list[Json] = []
        self._outputs: dict[str, Json] = {}  # of each running command, the latest

    def keep(self, event: Json) -> None:
        kind, last = event["type"], self._events[-1] if self._events else {}
        if kind == "tool_output":
            earlier = self._outputs.get(event["toolUseId"], {}).get("text", "")
            text = (earlier + event["text"])[-FRAGMENT_CHARS:]
            self._outputs[event["toolUseId"]] = event | {"text": text}
        elif kind == "assistant" and _goes_on(last, event):
            self._events[-1] = last | {"text": last["text"] + event["text"]}
        elif not _is_told_afresh(event):
            self._events.append(event)
        if kind == "tool_use_end":
            self._outputs.pop(event["toolUseId"], None)

    def events(self) -> list[Json]:
        return [*self._events, *self._outputs.values()]


def _goes_on(last: Json, fragment: Json) -> bool:
    return (
        last.get("subtype") == fragment["subtype"]
        and last.get("parentToolUseId") == fragment.get("parentToolUseId")
        and len(last["text"]) + len(fragment["text"]) <= FRAGMENT_CHARS
    )


def _is_told_afresh(event: Json) -> bool:
    """Tell whether an attaching client gets the present state in place of this event."""
    is_question = event["type"].endswith(("_request", "_resolved"))
    is_wait = event.get("code") == "tool_waits"
    return is_question or is_wait or event.get("subtype") == "settings_changed"


class Audience:
    """The `Sink` of a kept session. It never makes the session wait for a client."""

    def __init__(self, changed: trio.lowlevel.ParkingLot) -> None:
        """Wake `changed` when a client comes or goes, and when a prompt or a job ends."""
        self.clients: list[Attachment] = []
        self.unseen: Json | None = None  # the last `done`, if nobody was attached for it
        self._prompts: dict[str, _OpenPrompt] = {}  # by id; the first is running
        self._session_id: str | None = None
        self._changed = changed

    def join(self, client: Attachment, questions: list[Json]) -> None:
        """Send a client what has happened in the open prompts, and from now on all that does."""
        events: list[Any] = [each for prompt in self._prompts.values() for each in prompt.events()]
        for event in [*events, *map(self._as_foreign, questions)]:
            client.pipe.emit(event)
        client.allowance += client.pipe.unsent_bytes
        self.clients.append(client)
        self._changed.unpark_all()

    def leave(self, client: Attachment) -> None:
        client.leave()
        if client in self.clients:
            self.clients.remove(client)
            self._changed.unpark_all()

    def dismiss(self, client: Attachment, reason: str, message: str) -> None:
        """Detach a client that has not asked for that."""
        reporter = Reporter(client.pipe, {"id": None, "sessionId": self._session_id})
        reporter.system("detached", reason=reason, message=message)
        self.leave(client)

    def emit(self, output: Output) -> None:
        event: Any = output
        id_, kind = event["id"], event["type"]
        self._session_id = event["sessionId"] or self._session_id
        if kind == "accepted":
            self._prompts[id_] = _OpenPrompt(event["promptNumber"])
        prompt = self._prompts.get(id_)
        # A refused prompt concerns nobody else, nor does a login.
        if id_ and not prompt and (id_.prompt or not event["sessionId"]):
            id_.sender.pipe.emit(event)
            return
        foreign = self._as_foreign(event)
        if kind == "accepted":
            foreign |= {"text": id_.prompt["text"], "promptId": id_}
        self._send(event, foreign, prompt)
        if kind == "accepted" and len(self._prompts) == 1:
            self._begin_next()
        elif kind == "done":
            self._end(id_, foreign)
        elif event.get("subtype") == "job":
            self._changed.unpark_all()

    async def drained(self) -> None:
        pass

    def send_to(self, client: Attachment, event: Any) -> None:
        """Send an event to one client only."""
        is_own = event["id"] and event["id"].sender is client
        client.pipe.emit(event if is_own else self._as_foreign(event))

    def tell_others(self, sender: Attachment, event: Any) -> None:
        for client in self.clients:
            if client is not sender:
                client.pipe.emit(event)

    def _send(self, event: Any, foreign: Any, prompt: _OpenPrompt | None) -> None:
        if prompt:
            prompt.keep(foreign)
        sender = event["id"] and event["id"].sender
        for client in list(self.clients):
            if client.pipe.unsent_bytes > client.allowance:
                cause = f"You left over {MAX_UNREAD_BYTES >> 20} MiB of the session unread."
                self.dismiss(client, "behind", cause)
            elif not (event["type"] == "tool_output" and client.pipe.is_behind):
                client.pipe.emit(event if client is sender else foreign)

    def _as_foreign(self, event: Json) -> Any:
        if prompt := self._prompts.get(event["id"]):
            return event | {"id": None, "promptNumber": prompt.number}
        return event | {"id": None}

    def _end(self, id_: str, done: Json) -> None:
        was_running = id_ == next(iter(self._prompts))
        del self._prompts[id_]
        if was_running and self._prompts:
            self._begin_next()
        elif not (self._prompts or self.clients):
            self.unseen = done
            self._changed.unpark_all()

    def _begin_next(self) -> None:
        """Show the prompt whose turn has come to the clients that did not write it."""
        id_: Any
        id_, prompt = next(iter(self._prompts.items()))
        event = {
            "type": "user_message",
            "id": None,
            "sessionId": self._session_id,
            "promptNumber": prompt.number,
            **id_.prompt,
            "steer": False,
        }
        prompt.keep(event)
        self.tell_others(id_.sender, event)
