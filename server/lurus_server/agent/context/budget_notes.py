"""What a model is told of its limits on turns, cost and time. `agent/budget.py` decides when.

Each note is a tagged block at the end of the history, so nothing earlier changes. The tag lets a
summary leave notes out, and the next prompt see that it must withdraw them, after a resume too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.agent.context.history import History
from lurus_server.core.conversation import text_of

if TYPE_CHECKING:
    from lurus_server.core.messages import Message

_COMPLETE = "Task complete."
_TAG = "budget_note"


def warning(left: list[str]) -> str:
    return _tagged(
        f"Left for this task: {', '.join(left)}. Keep working, on what matters most first, and "
        "leave room to check it. You will be told when your last turn has come."
    )


def last_turn(resource: str) -> str:
    return _tagged(
        f"This is your last turn: the {resource} for this task will then be used up. Call no "
        "tool. Answer now, in the form that was asked for, with what you found, what you changed "
        "and what is left to do. Only if nothing is left to do, add a last line that reads "
        f"exactly: {_COMPLETE}"
    )


def without_claim(answer: str) -> str | None:
    """Return a last turn's answer less its claim to be complete, or None if it makes none.

    The claim is a sentence of its own, unlike the end of "I cannot say Task complete."
    """
    rest, claim, after = answer.rpartition(_COMPLETE.removesuffix("."))
    if not claim or after.strip(".*_ \r\n"):
        return None
    if (rest := rest.rstrip("*_ \t")).endswith((".", "!", "}", "]")):
        return rest
    earlier_lines, _, lead = rest.rpartition("\n")  # which may be a bullet or a tick
    return None if any(map(str.isalnum, lead)) else earlier_lines.rstrip()


def withdrawal(history: History) -> str:
    """Return what must precede a new prompt, if the latest one was told of its limits."""
    for message in reversed(history.epoch.messages):
        if is_budget_note(message):
            return _tagged("The earlier notes on turns, cost and time no longer apply.")
        if message["role"] == "user" and text_of(message["content"][-1:]) == history.request:
            break
    return ""


def is_budget_note(message: Message) -> bool:
    return message["role"] == "user" and text_of(message["content"][-1:]).startswith(f"<{_TAG}>")


def _tagged(text: str) -> str:
    return f"<{_TAG}>{text}</{_TAG}>"
