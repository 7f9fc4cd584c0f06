"""What Glob and Grep find, cut to a page."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from lurus_server.core.errors import ToolError
from lurus_server.core.text import printable
from lurus_server.tools.base import Call, ToolResult
from lurus_server.tools.files.view import Files
from lurus_server.tools.search.globs import MAX_OFFSET, Selector
from lurus_server.tools.search.ripgrep import Listing, all_ignored, list_files, search_files

MAX_FILES = 200
MAX_ROWS = 250
MAX_ROW_CHARS = 500
MAX_CHARS = 20_000


async def find_files(call: Call, where: str, glob: str) -> ToolResult:
    folder, listing = await _list(call, where, glob, ["--files"], contents=False)
    page, prefix = _ResultRows(), _prefix(call.files, folder)
    for name in listing.first[:MAX_FILES]:
        page.add(printable(prefix + name))
    return page.result(
        listing,
        nothing="No files match. Ignored folders, and those that need approval, are skipped "
        "unless they are the path.",
        more=f"Showed {len(page.rows)} of {listing.total:,} files. Narrow the pattern or path.",
    )


async def find_text(call: Call, where: str, glob: str) -> ToolResult:
    input_ = call.input
    if not input_["pattern"]:
        raise ToolError("pattern is empty. To list files, use Glob.")
    flags = [f"--regexp={input_['pattern']}", "--crlf"]
    if input_.get("-i"):
        flags.append("--ignore-case")
    if input_.get("multiline"):
        flags.append("--multiline")
    # Files are chosen first and shown second, so a secret file has no effect on the result.
    kind = [f"--type={input_['type']}"] if input_.get("type") else []
    choice = [*flags, *kind, "--files-with-matches"]
    folder, listing = await _list(call, where, glob, choice, contents=True)
    offset = input_.get("offset", 0)
    page = _ResultRows(offset, input_.get("head_limit") or MAX_ROWS)
    names, prefix = listing.first[: offset + MAX_FILES], _prefix(call.files, folder)
    mode = input_.get("output_mode", "content")
    call.files.learn_secrets()

    def accept(name: str, row: str) -> bool:
        row = call.files.secrets.mask(row.removesuffix("\r"))
        cut = "… [line cut]" if len(row) > MAX_ROW_CHARS else ""
        if mode == "count":
            return page.add(f"{printable(prefix + name)}:{row}")
        return page.add(row[:MAX_ROW_CHARS] + cut, heading=printable(prefix + name))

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


async def _list(
    call: Call, where: str, pattern: str, flags: list[str], *, contents: bool
) -> tuple[Path, Listing]:
    """Return a folder and its matching files, up to one more than can be shown."""
    files = call.files
    folder, target = files.workspace.resolve(where), ""
    status = await files.status(folder)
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


def _prefix(files: Files, folder: Path) -> str:
    shown = files.workspace.display(folder)
    return "" if shown == "." else os.path.join(shown, "")


class _ResultRows:
    """The rows of one result, after `offset` rows were skipped."""

    def __init__(self, offset: int = 0, limit: int = MAX_ROWS) -> None:
        self.rows: list[str] = []
        self.skipped = 0
        self._offset, self._limit = offset, min(limit, MAX_ROWS)
        self._size = 0
        self._full = False
        self._heading = ""

    def add(self, row: str, heading: str = "") -> bool:
        """Add a row under its heading, or return False if there is no room."""
        if self.skipped < self._offset:
            self.skipped += 1
            return True
        if heading != self._heading:
            # No row is empty, so the blank line tells a heading from a row, whatever its name.
            row = f"\n{heading}\n{row}" if self.rows else f"{heading}\n{row}"
            self._heading = heading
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
