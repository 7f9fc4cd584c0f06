"""Takes a session and its files back to before a prompt, or undoes a rewind or an apply."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.changes.edits import add_up, describe_doubt
from lurus_server.changes.recorded import Changes, chains_of
from lurus_server.changes.restore import find_obstacles, locked, restore_undoably
from lurus_server.changes.versions import (
    FOLDER,
    NO_COPY,
    Copies,
    PathEdit,
    Version,
    is_file,
    read_listed,
    same,
)
from lurus_server.core.files import storing
from lurus_server.environment.own_writes import accept_change
from lurus_server.git.listing import head
from lurus_server.session.session import Session
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_protocol.common import SkippedFile
    from lurus_protocol.requests import Rewind, Rewound, UndoEntry
    from lurus_server.storage.records import RewindRecord, StoredEdit, UndoRecord

_CHANGED = "Something else has changed it since. Forcing overwrites that."


class Plan(NamedTuple):
    """The edits that take others back, and the files that are left as they are."""

    edits: list[PathEdit]
    skipped: list[SkippedFile]
    by_commands: set[str]


async def rewind_session(session: Session, request: Rewind) -> Rewound:
    """Change the files and the journal in one step, and then have the history follow."""
    environment, journal = session.environment, session.journal
    workspace, is_dry = environment.workspace, request.get("dryRun", False)
    number = request.get("promptNumber", 0)
    if bool(number) == request.get("undo", False) or (number and "undoNumber" in request):
        raise LurusError("invalid_request", "Give either `promptNumber` or `undo`.")
    changes = await read_journal(journal.path, lambda reader: Changes(reader, number or 1))
    undone = None if number else changes.undo.choose(request.get("undoNumber"))
    record, past = _prepare_undo(changes, undone) if undone else _prepare_rewind(changes, number)
    root = _root_of(record, session)
    with_files = request.get("files", True)

    def change_files(log: Path) -> Plan:
        plan = plan_taking_back(past, root, changes.copies, request.get("force", False))
        if undone and plan.skipped:
            record["hasRest"] = True
        if not is_dry:
            # A name that was linked to another file meanwhile must not overwrite that one.
            replaced = [each for each in past if not each.get("linked")]
            linked = {edit.path for edit in plan.edits} - chains_of(replaced, root)[0].keys()
            content, scratch = changes.copies.get, environment.checkpoints.scratch
            restore_undoably(plan.edits, content, log, linked, journal, record, root, scratch)
        return plan

    plan = Plan([], [], set())
    if past and with_files:
        async with locked(root, environment.checkpoints.scratch) as log:
            with storing(root):
                plan = await trio.to_thread.run_sync(change_files, log)
    elif not is_dry:
        if undone and past:
            record["hasRest"] = True
        journal.append(record)
    files = {workspace.display(Path(edit.path)): edit for edit in plan.edits if edit.is_of_file}
    if not is_dry:
        with trio.CancelScope(shield=True):  # the history must follow the journal
            await read_journal(journal.path, session.recorder.history.load)
        environment.jobs.note_lost_history()
        if number and (session.preface.sent_with or 0) >= number:
            session.preface.sent_with = None
        for edit in files.values():
            accept_change(Path(edit.path))
    skipped = changes.gaps if number and with_files else []
    skipped += [each | {"path": workspace.display(Path(each["path"]))} for each in plan.skipped]
    rewound: Rewound = {
        "text": (changes.text or "") if number else "",
        "restored": list(files),
        "deleted": [name for name, edit in files.items() if not is_file(edit.after)],
        "byCommands": [name for name, edit in files.items() if edit.path in plan.by_commands],
        "undoNumber": len(changes.undo.records) + 1,
        "skipped": skipped,
        "ignoredPaths": sorted(changes.ignored) if number and with_files else [],
        "headMoved": bool(number and changes.heads and changes.heads[0] != head(workspace.root)),
        **session.new_context(environment.reporter).size(),  # type: ignore[typeddict-item]
    }
    if undone:
        rewound["undone"] = undone
    return rewound


def _root_of(record: RewindRecord | UndoRecord, session: Session) -> Path:
    """Return the folder whose files a record concerns. That of an apply is the user's checkout."""
    if record["kind"] != "undo" or "checkout" not in record:
        return session.environment.workspace.root
    project = session.environment.config.project.root  # a journal spells only UTF-8 exactly
    return project if record["checkout"] == codec.clean(str(project)) else Path(record["checkout"])


