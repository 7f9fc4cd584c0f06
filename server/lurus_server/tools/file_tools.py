"""The declarations of the tools that read, search and edit files.

The first request needs these, but not the work behind them. That is in `files/read.py`,
`search/searching.py` and `editing/changes.py`, which know no tool and load when one first runs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lurus_server.changes.tracker import Effect
from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.environment.environment import Environment
from lurus_server.policy.access import Access
from lurus_server.tools.arguments import text_argument
from lurus_server.tools.base import STRING, Call, Change, Part, Tool, ToolResult, tool_spec
from lurus_server.tools.editing.patch_format import (
    BEGIN,
    END,
    FileSection,
    destination,
    parse_patch,
)
from lurus_server.tools.files.view import Files
from lurus_server.tools.search.globs import MAX_OFFSET, split_pattern

if TYPE_CHECKING:
    from lurus_server.tools.editing.revising import Method

_COUNT = {"type": "integer", "minimum": 0}
# Looser than the parser, since a patch that it refuses is described too.
_NAMED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Delete|Update) File|Move to):(.*)")


class FileTool(Tool):
    """A tool whose arguments name files."""

    title_argument = path_argument = "file_path"

    @classmethod
    def paths(cls, input_: Json) -> list[str]:
        path = text_argument(input_, cls.path_argument)
        return [path] if path else []

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        if parsed.get("file_path") == "":
            raise ToolError("file_path is empty. Name a file.")
        for key in ("file_path", "path", "pattern", "glob"):
            value = parsed.get(key, "")
            if "\0" in value:
                raise ToolError(f"{key} holds a NUL character. Remove it.")
            if len(value) > MAX_PATH_CHARS:
                raise ToolError(f"{key} is over {MAX_PATH_CHARS:,} characters long. Shorten it.")
        return parsed


class Read(FileTool):
    spec = tool_spec(
        "Read",
        "Read a text file (numbered lines), image, PDF, notebook or folder. "
        "offset: first line, page or cell; limit: how many.",
        {"file_path": STRING},
        {"offset": _COUNT, "limit": {"type": "integer", "minimum": 1}},
    )
    kind = "read"
    concurrent = True

    def parse(self, input_: Json) -> Json:
        input_ = dict(input_)
        if (pages := input_.pop("pages", None)) not in (None, ""):  # Claude's way to page a PDF
            found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(pages).replace(" ", ""))
            if not found:
                raise ToolError("pages takes one page or one range, like 3-5. Correct it.")
            first, last = int(found[1]), int(found[2] or found[1])
            input_ |= {"offset": first, "limit": last - first + 1}
        return super().parse(input_)

    def access(self, input_: Json) -> Access:
        return Access("Read", "read", input_["file_path"])

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.files.read import read

        return await read(call)


class _Search(FileTool):
    """A tool that takes a folder and a glob, which may lead further into that folder."""

    kind = "search"
    title_argument = "pattern"
    path_argument = "path"
    concurrent = True
    reads_contents = False

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "read", self._split(input_)[0])

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.search.searching import find_files, find_text

        find = find_text if self.reads_contents else find_files
        return await find(call, *self._split(call.input))

    def _split(self, input_: Json) -> tuple[str, str]:
        glob = input_.get("glob" if self.reads_contents else "pattern")
        return split_pattern(input_.get("path") or ".", glob or "*")


class Glob(_Search):
    spec = tool_spec(
        "Glob",
        "Find files by name, like src/**/*.{ts,tsx}. Skips git-ignored files.",
        {"pattern": STRING},
        {"path": STRING},
    )


class Grep(_Search):
    spec = tool_spec(
        "Grep",
        "Search file contents with a ripgrep regex. Skips git-ignored and secret files. "
        "glob: like *.py; type: like rust; -i, -A, -B, -C: as in rg; head_limit, offset: rows.",
        {"pattern": STRING},
        {
            "path": STRING,
            "glob": STRING,
            "type": STRING,
            "output_mode": {"type": "string", "enum": ["content", "files_with_matches", "count"]},
            "-i": {"type": "boolean"},
            **dict.fromkeys(("-A", "-B", "-C", "head_limit", "offset"), _COUNT),
            "multiline": {"type": "boolean"},
        },
    )
    reads_contents = True

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        if parsed.get("offset", 0) > MAX_OFFSET:
            raise ToolError(f"offset is over {MAX_OFFSET:,}. Narrow the search instead.")
        if not re.fullmatch(r"[\w+-]{0,40}", parsed.get("type", "")):
            raise ToolError("type takes one of ripgrep's names, like py. For a pattern, use glob.")
        return parsed


class EditingTool(FileTool):
    """A tool that changes the one file that it names."""

    kind = "edit"
    only_in = "agent"
    method: Method  # how `editing/revising.py` works out the new text

    def effect(self, call: Call) -> Effect:
        return "named_edits"

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "write", input_["file_path"])

    async def preview(self, input_: Json, files: Files) -> Change | None:
        from lurus_server.tools.editing.changes import FileRequest, preview

        return await preview(files, FileRequest(self.method, input_))

    async def run(self, call: Call) -> ToolResult:
        return await _edit(call.files, [Part(self, call.input, call.approved)])


class Edit(EditingTool):
    method = "edit"
    spec = tool_spec(
        "Edit",
        "Replace old_string with new_string in a file. Copy old_string exactly, without line "
        "numbers; it must be unique unless replace_all. Prefer this to writing a file again.",
        {"file_path": STRING, "old_string": STRING, "new_string": STRING},
        {"replace_all": {"type": "boolean"}},
    )


class Write(EditingTool):
    method = "write"
    spec = tool_spec(
        "Write",
        "Create a file and its folders, or replace a file that you have read.",
        {"file_path": STRING, "content": STRING},
    )


class ApplyPatch(Tool):
    """The tool that GPT models get in place of Edit and Write."""

    kind = "edit"
    only_in = "agent"
    spec = tool_spec(
        "apply_patch",
        "Edit files, all or none. input is a patch:\n*** Begin Patch\n*** Add File: a.py\n+line\n"
        "*** Delete File: b.py\n*** Update File: c.py\n*** Move to: d.py (optional)\n"
        "@@ def above():\n context\n-old\n+new\n*** End Patch",
        {"input": STRING},
    )

    @classmethod
    def title(cls, input_: Json) -> str:
        return " ".join(cls.paths(input_))

    @classmethod
    def paths(cls, input_: Json) -> list[str]:
        patch = text_argument(input_, "input")
        try:
            named = [path for each in parse_patch(patch) for path in (each.path, each.move_to)]
        except ToolError:
            named = [path.strip() for path in _NAMED_FILE.findall(patch)]
        return list(dict.fromkeys(filter(None, named)))

    def effect(self, call: Call) -> Effect:
        return "named_edits"

    def access(self, input_: Json) -> Access:
        return Access("apply_patch", "none", "")

    def parts(self, input_: Json, environment: Environment) -> list[tuple[Tool, Json]]:
        """Split the patch into an Edit or Write for each file, as rules and hooks know them."""
        by_file: dict[str, list[FileSection]] = {}
        for section in parse_patch(input_["input"]):
            by_file.setdefault(os.path.normpath(section.path), []).append(section)
        parts: list[tuple[Tool, Json]] = []
        for sections in by_file.values():
            path, move_to = sections[0].path, destination(sections)
            if [section.action for section in sections] == ["Add"]:
                parts.append((_WRITE, {"file_path": path, "content": sections[0].content}))
                continue
            text = "\n".join([BEGIN, *(section.text for section in sections), END])
            fields = {"patch": text, **_sides(sections)}
            # The source comes first: it is read only once that is allowed.
            parts.append((_PATCH, {"file_path": path, **fields}))
            if move_to:
                parts.append((_ARRIVAL, {"file_path": move_to, **fields}))
        return parts

    async def run(self, call: Call) -> ToolResult:
        return await _edit(call.files, call.parts)


class _FilePatch(EditingTool):
    """The part of a patch that changes, deletes or moves away one file.

    Its two strings are there for hooks to read.
    """

    method: Method = "patch"
    spec = tool_spec(
        "Edit", "", dict.fromkeys(("file_path", "patch"), STRING),
        dict.fromkeys(("old_string", "new_string"), STRING),
    )  # fmt: skip

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        sides = _sides(parse_patch(parsed["patch"]))
        if any(parsed.get(key, text) != text for key, text in sides.items()):
            raise ToolError(
                "A hook or the user changed old_string or new_string, but in this call only "
                "`patch` takes effect. Nothing was written. Tell the user."
            )
        return parsed

    def access(self, input_: Json) -> Access:
        access, sections = super().access(input_), parse_patch(input_["patch"])
        if self.method == "arrival":
            return access
        if sections[-1].action == "Delete":
            return access._replace(verb="Delete")
        return access._replace(verb="Move") if destination(sections) else access


class _Arrival(_FilePatch):
    """The part of a patch that creates the file to which another is moved."""

    method = "arrival"
    spec = _FilePatch.spec | {"name": "Write"}


async def _edit(files: Files, parts: Sequence[Part]) -> ToolResult:
    from lurus_server.tools.editing.changes import FileRequest, edit_files

    requests = []
    for part in parts:
        assert isinstance(part.tool, EditingTool)
        requests.append(FileRequest(part.tool.method, part.input, part.approved))
    return await edit_files(files, requests)


def _sides(sections: list[FileSection]) -> dict[str, str]:
    hunks = [hunk for section in sections for hunk in section.hunks]
    return {
        key: "\n".join(line for hunk in hunks for line in hunk.side(sign))
        for key, sign in (("old_string", "-"), ("new_string", "+"))
    }


_WRITE, _PATCH, _ARRIVAL = Write(), _FilePatch(), _Arrival()
