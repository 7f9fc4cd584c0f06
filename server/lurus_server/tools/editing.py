"""What the editing tools share. `changes.py`, which does their work, loads on first use."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, Change, FileTool, Part, ToolResult

if TYPE_CHECKING:
    import os
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files


class Original(NamedTuple):
    """A file as it is now."""

    data: bytes
    text: str  # encodes back to `data` with `surrogateescape`
    status: os.stat_result
    known: bool  # the model has seen this version


class Revision(NamedTuple):
    text: str | None  # None deletes the file
    report: str  # for the model, once it is stored
    known: bool  # the model will know the whole result
    moved: Original | None = None  # the file that this new one continues


class EditingTool(FileTool):
    only_in = "agent"

    @abstractmethod
    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        """Work out the file's new text. This runs in a worker thread, and writes nothing."""

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "write", input_["file_path"])

    async def preview(self, input_: Json, files: Files) -> Change | None:
        from lurus_server.tools.changes import plan

        files.learn_secrets()
        path = files.workspace.resolve(input_["file_path"])
        await files.buffers.fetch(path)
        return (await trio.to_thread.run_sync(plan, files, path, Part(self, input_))).change

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.changes import edit_files

        return await edit_files(call.files, [Part(self, call.input, call.approved)])
