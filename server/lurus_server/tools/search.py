"""The Grep and Glob tools."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.text import printable
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, FileTool, ToolResult, tool_spec
from lurus_server.tools.files import STRING

if TYPE_CHECKING:
    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files
    from lurus_server.tools.ripgrep import Listing

MAX_FILES = 200
MAX_ROWS = 250
MAX_ROW_CHARS = 500
MAX_CHARS = 20_000
MAX_OFFSET = 2000
_COUNT = {"type": "integer", "minimum": 0}


class _Search(FileTool):
    concurrent = True
    glob_key: str

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "read", self._split(input_)[0])

    def _split(self, input_: Json) -> tuple[str, str]:
        from lurus_server.tools.globs import split_pattern

        return split_pattern(input_.get("path") or ".", input_.get(self.glob_key) or "*")

    async def _list(self, call: Call, flags: list[str], *, contents: bool) -> tuple[Path, Listing]:
        """Return a folder and its matching files, up to one more than can be shown."""
        from lurus_server.tools.globs import Selector
        from lurus_server.tools.ripgrep import all_ignored, list_files

        files = call.files
        where, pattern = self._split(call.input)
        folder, target = files.workspace.resolve(where), ""
        try:
            status = folder.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise await trio.to_thread.run_sync(files.missing, folder) from None
        checkout = next((p for p in (folder, *folder.parents) if os.path.exists(p / ".git")), None)
        # In a checkout this flag would also bring in .gitignore files from above the checkout.
        ignoring = [] if checkout else ["--no-require-git"]
        if stat.S_ISDIR(status.st_mode):
            allowed = files.visible(folder, call.granted, contents=contents)
            if await all_ignored(ignoring, checkout or Path("/"), folder):
                ignoring = ["--no-ignore"]
        else:
            files.require_regular(folder, status)
            allowed = folder.__eq__  # this very file was judged
            folder, target, pattern = folder.parent, folder.name, "**"
        flags = [*flags, *ignoring]
        # ripgrep would take the files of either type, the call's or the selector's.
        selector = Selector(pattern, by_type=not call.input.get("type"))
        count = call.input.get("offset", 0) + MAX_FILES + 1
        return folder, await list_files(flags, folder, target, selector, allowed, count)

    def _prefix(self, files: Files, folder: Path) -> str:
        shown = files.workspace.display(folder)
        return "" if shown == "." else os.path.join(shown, "")


class Glob(_Search):
    spec = tool_spec(
        "Glob",
        "Find files by name, like src/**/*.{ts,tsx}. Skips git-ignored files.",
        {"pattern": STRING},
        {"path": STRING},
    )
    glob_key = "pattern"

    async def run(self, call: Call) -> ToolResult:
        folder, listing = await self._list(call, ["--files"], contents=False)
        page, prefix = _Page(), self._prefix(call.files, folder)
        for name in listing.first[:MAX_FILES]:
            page.add(printable(prefix + name))
        return page.result(
            listing,
            nothing="No files match. Ignored folders, and those that need approval, are skipped "
            "unless they are the path.",
            more=f"Showed {len(page.rows)} of {listing.total:,} files. Narrow the pattern or path.",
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
    glob_key = "glob"

    def parse(self, input_: Json) -> Json:
        parsed = super().parse(input_)
        if parsed.get("offset", 0) > MAX_OFFSET:
            raise ToolError(f"offset is over {MAX_OFFSET:,}. Narrow the search instead.")
        if not re.fullmatch(r"[\w+-]{0,40}", parsed.get("type", "")):
            raise ToolError("type takes one of ripgrep's names, like py. For a pattern, use glob.")
        return parsed

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.tools.ripgrep import search_files

        input_ = call.input
        if not input_["pattern"]:
            raise ToolError("pattern is empty. To list files, use Glob.")
        flags = [f"--regexp={input_['pattern']}", "--crlf"]
        flags += ["--ignore-case"] * input_.get("-i", False)
        flags += ["--multiline"] * input_.get("multiline", False)
        # Files are chosen first and shown second, so a secret file has no effect on the result.
        kind = [f"--type={input_['type']}"] if input_.get("type") else []
        choice = [*flags, *kind, "--files-with-matches"]
        folder, listing = await self._list(call, choice, contents=True)
        offset = input_.get("offset", 0)
        page = _Page(offset, input_.get("head_limit") or MAX_ROWS)
        names, prefix = listing.first[: offset + MAX_FILES], self._prefix(call.files, folder)
        call.files.learn_secrets()

        def accept(name: str, row: str) -> bool:
            row = call.files.secrets.mask(row.removesuffix("\r"))
            cut = "… [line cut]" * (len(row) > MAX_ROW_CHARS)
            return page.add(f"{printable(prefix + name)}:{row[:MAX_ROW_CHARS]}{cut}")

        mode = input_.get("output_mode", "content")
        if mode == "files_with_matches":
            for name in names:
                page.add(printable(prefix + name))
        elif names:
            around: int = input_.get("-C", 0)
            context = [
                f"{side}{min(input_.get(side, around), most)}"
                for side, most in (("-B", MAX_ROWS // 2 - 1), ("-A", MAX_OFFSET + MAX_ROWS))
            ]
            layout = ["--count"] if mode == "count" else ["--line-number", *context]
            await search_files([*flags, *layout], folder, names, accept)
        if names and not page.rows:
            raise ToolError(f"offset {offset} is past the end. There are {page.skipped} rows.")
        files = f"over {len(names)}" if len(listing.first) > len(names) else len(names)
        return page.result(
            listing,
            nothing="No matches. Files that are ignored, binary, secret or need approval are "
            "skipped unless they are the path.",
            more=f"The rest is left out (files that match: {files}). Narrow the search, "
            f"or go on with offset={offset + len(page.rows)}.",
        )


class _Page:
    def __init__(self, offset: int = 0, limit: int = MAX_ROWS) -> None:
        self.rows: list[str] = []
        self.skipped = 0
        self._offset, self._limit = offset, min(limit, MAX_ROWS)
        self._size = 0
        self._full = False

    def add(self, row: str) -> bool:
        """Add a row, or return False if there is no room."""
        if self.skipped < self._offset:
            self.skipped += 1
            return True
        self._size += len(row) + 1
        self._full = len(self.rows) == self._limit or self._size > MAX_CHARS
        if not self._full:
            self.rows.append(row)
        return not self._full

    def result(self, listing: Listing, *, nothing: str, more: str) -> ToolResult:
        rows = self.rows or [nothing]
        if self._full or len(listing.first) > self._offset + MAX_FILES:
            rows.append(f"[{more}]")
        if not listing.complete:
            rows.append("[Some files or folders could not be read.]")
        return ToolResult("\n".join(rows))
