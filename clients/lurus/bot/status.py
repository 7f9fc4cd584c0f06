"""Keeps a task's one comment, which says first that work has begun and then how it ended."""

from __future__ import annotations

import re
from typing import Literal, get_args

from lurus.bot.event import Event
from lurus.bot.folder import Task
from lurus.bot.forge import Json
from lurus.review import words
from lurus_protocol.errors import LurusError

State = Literal["working", "done", "failed"]

_MAX_PROBLEM_CHARS = 4000  # git may list thousands of files, and a forge refuses a long comment
_MARKER = re.compile(r"<!-- lurus[:-][^\n]* -->")


def marker_in(body: str | None) -> str | None:
    """Return the hidden last line with which the bot signs all that it posts."""
    last = (body or "").rstrip().rpartition("\n")[2]
    return last if _MARKER.fullmatch(last) else None


class StatusComment:
    """A task's comment. A task that is `done` is not taken up again, and one that `failed` is."""

    def __init__(self, event: Event, task: Task) -> None:
        self._event, self._task = event, task
        self._comment: Json | None = None
        self.state: State | None = None
        if not (task.has_comment and task.number):
            return
        forge = event.forge
        states = {self._marker(state): state for state in get_args(State)}
        for each in (forge.line_comments if task.thread else forge.comments)(task.number):
            # Anybody can copy a marker into a comment of their own.
            if (marker := marker_in(each["body"])) in states and forge.is_us(each["user"]):
                self._comment, self.state = each, states[marker]
                if self.state == "done":
                    break

    @property
    def url(self) -> str | None:
        return self._comment["html_url"] if self._comment else None

    def show(self, state: State, *blocks: str, cost: str = "") -> None:
        """Post the comment, or change it. `blocks` are Markdown."""
        if not (self._task.has_comment and self._task.number):
            return
        log = self._event.log_url
        footer = " ".join(filter(None, [cost, log and f"[Log]({log})"]))
        body = "\n\n".join(filter(None, [*blocks, footer, self._marker(state)]))
        if not self._comment:
            self._comment = self._event.forge.add_comment(
                self._task.number, self._task.thread, body
            )
        elif body != self._comment["body"]:
            self._comment = self._event.forge.edit_comment(self._comment, body)
        self.state = state

    def show_failure(self, error: LurusError, *blocks: str, cost: str = "") -> None:
        cause = words.markdown_line(error.message[:_MAX_PROBLEM_CHARS])
        problem = f"**lurus failed.** {cause} `{error.code}`"
        self.show("failed", problem, *blocks, cost=cost)

    def _marker(self, state: State) -> str:
        return f"<!-- lurus-task:{self._task.key}:{state} -->"
