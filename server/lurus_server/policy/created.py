"""What the agent made in this session, and may therefore use like any file of the project."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Collection, Iterator

from lurus_server.core.fingerprints import MISSING, Stamp, reliable, stamp_at
from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import Workspace, within
from lurus_server.storage.journal import Journal


class CreatedFiles:
    """New entries of the shared temporary folder, and new files with a secret's name."""

    def __init__(self, workspace: Workspace, journal: Journal | None = None) -> None:
        """Take up those that the journal names, unless something else has taken their place."""
        self._workspace, self._journal = workspace, journal
        self._entries: set[str] = set()  # directly in `_scratch`
        self._files: dict[str, tuple[int, ...] | None] = {}
        self._listing: tuple[Stamp | None, set[str]] = (None, set())
        # A file is stored with its whole stamp, and an entry only with its inode.
        for path, stamp in journal.facts.created.items() if journal else ():
            if len(stamp) > 1:
                self._files[path] = tuple(stamp)
            elif (now := _stamp(path)) and [now[0]] == stamp and _is_ours(path):
                self._entries.add(path)

    @functools.cached_property
    def _scratch(self) -> str | None:
        return str(shared) if (shared := self._workspace.shared_temp()) else None

    def has_entry(self, path: str) -> bool:
        return self._entry(path) in self._entries

    def has_file(self, path: str) -> bool:
        """Return whether the agent made a file, and nobody has put a real key into it since."""
        return path in self._files and self._files[path] == _stamp(path)

    @contextlib.contextmanager
    def during_call(self, named: Collection[str], *, runs_programs: bool) -> Iterator[None]:
        """Note what a call makes. `named` are the paths that it may create."""
        secret = [path for path in named if is_secret_name(os.path.basename(path))]
        files = [path for path in secret if not os.path.lexists(path) or self.has_file(path)]
        entries = filter(None, map(self._entry, named))
        new = {entry for entry in entries if not os.path.lexists(entry)}
        self._entries |= new
        before = self._names() if runs_programs else None
        try:
            yield
        finally:
            stamps = {path: stamp for path in files if (stamp := _stamp(path))}
            self._files |= stamps
            if before is not None and (after := self._names()) is not before:
                # Other sessions keep their own folders there.
                names = [name for name in after - before if not name.startswith("lurus-")]
                new.update(filter(_is_ours, (f"{self._scratch}/{name}" for name in names)))
                self._entries |= new
            stamps |= {entry: stamp[:1] for entry in new if (stamp := _stamp(entry))}
            # JSON cannot hold a name that is not UTF-8.
            kept = {path: list(each) for path, each in stamps.items() if path.isprintable()}
            if kept and self._journal:
                self._journal.append({"kind": "made", "paths": kept})

    def _entry(self, path: str) -> str | None:
        if not self._scratch or path == self._scratch or not within(path, self._scratch):
            return None
        return f"{self._scratch}/{path[len(self._scratch) + 1 :].partition('/')[0]}"

    def _names(self) -> set[str]:
        if self._scratch and (stamp := stamp_at(self._scratch)) != self._listing[0]:
            with contextlib.suppress(OSError):
                self._listing = reliable(stamp), set(os.listdir(self._scratch))
        return self._listing[1]


def _stamp(path: str) -> tuple[int, ...] | None:
    stamp = stamp_at(path, follow_symlinks=False)
    return None if stamp == MISSING else stamp


def _is_ours(path: str) -> bool:
    try:
        return os.lstat(path).st_uid == os.geteuid()
    except OSError:
        return False
