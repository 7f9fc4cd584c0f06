"""The title that a user gave a session.

It lies in a file beside the journal, since only the process that has a session open may append to
that, and since a listing reads no more than a journal's first lines.
"""

from __future__ import annotations

import os
from pathlib import Path

from lurus_protocol import codec
from lurus_server.core.files import storing, write_atomically

SUFFIX = ".title"
_VERSION = 1


def given_title(journal: Path | str) -> str | None:
    """Return the title from the session's last rename, if that can be read."""
    try:
        with open(os.fspath(journal).removesuffix(".jsonl") + SUFFIX, "rb", buffering=0) as file:
            return str(codec.loads(file.read())["text"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def give_title(journal: Path, text: str) -> None:
    path = journal.with_suffix(SUFFIX)
    with storing(path):
        write_atomically(path, codec.encode({"version": _VERSION, "text": text}))
        if not journal.exists():  # another process deleted the session meanwhile
            path.unlink(missing_ok=True)