def _prepare_rewind(changes: Changes, number: int) -> tuple[RewindRecord, list[StoredEdit]]:
    """Return the record of a rewind, and the edits that it takes back."""
    hiding = [each for each in changes.undo.hiding if each["first"] <= number <= each["last"]]
    is_gone = any(each["first"] != number for each in hiding)  # the same rewind may be repeated
    if changes.text is None or number > changes.last or is_gone:
        problem = f"The session has no finished prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    return {"kind": "rewind", "first": number, "last": changes.last, "edits": []}, changes.edits


def _prepare_undo(
    changes: Changes, entry: UndoEntry
) -> tuple[RewindRecord | UndoRecord, list[StoredEdit]]:
    """Return the record of an undo, and the edits that it takes back."""
    undone = changes.undo.records[entry["undoNumber"] - 1]
    if entry["withConversation"] and undone["kind"] == "rewind":
        return undone | {"undo": True, "edits": []}, undone["edits"]
    record: UndoRecord = {"kind": "undo", "of": entry["undoNumber"], "edits": []}
    if undone["kind"] != "rewind" and "checkout" in undone:
        record["checkout"] = undone["checkout"]
    return record, undone["edits"]


def plan_taking_back(past: list[StoredEdit], root: Path, copies: Copies, force: bool) -> Plan:
    chains, elsewhere = chains_of(past, root)
    edits, skipped, by_commands = [], elsewhere, set()
    for path, chain in chains.items():
        now, data = read_listed(path, root)
        # Taking the present as one more edit drops those that were never made, or taken back.
        ours = add_up([*chain, PathEdit(path, now, now)])
        if not ours or same(now, wanted := ours[0].before):
            continue
        objection = describe_doubt(path, ours)
        if not objection and not (len(ours) == 1 and same(now, ours[0].after)):
            objection = {"path": path, "reason": _CHANGED}
        if objection and not force:
            if any(map(is_file, (now, wanted, ours[0].after))):
                skipped.append(objection)
        elif not _can_replace(now, data, wanted, copies):
            skipped.append({"path": path, "reason": NO_COPY})
        else:
            edits.append(PathEdit(path, now, wanted))
            if any(edit.by_command for edit in ours):
                by_commands.add(path)
    blocked: dict[str, str] = {}
    while True:  # each file that stays may be in the way of others
        rest = [edit for edit in edits if edit.path not in blocked]
        found = find_obstacles(rest, root)
        found = found or _find_last_copies(chains, blocked if force else chains, rest, root)
        if not found:
            break
        blocked |= found
    # A folder that we made and that holds other files now stays without a word.
    skipped += [
        {"path": edit.path, "reason": blocked[edit.path]}
        for edit in edits
        if edit.path in blocked and (edit.after or edit.is_of_file)
    ]
    return Plan(rest, skipped, by_commands)


def _find_last_copies(
    chains: dict[str, list[PathEdit]], sources: Iterable[str], edits: list[PathEdit], root: Path
) -> dict[str, str]:
    """Return the files to which a prompt moved a content that none of the `edits` would put back.

    Such a content is not surely the prompt's work, and the file among `sources` that it came from
    is skipped, or never held it for certain.
    """
    stranded: dict[str | None, str] = {}  # the source of each such content
    for path in sources:
        moved = [edit.digests[1] for edit in chains[path] if edit.doubt]
        moved += [edit.digests[0] for edit in add_up(chains[path])]
        stranded |= dict.fromkeys(moved, path)
    for content in (None, FOLDER.digest, *(edit.digests[1] for edit in edits)):
        stranded.pop(content, None)
    found, changing = {}, {edit.path for edit in edits}
    for path in changing:
        for content in (edit.digests[1] for edit in chains[path]):
            if (source := stranded.get(content, path)) == path:
                continue
            now = None if source in changing else read_listed(source, root)[0]
            if not now or now.digest != content:
                name = source.removeprefix(f"{root}/")
                found[path] = f"Its content came from {name}, and would not come back there."
    return found


def _can_replace(
    now: Version | None, data: bytes | None, wanted: Version | None, copies: Copies
) -> bool:
    """Tell whether both contents are at hand: the wanted one, and the present one for an undo."""
    if is_file(now) and data is None:
        return False
    return not (wanted and is_file(wanted)) or copies.get(wanted) is not None
