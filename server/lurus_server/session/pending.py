"""A prompt from the moment that it is read to its one `done`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from lurus_protocol.errors import LurusError
    from lurus_protocol.events import Outcome
    from lurus_protocol.requests import Prompt
    from lurus_server.core.reporter import Reporter


class PendingPrompt:
    def __init__(self, request: Prompt, reporter: Reporter) -> None:
        self.request = request
        self.reporter = reporter
        self.steers: list[str] = []
        self.scope = trio.CancelScope()
        self.finished = False

    @property
    def is_open(self) -> bool:
        return not (self.finished or self.scope.cancel_called)

    def refuse(self, error: LurusError | None) -> None:
        """End the prompt without running it. Without an error, it counts as cancelled."""
        if self._close():
            self.reporter.refused(error)

    def finish(self, outcome: Outcome) -> None:
        if self._close():
            self.reporter.done(outcome)

    def _close(self) -> bool:
        if self.finished:
            return False
        self.finished = True
        for text in self.steers:
            self.reporter.notice("steer_dropped", f"The prompt ended before the model saw: {text}")
        return True
