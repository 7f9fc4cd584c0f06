"""The apply_patch tool, which GPT models get in place of Edit and Write."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus_server.policy.access import Access
from lurus_server.tools.base import Tool, tool_spec

if TYPE_CHECKING:
    from lurus_server.core.conversation import Json
    from lurus_server.tools.base import Call, ToolResult


class ApplyPatch(Tool):
    only_in = "agent"
    spec = tool_spec(
        "apply_patch",
        "Edit files, all or none. input is a patch:\n*** Begin Patch\n*** Add File: a.py\n+line\n"
        "*** Delete File: b.py\n*** Update File: c.py\n*** Move to: d.py (optional)\n"
        "@@ def above():\n context\n-old\n+new\n*** End Patch",
        {"input": {"type": "string"}},
    )

    def access(self, input_: Json) -> Access:
        return Access("apply_patch", "none", "")

    def parts(self, input_: Json) -> list[tuple[Tool, Json]]:
        from lurus_server.tools.patching import split_by_file

        return split_by_file(input_["input"])

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.changes import edit_files

        return await edit_files(call.files, call.parts)
