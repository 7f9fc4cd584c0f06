"""The Write tool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.tools.base import tool_spec
from lurus_server.tools.editing import EditingTool, Original, Revision
from lurus_server.tools.files import STRING

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files


class Write(EditingTool):
    spec = tool_spec(
        "Write",
        "Create a file and its folders, or replace a file that you have read. "
        "Use Edit to change a part.",
        {"file_path": STRING, "content": STRING},
    )

    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        from lurus_server.tools.revising import whole_text

        name = files.name(path)
        if original is None:
            return Revision(
                whole_text(path, None, input_["content"]), f"Created {name}.", known=True
            )
        if original.data and path in files.just_read:
            problem = f"{name} was not written: you had not seen its text when you wrote this."
            raise ToolError(f"{problem} Make the change now, keeping the rest of the file.")
        if original.data and not original.known:
            problem = (
                "has changed since you read it"
                if path in files.seen
                else "exists, and you have not read it"
            )
            raise ToolError(f"{name} {problem}. Read it first, so that nothing in it is lost.")
        text = whole_text(path, original, input_["content"])
        return Revision(text, f"Replaced {name}.", known=True)
