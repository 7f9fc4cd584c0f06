"""Attaches to a kept session, follows what its other clients do, and says how to come back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from lurus.client.blocking import BlockingConnection
from lurus.client.core import error_of
from lurus.shared.console import safe_text
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.events import Accepted
    from lurus_protocol.requests import SessionEntry
    from lurus_protocol.results import Output

_PROGRAM_SECONDS = 1  # in which a program that is attached has given its answer
_QUESTION_CHARS = 200


def attach(
    connection: BlockingConnection, on_event: Callable[[Output], None], **options: object
) -> str | None:
    """Attach to the session that `options` resume, and return its id, or None if it is closed.

    That takes neither login nor trust. Raises if it is open elsewhere and not kept.
    """
    request = {"type": "session_start", "attachOnly": True, "unattended": True, **options}
    try:
        return str(connection.request(request, on_event)["sessionId"])
    except LurusError as error:
        if error.code == "not_running":
            return None
        raise


def foreign_number(event: Any) -> int | None:
    """Return the number of the prompt that an event belongs to, if another client sent that."""
    return event.get("promptNumber") if event["id"] is None else None


def acceptance(messages: Iterable[Output]) -> Accepted:
    """Return the `accepted` among a prompt's messages, or raise the error that refused it."""
    for message in messages:
        if message["type"] == "accepted":
            return message
        if message["type"] == "error":
            raise error_of(message)
    raise LurusError("interrupted", "The prompt was cancelled before it began.")


def describe_state(entry: SessionEntry) -> str:
    """Say what a listed session is doing, or nothing if it is closed."""
    if entry["state"] == "closed":
        return ""
    return f"{entry['state']} (kept)" if entry.get("keepAlive") else entry["state"]


def describe_ways_back(session_id: str) -> str:
    others = "`lurus sessions wait ID` waits for it, and `lurus sessions stop ID` ends it"
    return f"`lurus attach {session_id}` joins it. {others}."


class OtherPrompts:
    """The prompts that other clients have sent to a kept session, from their events."""

    def __init__(self, events: Iterable[Output] = ()) -> None:
        self.open: set[int] = set()
        self.latest = 0
        for event in events:
            self.follow(event)

    def follow(self, event: Output) -> bool:
        """Learn from an event, and return whether it belongs to one of them."""
        if not (number := foreign_number(event)):
            return False
        if event["type"] == "accepted":
            self.open.add(number)
            self.latest = number
        elif event["type"] == "done":
            self.open.discard(number)
        return True


class Onlooker:
    """A reader of events that says so when they stop because a question is not being answered."""

    def __init__(self, connection: BlockingConnection, tell: Callable[[str], None]) -> None:
        self._connection, self._tell = connection, tell
        self._told: set[str] = set()

    def receive(self) -> list[Output]:
        """Wait for events, as `BlockingConnection.receive` does."""
        waiting = self._connection.core.questions.waiting()
        if untold := [each for each in waiting if each["requestId"] not in self._told]:
            if events := self._connection.receive(_PROGRAM_SECONDS):
                return events
            self._told.update(each["requestId"] for each in untold)
            self._tell(f"lurus: {_describe_wait(untold[0])}")
        return self._connection.receive()


def _describe_wait(question: Question) -> str:
    fields: Any = question
    text = " ".join((fields.get("summary") or fields.get("question", "")).split())
    shown = safe_text(text[:_QUESTION_CHARS], one_line=True)
    remedy = f"To give it: lurus attach {question['sessionId']}"
    return f"The session waits for an answer: {shown}\nlurus: {remedy}"
