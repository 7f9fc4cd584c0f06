"""Writes edits as a journal holds them, reads them back, and adds them up for each file."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from lurus_protocol import codec
from lurus_server.changes.versions import Doubt, PathEdit, Version, is_file, same
from lurus_server.core.workspace import Workspace, within
from lurus_server.storage.journal import WORKTREE_SUFFIX

if TYPE_CHECKING:
    from collections.abc import Container, Iterable, Iterator

    from lurus_protocol.common import Certainty, SkippedFile
    from lurus_server.storage.records import StoredEdit

KILLED = "lurus was killed, so its last command was not recorded."
_DOUBTS: dict[Doubt, tuple[Certainty, str]] = {
    "job": ("unknown", "It changed while only a background job ran, so the change may be yours."),
    "unseen": ("unknown", "It was ignored until now, so what changed in it is not known."),
    "session": ("doubtful", "Another session was at work too, so the change may be that one's."),
    "saved": ("doubtful", "You saved it while a command ran, so the change is partly yours."),
    "origin": (
        "doubtful",
        "Its content came from a place that is not recorded, such as an ignored folder or a stash, "
        "so this may be the only copy.",
    ),
}


def to_record(edit: PathEdit, root: Path, linked: Container[str]) -> StoredEdit:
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
    if edit.doubt:
        record["doubt"] = edit.doubt
    if edit.by_command:
        record["byCommand"] = True
    if edit.head_stayed:
        record["headStayed"] = True
    if edit.by_check:
        record["byCheck"] = True
    return record


def from_record(record: StoredEdit, root: Path) -> PathEdit | None:
    """Return an edit as it concerns the project at `root`, or None if it is another project's."""
    path = os.fsdecode(bytes.fromhex(record.get("pathBytes", ""))) or record["path"]
    ours = codec.clean(str(root))
    project = record.get("project", ours)
    # A fork in another folder must not undo the work in the original. A fork's worktree began as a
    # copy of that work, so there the same edits apply.
    is_worktree = root.parent.parent.suffix == WORKTREE_SUFFIX
    if project != ours and os.path.isdir(project) and not is_worktree:
        return None
    if within(record["path"], project):  # which may have been moved since
        path = os.path.join(root, *path.split("/")[project.rstrip("/").count("/") + 1 :])
    digests = record["before"], record["after"]
    modes = record.get("modes", [0, 0])
    before, after = (Version(d, m) if d else None for d, m in zip(digests, modes, strict=True))
    doubt = "job" if record.get("unsure") else record.get("doubt")
    by_command, by_check = record.get("byCommand", False), record.get("byCheck", False)
    return PathEdit(os.path.normpath(path), before, after, doubt, by_command, by_check=by_check)


def is_of_file(record: StoredEdit) -> bool:
    sides = zip((record["before"], record["after"]), record.get("modes", [0, 0]), strict=True)
    return any(name and not stat.S_ISDIR(mode) for name, mode in sides)


def by_path(edits: Iterable[PathEdit]) -> dict[str, list[PathEdit]]:
    chains: dict[str, list[PathEdit]] = {}
    for edit in edits:
        chains.setdefault(edit.path, []).append(edit)
    return chains


def add_up(chain: Iterable[PathEdit]) -> list[PathEdit]:
    """Join one file's edits. More than one remains where somebody else changed it in between."""
    runs: list[list[PathEdit]] = []
    for edit in _with_lasting_doubts(chain):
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
        elif len(run) > 2 and run[-2].doubt:  # a doubt ends once what it concerns is taken back
            places = (n for n, each in enumerate(run) if same(each.before, edit.after))
            del run[next(places, len(run)) :]
    return list(map(_joined, runs))


def _with_lasting_doubts(chain: Iterable[PathEdit]) -> Iterator[PathEdit]:
    """Doubt each edit that brings a doubtful content back, as a rewind of a later prompt does."""
    doubts: dict[str | None, Doubt | None] = {}
    for edit in chain:
        before, after = edit.digests
        if is_file(edit.after) and before != after:
            doubts[after] = edit.doubt or doubts.get(after)
            edit = edit._replace(doubt=doubts[after])
        yield edit


def own_edits(chain: list[PathEdit]) -> list[PathEdit]:
    """Join one file's edits, without those that may be somebody else's."""
    edits = add_up(chain)
    if all(edit.is_the_prompts for edit in edits):
        return edits
    return add_up(edit for edit in chain if edit.is_the_prompts)


def _joined(run: list[PathEdit]) -> PathEdit:
    doubtful = [each for each in run if not each.is_the_prompts] or [e for e in run if e.doubt]
    return run[0]._replace(
        after=run[-1].after,
        doubt=doubtful[0].doubt if doubtful else None,
        by_command=any(each.by_command for each in run),
        by_check=all(each.by_check for each in run),
    )


def describe_doubt(path: str, edits: list[PathEdit]) -> SkippedFile | None:
    """Say why a file's joined edits may not be the prompt's to take back, if they may not."""
    if not edits or not (doubt := _joined(edits).doubt):
        return None
    certainty, reason = _DOUBTS[doubt]
    return {"path": path, "reason": reason, "certainty": certainty}


def sum_up(edits: Iterable[PathEdit], workspace: Workspace) -> tuple[list[str], list[SkippedFile]]:
    """Return the files that a prompt's edits changed, and the changes that are uncertain."""
    changed: list[str] = []
    uncertain: list[SkippedFile] = []
    for path, chain in by_path(edits).items():
        if not (joined := [edit for edit in add_up(chain) if edit.is_of_file]):
            continue
        name = workspace.display(Path(path))
        # What `verify` leaves in a worktree never reaches the user's files.
        is_private = workspace.is_private(path)
        if any(edit.is_of_file and not (is_private and edit.by_check) for edit in own_edits(chain)):
            changed.append(name)
        if doubt := describe_doubt(name, joined):
            uncertain.append(doubt)
    return changed, uncertain
