"""Keeps the order of a session's open prompts, whichever client sent them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus.client.core import PromptKey, prompt_key
from lurus.shared.kept import foreign_number

if TYPE_CHECKING:
    from lurus_protocol.events import Accepted, Done


class OpenPrompt(NamedTuple):
    """A prompt that has not ended."""

    key: PromptKey
    text: str

    @property
    def is_ours(self) -> bool:
        return isinstance(self.key, str)

    @property
    def name(self) -> dict[str, object]:
        """Return the field by which a `cancel` names it."""
        return {"promptId" if self.is_ours else "promptNumber": self.key}


class OpenPrompts:
    """The prompts in the order in which they run. Ours count from the moment that we send them."""

    def __init__(self) -> None:
        self._accepted: list[OpenPrompt] = []
        self._sent: list[OpenPrompt] = []

    @property
    def running(self) -> OpenPrompt | None:
        return next(iter(self._accepted or self._sent), None)

    @property
    def queued(self) -> list[OpenPrompt]:
        return [*self._accepted, *self._sent][1:]

    def add(self, id_: str, text: str) -> None:
        self._sent.append(OpenPrompt(id_, text))

    def accept(self, event: Accepted) -> None:
        if number := foreign_number(event):
            self._accepted.append(OpenPrompt(number, event["text"]))
        elif prompt := _take(self._sent, event["id"]):
            self._accepted.append(prompt)

    def mark_as_command(self, number: int) -> None:
        """Learn that another client's prompt is a `!command`, which only its start tells."""
        if self._accepted and (prompt := self._accepted[0]).key == number:
            self._accepted[0] = OpenPrompt(number, f"!{prompt.text}")

    def end(self, done: Done) -> OpenPrompt | None:
        key = prompt_key(done)
        return _take(self._accepted, key) or _take(self._sent, key)


def _take(prompts: list[OpenPrompt], key: PromptKey | None) -> OpenPrompt | None:
    for place, prompt in enumerate(prompts):
        if prompt.key == key:
            return prompts.pop(place)
    return None
