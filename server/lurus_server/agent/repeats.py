"""Notices a model that goes round in a circle."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.environment.shell.command import STILL_RUNNING

if TYPE_CHECKING:
    from lurus_server.core.messages import ToolCallBlock, ToolResultBlock

LONGEST_CIRCLE = 4
WARN_AT = 2
MAX_FAILING_REPEATS = 4
MAX_REPEATS = 10  # more, since waiting for a server to come up looks just like this
MAX_WAITS = 100  # in a row with nothing new, so that awaiting a server's end is not for ever


class RepeatWatch:
    """The latest turns. One is a repeat if a recent one had the same calls and results."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=LONGEST_CIRCLE)
        self._repeats = 0

    def observe(self, calls: list[ToolCallBlock], results: list[ToolResultBlock]) -> str | None:
        """Return a warning for the model, if one is due. Raise once it has gone on too long."""
        asked = codec.dumps([[call["name"], call["input"]] for call in calls])
        signature = hash((asked, *(result["text"] for result in results)))
        self._repeats = self._repeats + 1 if signature in self._recent else 0
        self._recent.append(signature)
        failing = any(result["status"] != "success" for result in results)
        waiting = not failing and any(map(_is_wait, calls, results))
        limit = MAX_WAITS if waiting else MAX_FAILING_REPEATS if failing else MAX_REPEATS
        if self._repeats >= limit:
            problem = f"The model keeps repeating a {calls[0]['name']} call with the same result."
            raise LurusError("repeated_call", f"{problem} Give it a hint, or try another model.")
        if self._repeats == WARN_AT and not waiting:
            return (
                "You are repeating calls that give the same result. "
                "Try something else, or stop and say what blocks you."
            )
        return None


def _is_wait(call: ToolCallBlock, result: ToolResultBlock) -> bool:
    if call["name"] == "Job":
        waits = call["input"].get("wait") or call["input"].get("until")
        return bool(waits) and STILL_RUNNING in result["text"]
    return call["name"] == "Bash" and str(call["input"].get("command")).startswith("sleep ")
