"""Writes edits as a journal holds them, reads them back, and adds them up for each file."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.checkpoints.versions import Edit, Version, same
from lurus_server.core.workspace import within

if TYPE_CHECKING:
    from collections.abc import Container, Iterable
    from pathlib import Path

    from lurus_server.storage.records import StoredEdit


def stored(edit: Edit, root: Path, linked: Container[str], *, is_sure: bool = True) -> StoredEdit:
    before, after = edit.before, edit.after
    record: StoredEdit = {
        "path": codec.clean(edit.path),
        "before": before.digest if before else None,
        "after": after.digest if after else None,
        "modes": [before.mode if before else 0, after.mode if after else 0],
        "project": str(root),
    }
    if record["path"] != edit.path:
        record["pathBytes"] = os.fsencode(edit.path).hex()
    if edit.path in linked:
        record["linked"] = True
    if not is_sure:
        record["unsure"] = True
    return record


def loaded(record: StoredEdit, root: Path) -> Edit | None:
    """Return an edit as it concerns the project at `root`, or None if it is another project's."""
    path = os.fsdecode(bytes.fromhex(record.get("pathBytes", ""))) or record["path"]
    ours = codec.clean(str(root))
    project = record.get("project", ours)
    # A fork in a copy of the project must not undo the work in the original.
    if project != ours and os.path.isdir(project):
        return None
    if within(record["path"], project):  # which may have been moved since
        path = os.path.join(root, *path.split("/")[project.rstrip("/").count("/") + 1 :])
    digests = record["before"], record["after"]
    modes = record.get("modes", [0, 0])
    before, after = (Version(d, m) if d else None for d, m in zip(digests, modes, strict=True))
    return Edit(os.path.normpath(path), before, after)


def by_path(edits: Iterable[Edit]) -> dict[str, list[Edit]]:
    chains: dict[str, list[Edit]] = {}
    for edit in edits:
        chains.setdefault(edit.path, []).append(edit)
    return chains


def add_up(chain: Iterable[Edit]) -> list[Edit]:
    """Join one file's edits. More than one remains where somebody else changed it in between."""
    runs: list[list[Edit]] = []
    for edit in chain:
        run = runs[-1] if runs else []
        if run and not same(run[-1].after, edit.before):
            # The edits from there on were taken back by hand, or recorded but never made.
            places = (n for n, each in enumerate(run) if same(each.before, edit.before))
            if (place := next(places, None)) is None:
                run = []
            else:
                del run[place:]
                if not run:
                    runs.pop()
                    run = runs[-1] if runs and same(runs[-1][-1].after, edit.before) else []
        if not run:
            runs.append(run)
        run.append(edit)
        if same(run[0].before, edit.after):
            runs.pop()
    return [run[0]._replace(after=run[-1].after) for run in runs]
