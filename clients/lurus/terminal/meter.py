"""Shows what a session has used in the status line."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.text import Text

from lurus.terminal import paint
from lurus_protocol.display import counted

if TYPE_CHECKING:
    from lurus_protocol.events import SessionState

_MODE_STYLES = {"agent": "green", "ask": "cyan", "plan": "magenta"}
_NEARLY_FULL = 0.75
_TITLE_CELLS = 12


class Meter:
    """The latest context size and cost that the daemon has told."""

    def __init__(self) -> None:
        self._tokens = 0
        self._window = math.inf  # until the daemon tells
        self._spent = 0.0
        self._unpriced = False  # a request had no known price, so `_spent` lacks it

    def update(self, message: Mapping[str, Any]) -> None:
        """Take the figures that an event or result holds."""
        if "contextWindow" in message and "parentToolUseId" not in message:
            self._tokens, self._window = message["contextTokens"], message["contextWindow"]
        elif "tokensAfter" in message and "parentToolUseId" not in message:
            self._tokens = message["tokensAfter"]
        self._spent = message.get("sessionCostUsd") or self._spent
        if "costUsd" in message and message["costUsd"] is None:
            self._unpriced |= message["usage"]["totalTokens"] > 0

    def status_line(self, state: SessionState, jobs: int = 0) -> Text:
        """Draw the status line, in a shorter form where the window is narrow."""
        share = self._tokens / self._window
        used = f"{share:.0%}"
        spent = self._spent
        cost = f"${spent:.{3 if 0 < spent < 1 else 2}f}{'+' if self._unpriced else ''}"
        unknown = self._unpriced and not spent
        running = f" · {counted(jobs, 'job')}" if jobs else ""
        running += " · kept" if state.get("keepAlive") else ""
        model = state.get("fallbackModel") or state["model"] or ""
        long = (f"context {used}", "cost unknown" if unknown else cost)
        forms = [
            (f"{model} ({state['effort']})", *long),
            (model, *long),
            (model.rpartition("/")[2], used, "$?" if unknown else cost),
        ]
        for name, context, price in forms:
            head = paint.label(name, "dim")
            rest = (
                paint.label(" · ", "dim")
                + paint.label(state["mode"], _MODE_STYLES.get(state["mode"], ""))
                + paint.label(f" · {context}", "yellow" if share >= _NEARLY_FULL else "dim")
                + paint.label(f" · {price}", "dim")
                + paint.label(running, "cyan")
            )
            if head.cell_len + rest.cell_len <= paint.width():
                break
        head.truncate(max(paint.width() - rest.cell_len, 4), overflow="ellipsis")
        has_room = head.cell_len + rest.cell_len + _TITLE_CELLS <= paint.width()
        title = f" · {state['title']}" if has_room and "title" in state else ""
        return paint.cropped(head, rest, paint.label(title, "dim"))
