"""Takes a session back to before a prompt, and with it the files that the editing tools changed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import write_atomically
from lurus_server.core.workspace import real
from lurus_server.storage.journal import digest, read_records, without_rewound

if TYPE_CHECKING:
    from lurus_protocol.results import SkippedFile
    from lurus_server.session.session import Session
    from lurus_server.storage.records import EditRecord, Record


class _LeftAlone(Exception):
    pass


async def rewind_session(session: Session, number: int, files: bool) -> dict[str, Any]:
    records = without_rewound(await trio.to_thread.run_sync(read_records, session.journal.path))
    # Prompts that wait behind this request are in the journal too, but have no outcome yet.
    finished = {record["prompt"] for record in records if record["kind"] == "done"}
    texts = {record["prompt"]: record["text"] for record in records if record["kind"] == "prompt"}
    last = max(finished, default=0)
    if number not in texts or number > last:
        problem = f"The session has no finished prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    line = session.line()  # may fail, so before anything has changed
    rewind: Record = {"kind": "rewind", "first": number, "last": last}
    session.journal.append(rewind)
    session.history.load(without_rewound([*records, rewind]))
    if session.context_prompt and session.context_prompt >= number:
        session.context_prompt = None

    edits: dict[str, list[EditRecord]] = {}
    for record in records:
        if files and record["kind"] == "edit" and record["prompt"] >= number:
            edits.setdefault(record["path"], []).append(record)
    root = codec.clean(str(session.equipment.workspace.root))  # as a journal holds it
    restored: list[str] = []
    skipped: list[SkippedFile] = []
    for name, chain in edits.items():
        path = Path(name)
        shown = session.equipment.workspace.display(path)
        try:
            # A fork in a copy of the project must not undo the work in the original.
            if any(edit.get("project", root) != root for edit in chain):
                raise _LeftAlone("It was changed while the session worked in another project.")
            _restore(path, chain, session.journal.snapshots)
        except (_LeftAlone, OSError) as reason:
            skipped.append({"path": shown, "reason": str(reason)})
        else:
            session.equipment.shell.accept_change(path)
            restored.append(shown)
    size = line.context_size(session.history)
    return {"text": texts[number], "restored": restored, "skipped": skipped, **size}


def _restore(path: Path, edits: list[EditRecord], snapshots: Path) -> None:
    exists = os.path.lexists(path)
    if real(path) != path or (exists and not path.is_file()):
        raise _LeftAlone("It is no longer a plain file.")
    state = now = digest(path.read_bytes()) if exists else None
    if now == edits[0]["before"]:
        return
    for edit in reversed(edits):
        # An edit is recorded before it is made, so its `before` means that it never was.
        if state not in (edit["after"], edit["before"]):
            raise _LeftAlone("Something other than the editing tools has changed it since.")
        state = edit["before"]
    if state is None:
        path.unlink()
        return
    content = (snapshots / state).read_bytes()
    if digest(content) != state:  # as a power cut may leave it
        raise _LeftAlone("The copy of its earlier content is damaged.")
    write_atomically(path, content)
