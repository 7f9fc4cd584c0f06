"""Gives one changed file's whole texts, which an editor's own diff view needs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints.edits import add_up
from lurus_server.checkpoints.versions import NO_COPY, is_file
from lurus_server.session.changes import chains_of, read_changes, sure

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_protocol.requests import DiffFile
    from lurus_protocol.results import FileTexts
    from lurus_server.session.changes import Changes

MAX_BYTES = 8 << 20  # both texts must fit among the large values, however they are escaped


async def read_file_texts(journal: Path, request: DiffFile) -> FileTexts:
    changes = await read_changes(journal, request.get("promptNumber"))
    return await trio.to_thread.run_sync(_texts, changes, request)


def _texts(changes: Changes, request: DiffFile) -> FileTexts:
    root, name = changes.project, request["path"]
    chain = root and chains_of(sure(changes.edits), root)[0].get(os.path.normpath(root / name))
    if not (edits := add_up(chain or [])):
        remedy = "Take a `path` from the result of `diff`."
        raise LurusError("not_found", f"No change to {name} is recorded. {remedy}")
    bare: FileTexts = {"type": "result", "id": request["id"], "request": "diff_file"}
    result = bare.copy()
    for side, version in (("before", edits[0].before), ("after", edits[-1].after)):
        if version is None or not is_file(version):
            continue
        if (data := changes.copies.get(version)) is None:
            return {**bare, "problem": NO_COPY}
        if len(data) > MAX_BYTES or b"\0" in data:
            return {**bare, "problem": f"It is binary, or larger than {MAX_BYTES >> 20} MiB."}
        result[side] = data.decode("utf-8-sig", errors="replace")  # type: ignore[literal-required]
    return result
