"""Files with a secret's name that a project has checked in for its tests."""

from __future__ import annotations

import os
import re
from pathlib import Path

_MARKS = frozenset({"test", "tests", "testing", "testdata", "fixtures", "ci", "e2e", "development"})


def is_tracked_fixture(root: str, path: str) -> bool:
    """Tells whether `path` is named as test data, like `.env.test`, and git tracks it.

    Being tracked is not enough: a real `.env` gets committed by mistake.
    """
    name = path.removeprefix(f"{root}/")
    words = re.split(r"[/._-]", name.lower())
    if name == path or _MARKS.isdisjoint(words) or "local" in words:
        return False
    folder = Path(root, ".git")
    try:
        if folder.is_file():
            folder = Path(root, os.fsdecode(folder.read_bytes()).removeprefix("gitdir:").strip())
        index = (folder / "index").read_bytes() if (folder / "index").is_file() else b""
    except (OSError, ValueError):
        return False
    # The policy runs no program. In index versions 2 and 3, an entry's path follows its length.
    spelt = os.fsencode(name)
    return len(spelt).to_bytes(2) + spelt + b"\0" in index
