"""Lets a project's sessions tell each other what their editing tools write.

Otherwise one that waits for a command would take those edits for its own, and could rewind them.
"""

from __future__ import annotations

import contextlib
import os
import time
from typing import TYPE_CHECKING

from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.checkpoints.versions import Edit

_NAME = "written-v1"
_MAX_BYTES = 1 << 20


def _key(edit: Edit) -> list[bytes]:
    path = digest(os.fsencode(edit.path))
    return [f"{path}{each.digest if each else ''}".encode() for each in (edit.before, edit.after)]


def tell(cache: Path, edits: list[Edit]) -> None:
    """Without the `cache` folder, no session is looking."""
    lines = [b"%020d %s\n" % (time.time_ns(), b" ".join(_key(edit))) for edit in edits]
    with contextlib.suppress(OSError), open(cache / _NAME, "ab") as file:
        if file.tell() > _MAX_BYTES:
            file.truncate(0)
        file.write(b"".join(lines))


def without_theirs(cache: Path, since: int, edits: list[Edit]) -> list[Edit]:
    """Drop the edits that editing tools have made from first to last."""
    with contextlib.suppress(OSError):
        if edits and os.stat(cache / _NAME).st_mtime_ns > since - 2 * 10**9:
            start, lines = b"%020d" % since, (cache / _NAME).read_bytes().splitlines()
            rows = [row for line in lines if line > start and len(row := line.split()) == 3]
            sides = {row[1] for row in rows}, {row[2] for row in rows}
            return [edit for edit in edits if not all(map(set.__contains__, sides, _key(edit)))]
    return edits
