"""The Edit tool."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from lurus_server.core.errors import ToolError
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import tool_spec
from lurus_server.tools.editing import EditingTool, Original, Revision
from lurus_server.tools.files import BOM, STRING, is_binary

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files


class Edit(EditingTool):
    spec = tool_spec(
        "Edit",
        "Replace old_string with new_string in a file. Copy old_string exactly, without line "
        "numbers; it must be unique unless replace_all.",
        {"file_path": STRING, "old_string": STRING, "new_string": STRING},
        {"replace_all": {"type": "boolean"}},
    )

    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        from lurus_server.tools.matching import name_lines, replace
        from lurus_server.tools.revising import revise_text, whole_text

        name, old, new = files.name(path), input_["old_string"], input_["new_string"]
        if not old:
            if original and original.text.removeprefix(BOM).strip():
                raise ToolError(
                    f"old_string is empty, but {name} is not. Give the text to replace."
                )
            text = whole_text(path, original, new)
            return Revision(text, f"Created {name}.", known=True)
        if original is None:
            raise files.missing(path)
        if is_binary(original.data):
            raise ToolError(f"{name} is binary or UTF-16. Change it with a command.")
        if MASK in old and MASK not in original.text:
            raise ToolError(f"{MASK} only stands for a secret value. Match the text around it.")

        stale = path in files.seen and not original.known
        note = " The file has changed in other ways since you read it." * stale
        change = partial(replace, old=old, new=new, everywhere=input_.get("replace_all", False))
        text, lines = revise_text(files, path, original.text, change, note)
        if text == original.text:
            raise ToolError(f"This edit would leave {name} as it is. Check new_string.")
        places = f" in {len(lines):,} places," * (len(lines) > 1)
        where = f"{places} at {name_lines(lines)}" * (path.suffix != ".ipynb")
        return Revision(text, f"Edited {name}{where}.{note}", original.known)
