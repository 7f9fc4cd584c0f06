"""Follows the files that editing tools have written, even if ignored or outside the project."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path

from lurus_server.changes.versions import (
    FOLDER,
    Findings,
    PathEdit,
    Version,
    as_listed,
    is_linked,
    read,
    same,
    status_of,
)
from lurus_server.core.fingerprints import MISSING, Stamp, digest, reliable, stamp


class WrittenFiles:
    """The last known version of each such file, and of the folders that were made for it."""

    def __init__(self, root: Path) -> None:
        self.known: dict[str, tuple[Stamp | None, Version | None]] = {}
        self.linked: dict[str, int] = {}  # the inodes of those that have other names
        self._root = root

    def add(self, path: Path, before: bytes | None, after: bytes | None) -> list[PathEdit]:
        """Return the edits of a write that is about to be made: new folders, and then the file."""
        if before is None:  # a move may be about to change the case of this very name
            name = os.path.join(as_listed(str(path.parent), self._root), path.name)
        else:
            name = as_listed(str(path), self._root)
        mode = status.st_mode if (status := status_of(name)) else 0
        if status and is_linked(status):
            self.linked[name] = status.st_ino
        old, new = (None if d is None else Version(digest(d), mode) for d in (before, after))
        missing = [folder for folder in Path(name).parents if not os.path.lexists(folder)]
        edits = [PathEdit(str(folder), None, FOLDER) for folder in reversed(missing)]
        edits.append(PathEdit(name, old, new))
        self.known |= {edit.path: (None, edit.after) for edit in edits}
        return edits

    def compare(self, paths: Iterable[str], contents: dict[str, bytes]) -> Findings:
        """Return how the paths differ from what is known, and add their new `contents`."""
        findings, now = Findings(), time.time_ns()
        for path in list(paths):
            known, before = self.known[path]
            try:
                status = status_of(path) if as_listed(path, self._root) == path else None
            except OSError:
                continue
            if status and known == stamp(status):
                continue
            if not status or self.linked.get(path) != status.st_ino:
                self.linked.pop(path, None)
            after, data = read(path, status) if status else (None, None)
            self.known[path] = (reliable(stamp(status), now) if status else None, after)
            if not same(before, after):
                findings.edits.append(PathEdit(path, before, after))
                findings.stamps[path] = stamp(status) if status else MISSING
                if after and data is not None:
                    contents[after.digest] = data
        return findings
