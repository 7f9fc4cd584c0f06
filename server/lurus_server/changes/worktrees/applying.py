"""Says what a worktree's session has changed, and merges what is missing into the checkout."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import AsyncIterator, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol import codec
from lurus_protocol.display import first_names
from lurus_protocol.errors import LurusError
from lurus_server.changes.edits import from_record
from lurus_server.changes.patches import conflict, plan_edits, write_edits
from lurus_server.changes.recorded import Changes, file_texts, read_changes
from lurus_server.changes.restore import locked
from lurus_server.changes.versions import NO_COPY, Version, is_file, read_listed
from lurus_server.changes.worktrees.worktree import LastTree, Worktree
from lurus_server.git import history
from lurus_server.git.blobs import blob_name
from lurus_server.git.trees import Entries, Entry
from lurus_server.storage.leftovers import held_folder

if TYPE_CHECKING:
    from lurus_protocol.requests import Applied, ChangedFile, FileTexts
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import ApplyRecord, RestoreRecord

_MAX_NAMED = 10


@contextlib.asynccontextmanager
async def read_work(worktree: Worktree, journal: Path) -> AsyncIterator[Work]:
    """Record a worktree's last tree, and hold the worktree for the block."""
    async with worktree.held():
        changes = await read_changes(journal, None)
        last = await worktree.last_tree(_written(changes), changes)
        yield Work(worktree, changes, last)


def _written(changes: Changes) -> Iterator[str]:
    """Yield the files that editing tools made, which count even if git ignores them."""
    for record in changes.edits:
        if record["before"] is None and not record.get("byCommand"):
            root = Path(record.get("project", "/"))
            if (edit := from_record(record, root)) and edit.path.startswith(f"{root}/"):
                yield edit.path.removeprefix(f"{root}/")


class Work:
    """What a session has done in its worktree, up to now."""

    def __init__(self, worktree: Worktree, changes: Changes, last: LastTree) -> None:
        self.worktree, self.changes, self.last = worktree, changes, last
        self._repository, self._first = worktree.repository, worktree.start.tree

    async def files(self) -> list[ChangedFile]:
        old, new = await self._repository.compare(self._first, self.last.tree)
        return [
            {"path": n, "change": "deleted" if not new[n] else "modified" if old[n] else "added"}
            for n in old
        ]

    async def write_patch(self, path: Path) -> None:
        await self._repository.write_patch(self._first, self.last.tree, path)

    async def describe_unapplied(self) -> str:
        """Say what would be lost with the worktree, or return "" if nothing would."""
        worktree = self.worktree
        wanted = (await self._missing())[1]
        names = await trio.to_thread.run_sync(self._not_in_checkout, wanted)
        names += [each["path"] for each in self.last.skipped]
        if names:
            return f"changes that were never applied ({first_names(names)})"
        if await history.has_work_elsewhere(
            worktree.start.position, worktree.root, worktree.scratch
        ):
            return "a stash or a branch with commits that were never applied"
        return ""

    def _not_in_checkout(self, wanted: Entries) -> list[str]:
        """Leave out what has come home by another way, such as `git apply`. This blocks."""
        checkout, names = self.worktree.checkout, []
        for name, entry in wanted.items():
            version, data = read_listed(f"{checkout}/{name}", checkout)
            if _entry(version, data, self._first) != entry or (is_file(version) and data is None):
                names.append(name)
        return names

    async def apply(self, journal: Journal) -> Applied:
        """Merge all that the checkout still lacks, or raise and change nothing."""
        checkout, scratch = self.worktree.checkout, self.worktree.scratch
        if skipped := self.last.skipped:
            causes = " ".join(f"{each['path']}: {each['reason']}" for each in skipped[:_MAX_NAMED])
            raise conflict(causes)
        applied: Applied = {
            "checkout": str(checkout),
            "files": [],
            "deleted": [],
            "keptPaths": self.last.kept,
            "otherRefs": self.last.other_refs,
            "undoNumber": None,
        }
        bases, wanted = await self._missing()
        if not wanted:
            return applied
        record: ApplyRecord = {
            "kind": "apply",
            "checkout": str(checkout),
            "edits": [],
            "tree": self.last.tree,
        }
        async with locked(checkout, scratch) as log:
            with held_folder(scratch) as temp:
                found = await self._merge(bases, wanted, temp)
                edits = await trio.to_thread.run_sync(plan_edits, checkout, found, temp / "merged")
                await trio.to_thread.run_sync(
                    write_edits, checkout, edits, temp / "merged", log, scratch, (journal, record)
                )
        files = {name: edit for name, edit in sorted(edits.items()) if edit.is_of_file}
        applied["files"] = list(files)
        applied["deleted"] = [name for name, edit in files.items() if not is_file(edit.after)]
        applied["undoNumber"] = len(self.changes.undo.records) + 1 if files else None
        return applied

    async def _missing(self) -> tuple[Entries, Entries]:
        """Return the base and the last version of each path whose change is not applied."""
        first, last = await self._repository.compare(self._first, self.last.tree)
        applied: Entries = {}
        moves: list[dict[str, tuple[Entry | None, Entry | None]]] = []  # of bases, by each record
        records = self.changes.undo.records
        for record in records:
            move = {}
            if record["kind"] == "apply" and "tree" in record:
                old, new = await self._repository.compare(self._first, record["tree"])
                first |= old
                move = {n: (applied.get(n, e), new.get(n, e)) for n, e in first.items()}
            elif record["kind"] == "undo":
                undone = record["of"] - 1
                left = _paths(records[undone]) - _paths(record) if record.get("hasRest") else ()
                move = {
                    name: (after, before)
                    for name, (before, after) in moves[undone].items()
                    if codec.clean(f"{self.worktree.checkout}/{name}") not in left
                }
            moves.append({name: pair for name, pair in move.items() if pair[0] != pair[1]})
            applied.update((name, after) for name, (_, after) in moves[-1].items())
        bases, wanted = first | applied, first | last
        names = [name for name in sorted(first) if bases[name] != wanted[name]]
        return {name: bases[name] for name in names}, {name: wanted[name] for name in names}

    async def _merge(
        self, bases: Entries, wanted: Entries, temp: Path
    ) -> dict[str, Version | None]:
        """Put the new files into `temp / "merged"`, and return what they replace."""
        found: dict[str, Version | None] = {}
        users: Entries = {}

        def read() -> None:
            for name in wanted:
                path = f"{self.worktree.checkout}/{name}"
                found[name], data = read_listed(path, self.worktree.checkout)
                users[name] = _entry(found[name], data, self._first)
                if is_file(found[name]) and data is None:
                    raise conflict(f"{name}: {NO_COPY}")

        await trio.to_thread.run_sync(read)
        needed = {name: entry for name, entry in wanted.items() if users[name] != entry}
        changed = {name: bases[name] for name in needed if users[name] != bases[name]}
        await self._repository.extract(needed, temp / "merged")
        await self._repository.extract(changed, temp / "base")
        conflicts = [
            name
            for name in changed
            if not await self._merge_file(name, bases[name], users[name], wanted[name], temp)
        ]
        if conflicts:
            remedy = "Make the two sides agree, here or in the worktree, and apply again."
            raise conflict(f"It conflicts in {first_names(conflicts)}. {remedy}")
        return {name: found[name] for name in needed}

    async def _merge_file(
        self, name: str, base: Entry | None, user: Entry | None, wanted: Entry | None, temp: Path
    ) -> bool:
        """Merge a file that both sides have changed. Return False on a conflict."""
        if not (base and user and wanted):
            return False
        if not all(stat.S_ISREG(each.mode) for each in (base, user, wanted)):
            return False
        merged, users = temp / "merged" / name, temp / "user"
        if user.blob not in (base.blob, wanted.blob):
            path = f"{self.worktree.checkout}/{name}"
            data = (await trio.to_thread.run_sync(read_listed, path, self.worktree.checkout))[1]
            users.write_bytes(data or b"")
            if wanted.blob == base.blob:
                users.replace(merged)
            elif not await self._repository.merge_file(merged, temp / "base" / name, users):
                return False
        os.chmod(merged, stat.S_IMODE(user.mode if wanted.mode == base.mode else wanted.mode))
        return True


