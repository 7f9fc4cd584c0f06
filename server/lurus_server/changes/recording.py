"""Writes one prompt's edits into the journal, with their contents, and sums them up."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.display import first_names
from lurus_protocol.errors import LurusError
from lurus_server.changes.edits import sum_up, to_record
from lurus_server.changes.versions import LARGE_FILE_BYTES, Copies, PathEdit, is_file, same
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace
from lurus_server.git.listing import head
from lurus_server.storage.journal import Journal

if TYPE_CHECKING:
    from lurus_protocol.common import Certainty, SkippedFile
    from lurus_server.storage.records import CheckpointRecord, Record

_MAX_LEFT_OUT = 100


class PromptChanges:
    """What one prompt has changed so far."""

    def __init__(
        self,
        number: int,
        journal: Journal,
        copies: Copies,
        workspace: Workspace,
        reporter: Reporter,
    ) -> None:
        self._number, self._journal, self._copies = number, journal, copies
        self._workspace, self._reporter = workspace, reporter
        self._edits: list[PathEdit] = []
        self._latest: dict[str, PathEdit] = {}  # by path
        self._uses = Counter[str | None]()  # how many edits need each content that we have met
        self._large: set[str] = set()  # those that this prompt was the first to copy
        self._gaps: list[SkippedFile] = []
        self._left_out: set[str] = set()
        self._marked: set[bool] = set()

    def add(
        self, edits: list[PathEdit], content: Callable[[str], bytes | None], linked: Container[str]
    ) -> None:
        """Record edits. `content` finds a content by its digest. Call this in a thread."""
        # What the prompt itself took away, as into a stash, is not from elsewhere when it is back.
        edits = [
            edit._replace(doubt=None)
            if edit.doubt == "origin" and edit.digests[1] in self._uses
            else edit
            for edit in edits
        ]
        lacking = [self._name(edit.path) for edit in edits if not self._keep(edit, content)]
        root = self._workspace.root
        records: list[Record] = [
            {"kind": "edit", "prompt": self._number, **to_record(edit, root, linked)}
            for edit in edits
        ]
        self._edits += edits
        self._journal.append(*records)
        self._drop_passing_contents(edits)
        if lacking:
            problem = f"No copy is kept, so `diff` and `rewind` will skip: {first_names(lacking)}"
            trio.from_thread.run_sync(self._reporter.notice, "checkpoint", problem)

    def mark(self, *, commands: bool) -> None:
        """Record where HEAD stands, as the prompt begins to edit or to run commands."""
        if commands not in self._marked:
            self._marked.add(commands)
            self._journal.append(self._checkpoint(commands))

    def add_left_out(self, paths: list[str]) -> None:
        names = dict.fromkeys(path.removeprefix(f"{self._workspace.root}/") for path in paths)
        new = [name for name in names if name not in self._left_out]
        if new := new[: _MAX_LEFT_OUT - len(self._left_out)]:
            self._left_out.update(new)
            self._journal.append(self._checkpoint() | {"ignored": new})

    def add_gap(self, path: Path | str, problem: str) -> None:
        """Record and announce a change that cannot be shown or taken back."""
        name = str(path).removeprefix(f"{self._workspace.root}/")
        record = self._checkpoint()
        record["problem"] = problem
        record["path"] = "." if path == self._workspace.root else name
        self._gaps.append({"path": record["path"], "reason": problem, "certainty": "unknown"})
        self._tell_of_doubt(problem, "unknown")
        with contextlib.suppress(LurusError):  # the notice and `done` still tell of it
            self._journal.append(record)

    def conclude(self) -> tuple[list[str], list[SkippedFile]]:
        """Return the files that the prompt changed, and the changes that are uncertain."""
        changed, uncertain = sum_up(self._edits, self._workspace)
        for reason, certainty in {each["reason"]: each["certainty"] for each in uncertain}.items():
            names = [each["path"] for each in uncertain if each["reason"] == reason]
            self._tell_of_doubt(f"{first_names(names)}: {reason}", certainty)
        return changed, [*self._gaps, *uncertain]

    def _tell_of_doubt(self, message: str, certainty: Certainty) -> None:
        self._reporter.system("notice", code="checkpoint", message=message, certainty=certainty)

    def _keep(self, edit: PathEdit, content: Callable[[str], bytes | None]) -> bool:
        """Copy an edit's contents into the session's folder, and return whether all are there."""
        is_whole = True
        for version in filter(None, (edit.before, edit.after)):
            if is_file(version) and not (self._copies.folder / version.digest).exists():
                data = content(version.digest)
                if data is None or not self._copies.put(version.digest, data):
                    is_whole = False
                elif len(data) >= LARGE_FILE_BYTES:
                    self._large.add(version.digest)
        return is_whole

    def _drop_passing_contents(self, edits: list[PathEdit]) -> None:
        """Delete each large content that a file held only between two edits of this prompt."""
        passed = set()
        for edit in edits:
            self._uses.update(edit.digests)
            last, self._latest[edit.path] = self._latest.get(edit.path), edit
            if last and same(last.after, edit.before) and last.doubt == edit.doubt:
                self._uses[edit.digests[0]] -= 2
                passed.add(edit.digests[0])
        for name in self._large.intersection(passed):
            if not self._uses[name]:
                self._copies.remove(name)

    def _checkpoint(self, commands: bool = True) -> CheckpointRecord:
        return {
            "kind": "checkpoint",
            "prompt": self._number,
            "head": head(self._workspace.root),
            "commands": commands,
            "problem": "",
        }

    def _name(self, path: str) -> str:
        return self._workspace.display(Path(path))
