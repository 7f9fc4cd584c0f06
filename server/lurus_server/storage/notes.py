"""What a session must keep, but its journal must not show.

Hooks read a journal, and users export it. So a note's content lies in the session's private folder,
beside the copies of its files, and the journal holds only the digest that names it.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from lurus_protocol import codec
from lurus_server.core.files import make_private_folder, storing, write_atomically
from lurus_server.core.fingerprints import digest
from lurus_server.storage.journal import Journal

if TYPE_CHECKING:
    from lurus_server.storage.records import NoteTopic


def read_note(journal: Journal, topic: NoteTopic) -> Any:
    """Return the latest value, or None if there is none or its file is lost or damaged."""
    if not (name := journal.facts.notes.get(topic)):
        return None
    try:
        data = (journal.snapshots / name).read_bytes()
    except OSError:
        return None
    return codec.loads(data)["value"] if digest(data) == name else None


def write_note(journal: Journal, topic: NoteTopic, value: object) -> None:
    """Replace the value, unless it is the same."""
    if codec.dumps(value) == codec.dumps(read_note(journal, topic)):
        return
    # Without the salt, the digest would let anyone test guesses at a short password.
    data = codec.dumps({"salt": os.urandom(16).hex(), "value": value})
    with storing(journal.snapshots):
        make_private_folder(journal.snapshots)
        write_atomically(journal.snapshots / digest(data), data)
    journal.append({"kind": "note", "topic": topic, "digest": digest(data)})
