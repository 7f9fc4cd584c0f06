"""Takes a session back to before a prompt, and with it the files that the editing tools changed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.core.files import write_atomically
from lurus_server.core.reporter import receipt
from lurus_server.core.workspace import real
from lurus_server.storage.journal import digest
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_protocol.requests import Rewind
    from lurus_protocol.results import Rewound, SkippedFile
    from lurus_server.session.session import Session
    from lurus_server.storage.records import EditRecord, Record

    _Edits = dict[str, list[EditRecord]]  # by path


class _LeftAlone(Exception):
    pass


async def rewind_session(session: Session, request: Rewind) -> Rewound:
    number, journal = request["promptNumber"], session.journal
    text, last, edits = await read_journal(journal.path, lambda reader: _since(number, reader))
    if text is None or number > last:
        problem = f"The session has no finished prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    context = session.context
    journal.append({"kind": "rewind", "first": number, "last": last})
    with trio.CancelScope(shield=True):  # the history must follow the journal
        await read_journal(journal.path, context.history.load)
        if (session.preface.sent_with or 0) >= number:
            session.preface.sent_with = None
        chosen = edits if request.get("files", True) else {}
        restored, skipped = await trio.to_thread.run_sync(_restore_all, session, chosen)
    return {
        **receipt(request),
        "request": "rewind",
        "text": text,
        "restored": restored,
        "skipped": skipped,
        **context.size(),
    }


def _since(number: int, records: Iterable[Record]) -> tuple[str | None, int, _Edits]:
    """Return a prompt's text, the last finished prompt's number, and the edits between them."""
    text, last = None, 0
    edits: _Edits = {}
    for record in records:
        if record["kind"] == "prompt" and record["prompt"] == number:
            text = record["text"]
        elif record["kind"] == "done":  # prompts that wait behind this request have none yet
            last = max(last, record["prompt"])
        elif record["kind"] == "edit" and record["prompt"] >= number:
            edits.setdefault(record["path"], []).append(record)
    return text, last, edits


def _restore_all(session: Session, edits: _Edits) -> tuple[list[str], list[SkippedFile]]:
    root = codec.clean(str(session.context.workspace.root))  # as a journal holds it
    restored: list[str] = []
    skipped: list[SkippedFile] = []
    for name, chain in edits.items():
        path = Path(name)
        shown = session.context.workspace.display(path)
        try:
            # A fork in a copy of the project must not undo the work in the original.
            if any(edit.get("project", root) != root for edit in chain):
                raise _LeftAlone("It was changed while the session worked in another project.")
            _restore(path, chain, session.journal.snapshots)
        except (_LeftAlone, OSError) as reason:
            skipped.append({"path": shown, "reason": str(reason)})
        else:
            session.context.shell.accept_change(path)
            restored.append(shown)
    return restored, skipped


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
