"""Draws the model's list of todos."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.terminal import paint

if TYPE_CHECKING:
    from rich.text import Text

    from lurus_protocol.events import Todo

_LOOKS = {"pending": ("☐", ""), "in_progress": ("▸", "bold"), "completed": ("☒", "dim")}


def todo_rows(todos: list[Todo]) -> list[Text]:
    done = sum(todo["status"] == "completed" for todo in todos)
    count = f" · {done} of {len(todos)} done" if todos else " · none"
    head = paint.label("● ", "green"), paint.label("Todos", "bold"), paint.label(count, "dim")
    rows = [paint.cropped(*head)]
    for todo in todos:
        mark, style = _LOOKS[todo["status"]]
        rows += paint.wrapped(paint.prose(todo["text"], style), paint.label(f"  {mark} ", style))
    return rows