class TreeChange(NamedTuple):
    """One file that differs between a worktree's first tree and a later one."""

    worktree: Worktree
    name: str
    before: Entry | None
    after: Entry | None

    @classmethod
    async def find(cls, worktree: Worktree, tree: str, path: str) -> TreeChange | None:
        name = os.path.relpath(worktree.root / path, worktree.root)
        old, new = await worktree.repository.compare(worktree.start.tree, tree)
        return cls(worktree, name, old[name], new[name]) if name in old else None

    async def is_current(self) -> bool:
        """Tell whether the worktree has the file as the later tree does."""
        root = self.worktree.root
        version, data = await trio.to_thread.run_sync(read_listed, f"{root}/{self.name}", root)
        if self.worktree.is_packed or (is_file(version) and data is None):
            return False
        return _entry(version, data, self.worktree.start.tree) == self.after

    async def texts(self) -> FileTexts:
        name, sides = self.name, {}
        with held_folder(self.worktree.scratch) as temp:
            for side, entry in (("before", self.before), ("after", self.after)):
                if entry:
                    await self.worktree.repository.extract({name: entry}, temp / side)
                    read = partial(read_listed, f"{temp}/{side}/{name}", temp / side)
                    sides[side] = (await trio.to_thread.run_sync(read))[1]
        return file_texts(sides)


def _entry(version: Version | None, data: bytes | None, tree: str) -> Entry | None:
    """Return a file's entry in the repository that holds `tree`."""
    if not version or data is None:
        return None
    return Entry(_mode(version), blob_name(data, tree).split()[0])


def _mode(version: Version) -> int:
    """Return the mode that git would give a file."""
    if stat.S_ISLNK(version.mode):
        return stat.S_IFLNK
    return 0o100755 if version.mode & stat.S_IXUSR else 0o100644


def _paths(record: RestoreRecord) -> set[str]:
    return {edit["path"] for edit in record.get("edits", ())}


def no_worktree(session_id: str) -> LurusError:
    problem = f"The session {session_id} has no worktree, so it has nothing to apply."
    return LurusError("not_found", f"{problem} Start one with --worktree.")
