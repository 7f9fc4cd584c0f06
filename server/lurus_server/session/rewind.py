"""Takes a session and its files back to before a prompt, or undoes that."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints.edits import add_up, stored
from lurus_server.checkpoints.listing import head
from lurus_server.checkpoints.restore import locked, obstacles, restore
from lurus_server.checkpoints.versions import NO_COPY, UNSURE, Edit, flush, is_file, look, same
from lurus_server.core.files import storing
from lurus_server.core.reporter import receipt
from lurus_server.session.changes import Changes, chains_of, unsure_paths
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from lurus_protocol.requests import Rewind
    from lurus_protocol.results import Rewound, SkippedFile
    from lurus_server.checkpoints.versions import Copies
    from lurus_server.session.session import Session
    from lurus_server.storage.records import RewindRecord, StoredEdit

_CHANGED = "Something else has changed it since. Forcing the rewind overwrites that."
_UNSURE = f"{UNSURE} Forcing the rewind takes it back."


async def rewind_session(session: Session, request: Rewind) -> Rewound:
    context, journal = session.context, session.journal
    workspace, is_dry = context.workspace, request.get("dryRun", False)
    if ("promptNumber" in request) == request.get("undo", False):
        raise LurusError("invalid_request", "Give either `promptNumber` or `undo`.")
    number = request.get("promptNumber", 0)
    changes = await read_journal(journal.path, lambda reader: Changes(reader, number or 1))
    record, past = _rewinding(changes, number) if number else _undoing(changes)
    with_files = request.get("files", True)

    def change_files(log: Path) -> tuple[list[Edit], dict[str, str]]:
        edits, skipped = _plan(past, workspace.root, changes.copies, request.get("force", False))
        if not is_dry:
            _keep_present(edits, changes.copies)
            journal.flush()
            # A name that was linked to another file meanwhile must not overwrite that one.
            replaced = [each for each in past if not each.get("linked")]
            linked = {edit.path for edit in edits} - chains_of(replaced, workspace.root)[0].keys()
            record["edits"] = [stored(edit, workspace.root, linked) for edit in edits]
            restore(edits, changes.copies.get, log, linked, (journal, record))
        return edits, skipped

    edits: list[Edit] = []
    left: dict[str, str] = {}
    if past and with_files:
        async with locked(workspace.root, context.checkpoints.scratch) as log:
            with storing(workspace.root):
                edits, left = await trio.to_thread.run_sync(change_files, log)
    elif not is_dry:
        journal.append(record)
    restored = [Path(edit.path) for edit in edits if is_file(edit.before) or is_file(edit.after)]
    if not is_dry:
        with trio.CancelScope(shield=True):  # the history must follow the journal
            await read_journal(journal.path, context.history.load)
        if number and (session.preface.sent_with or 0) >= number:
            session.preface.sent_with = None
        for path in restored:
            context.shell.accept_change(path)
    skipped: list[SkippedFile] = changes.unknown() if number and with_files else []
    skipped += [{"path": workspace.display(Path(p)), "reason": why} for p, why in left.items()]
    return {
        **receipt(request),
        "request": "rewind",
        "text": (changes.text or "") if number else "",
        "restored": [workspace.display(path) for path in restored],
        "skipped": skipped,
        "ignoredPaths": sorted(changes.ignored) if number and with_files else [],
        "headMoved": bool(number and changes.heads and changes.heads[0] != head(workspace.root)),
        **context.size(),
    }


def _rewinding(changes: Changes, number: int) -> tuple[RewindRecord, list[StoredEdit]]:
    """Return the record of a rewind, and the edits that it takes back."""
    hiding = [each for each in changes.rewinds if each["first"] <= number <= each["last"]]
    is_gone = any(each["first"] != number for each in hiding)  # the same rewind may be repeated
    if changes.text is None or number > changes.last or is_gone:
        problem = f"The session has no finished prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    return {"kind": "rewind", "first": number, "last": changes.last, "edits": []}, changes.edits


def _undoing(changes: Changes) -> tuple[RewindRecord, list[StoredEdit]]:
    if not changes.undoable or "edits" not in (last := changes.undoable[-1]):
        problem = "There is no rewind to undo. One can be undone until the conversation goes on."
        raise LurusError("not_found", problem)
    return last | {"undo": True, "edits": []}, last["edits"]


def _plan(
    past: list[StoredEdit], root: Path, copies: Copies, force: bool
) -> tuple[list[Edit], dict[str, str]]:
    """Return the edits that take `past` back, and why some files are left as they are."""
    chains, skipped = chains_of(past, root)
    edits, unsure = [], unsure_paths(past, root)
    for path, chain in chains.items():
        now, data = look(path)
        # Taking the present as one more edit drops those that were never made, or taken back.
        ours = add_up([*chain, Edit(path, now, now)])
        if not ours or same(now, wanted := ours[0].before):
            continue
        if not force and (path in unsure or len(ours) > 1 or not same(now, ours[0].after)):
            if any(map(is_file, (now, wanted, ours[0].after))):
                skipped[path] = _UNSURE if path in unsure else _CHANGED
        elif (wanted and is_file(wanted) and copies.get(wanted) is None) or (
            is_file(now) and data is None
        ):
            skipped[path] = NO_COPY
        else:
            edits.append(Edit(path, now, wanted))
    blocked = obstacles(edits)
    # A folder that we made and that holds other files now stays without a word.
    skipped |= {e.path: blocked[e.path] for e in edits if e.path in blocked and is_file(e.after)}
    return [edit for edit in edits if edit.path not in blocked], skipped


def _keep_present(edits: list[Edit], copies: Copies) -> None:
    """Put what is about to be replaced on the disk itself, so that the rewind can be undone."""
    present = [edit.before for edit in edits if edit.before and is_file(edit.before)]
    for edit in edits:
        if (data := look(edit.path)[1]) is not None:
            copies.put(data, always=True)
    flush([*(copies.folder / version.digest for version in present), copies.folder])
