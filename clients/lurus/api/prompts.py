"""Keeps track of a session's open prompts, whichever client sent them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lurus.api.feed import Arrival, Feed
from lurus.client.core import PromptKey, error_of, prompt_key

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.errors import LurusError
    from lurus_protocol.events import Event

_JOINED_CHARS = 4000  # each join copies the text


@dataclass(frozen=True)
class OpenPrompt:
    """A prompt that is running or queued."""

    number: int | None
    """None until the daemon has accepted it."""
    text: str


@dataclass
class _Entry:
    text: str
    number: int | None = None
    is_withdrawn: bool = False
    events: list[Event] = field(default_factory=list)
    """What a follower who comes later is given."""
    unanswered: list[tuple[Question, BaseException]] = field(default_factory=list)
    """What it still waits for because a callback raised, so that a follower would wait for ever."""


class OpenPrompts:
    """The prompts that have had no `done` yet, and the feeds that follow them."""

    def __init__(self) -> None:
        self.followers: set[Feed] = set()
        self._entries: dict[PromptKey, _Entry] = {}
        self._left: LurusError | None = None

    def __contains__(self, key: PromptKey | None) -> bool:
        return key in self._entries

    def standing(self) -> dict[PromptKey, OpenPrompt]:
        """Return the running prompt and then the queued ones, without those we have cancelled."""
        return {
            key: OpenPrompt(entry.number, entry.text)
            for key, entry in self._in_order()
            if not entry.is_withdrawn
        }

    def add(self, key: PromptKey, text: str) -> None:
        self._entries[key] = _Entry(text)

    def withdraw(self, key: PromptKey) -> bool:
        """Note that we are cancelling a prompt. Return False if that is no longer needed."""
        if key not in self._entries or self.is_withdrawn(key):
            return False
        self._entries[key].is_withdrawn = True
        return True

    def is_withdrawn(self, key: PromptKey | None) -> bool:
        return key in self._entries and self._entries[key].is_withdrawn

    def note_unanswered(self, question: Question, error: BaseException) -> None:
        if (key := prompt_key(question)) in self._entries:
            self._entries[key].unanswered.append((question, error))

    def take(self, event: Event, arrival: Arrival) -> None:
        if event["type"] == "accepted" and event["id"] is None:
            self.add(event["promptNumber"], event["text"])
        if (key := prompt_key(event)) in self._entries:
            self._record(self._entries[key], event)
        for feed in self.followers:
            feed.put(arrival)
        if event["type"] == "done" and key in self._entries:
            del self._entries[key]
            if not self._entries:
                self._end_followers()

    def follow(self) -> Feed:
        """Return a feed of the open prompts' events, which ends when no prompt is open."""
        feed = Feed()
        for _, entry in self._in_order():
            for event in entry.events:
                feed.put(Arrival(event))
            if entry.unanswered and not entry.is_withdrawn:
                feed.fail(entry.unanswered[0][1])
        if self._left or not self._entries:
            feed.end(self._left)
        self.followers.add(feed)
        return feed

    def leave(self, why: LurusError) -> None:
        """Note that nothing more will be heard of the session."""
        self._left = self._left or why
        self._entries.clear()
        self._end_followers(self._left)

    def _record(self, entry: _Entry, event: Event) -> None:
        if event["type"] == "accepted":
            entry.number = event["promptNumber"]
        elif event["type"] == "error" and event["code"] in ("detached", "daemon_died"):
            # The `done` that follows is for us alone, and does not say how the prompt ended.
            self._end_followers(error_of(event))
        _remember(entry.events, event)
        entry.unanswered = [each for each in entry.unanswered if not _settles(event, each[0])]

    def _end_followers(self, failure: LurusError | None = None) -> None:
        for feed in self.followers:
            feed.end(failure)

    def _in_order(self) -> list[tuple[PromptKey, _Entry]]:
        return sorted(self._entries.items(), key=lambda item: item[1].number or math.inf)


def _remember(events: list[Any], event: Event) -> None:
    """Keep an event in as little memory as its text takes, and no live output."""
    last = events[-1] if events else {}
    if (
        event["type"] == "assistant"
        and last.get("subtype") == event["subtype"]
        and last.get("parentToolUseId") == event.get("parentToolUseId")
        and len(last["text"]) < _JOINED_CHARS
    ):
        events[-1] = last | {"text": last["text"] + event["text"]}
    elif event["type"] != "tool_output":
        events.append(event)


def _settles(event: Event, question: Question) -> bool:
    if event["type"] == "approval_resolved" or event["type"] == "question_resolved":
        return event["requestId"] == question["requestId"]
    return event["type"] == "tool_use_end" and event["toolUseId"] == question["toolUseId"]
