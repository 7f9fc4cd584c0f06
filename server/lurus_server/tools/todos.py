"""The TodoWrite tool: the model's list of steps, which clients show."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.policy.access import Access
from lurus_server.tools.base import STRING, Call, Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from lurus_protocol.events import Todo

MAX_TODOS = 100
MAX_TODO_CHARS = 1000
_TODO = {
    "type": "object",
    "properties": {
        "content": STRING,
        "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
    },
    "required": ["content", "status"],
}


class TodoWrite(Tool):
    role = "todos"
    delegable = False  # a session has one list
    spec = tool_spec(
        "TodoWrite",
        "Replace the task list that the user sees. Only for long work of many steps; "
        "update it alongside other calls.",
        {"todos": {"type": "array", "items": _TODO}},
    )

    def access(self, input_: Json) -> Access:
        return Access("TodoWrite", "none", "")

    async def run(self, call: Call) -> ToolResult:
        given = call.input["todos"]
        if len(given) > MAX_TODOS or any(len(each["content"]) > MAX_TODO_CHARS for each in given):
            raise ToolError(
                f"A list takes {MAX_TODOS} todos of {MAX_TODO_CHARS:,} characters each. Shorten it."
            )
        if not all(each["content"].strip() for each in given):
            raise ToolError("A todo has no content. Say what is to be done, or leave it out.")
        todos: list[Todo] = [
            {"text": " ".join(call.files.secrets.mask(t["content"]).split()), "status": t["status"]}
            for t in given
        ]
        done = sum(todo["status"] == "completed" for todo in todos)
        return ToolResult(f"Saved: {done} of {len(todos)} completed.", todos=todos)


def todo_reminder(todos: list[Todo]) -> str:
    """Return the list as a paragraph to end a summary with, or "" if nothing is left to do."""
    if all(todo["status"] == "completed" for todo in todos):
        return ""
    rows = "".join(f"\n- [{todo['status']}] {todo['text']}" for todo in todos)
    return f"\n\nYour TodoWrite list:{rows}"
