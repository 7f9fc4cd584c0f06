"""Reads from a journal what its prompts did to files, and shows that as a diff or as texts."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, cast

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.edits import (
    KILLED,
    add_up,
    by_path,
    describe_doubt,
    from_record,
    own_edits,
)
from lurus_server.changes.undoing import UndoHistory
from lurus_server.changes.versions import (
    NO_COPY,
    Copies,
    PathEdit,
    is_file,
    read_path,
    same,
)
from lurus_server.core.workspace import within
from lurus_server.git import listing
from lurus_server.git.private import patch_repository
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile
    from lurus_protocol.requests import ChangedFile, DiffFile, FileTexts
    from lurus_server.changes.versions import Version
    from lurus_server.git.private import Tree
    from lurus_server.storage.reader import JournalReader
    from lurus_server.storage.records import CheckpointRecord, RewindRecord, StoredEdit, UndoRecord

MAX_TEXT_BYTES = 8 << 20  # both texts must fit among the large values, however they are escaped


class Changes:
    """The edits of prompt `first` and later ones, with those that rewinds made since.

    With `only`, it holds that one prompt's. In a journal that `is_closed`, a prompt that has no
    outcome was killed.
    """

    def __init__(
        self, reader: JournalReader, first: int = 1, *, only: bool = False, is_closed: bool = False
    ) -> None:
        self.copies = Copies(reader.path.with_suffix(".files"))
        self.undo = UndoHistory()
        self.text: str | None = None  # of the first prompt
        self.last = 0  # the last finished prompt
        self.heads: list[str | None] = []
        self.ignored: set[str] = set()  # paths that commands changed, of which nothing is kept
        self.gaps: list[SkippedFile] = []  # the changes that are not recorded
        self._edits: list[tuple[int, StoredEdit]] = []
        self._commanding: set[int] = set()  # the prompts that ran commands, and have not ended
        for record in reader.everything():
            number = cast("int", record.get("prompt", 0))
            is_wanted = number == first or (number > first and not only)
            self.undo.apply(record)
            if record["kind"] == "rewind" or record["kind"] == "undo":
                self._follow(record, counts=self.last >= first and not only)
            elif record["kind"] == "session":
                self._cwd = record["cwd"]
            elif record["kind"] == "prompt" and number == first:
                self.text = record["text"]
            elif record["kind"] == "removed" and number == first:
                self.text = None
            elif record["kind"] == "done":  # prompts that wait behind this request have none yet
                self.last, error = max(self.last, number), record["outcome"]["error"]
                self._end(number, was_killed=bool(error and error["code"] == "daemon_died"))
            elif record["kind"] == "edit" and is_wanted:
                self._edits.append((number, record))
            elif record["kind"] == "checkpoint" and is_wanted:
                self._add_checkpoint(record)
        for number in sorted(self._commanding):
            self._end(number, was_killed=is_closed)

    def _add_checkpoint(self, record: CheckpointRecord) -> None:
        self.heads.append(record["head"])
        self.ignored.update(record.get("ignored", ()))
        if record["commands"]:
            self._commanding.add(record["prompt"])
        if record["problem"]:
            self._add_gap(record["prompt"], record.get("path", "."), record["problem"])

    def _end(self, number: int, *, was_killed: bool) -> None:
        if number in self._commanding and was_killed:
            self._add_gap(number, ".", KILLED)
        self._commanding.discard(number)

    def _add_gap(self, number: int, path: str, problem: str) -> None:
        reason = f"Prompt {number}: {problem}"
        self.gaps.append({"path": path, "reason": reason, "certainty": "unknown"})

    def _follow(self, record: RewindRecord | UndoRecord, *, counts: bool) -> None:
        if record["kind"] == "rewind" and "edits" not in record:  # as in version 1
            gone = range(record["first"], record["last"] + 1)
            self._edits = [each for each in self._edits if each[0] not in gone]
        elif counts and "checkout" not in record:
            self._add_restored(record["edits"])

    def _add_restored(self, edits: list[StoredEdit]) -> None:
        """Add a rewind's or an undo's edits. One that reverses the last such edit cancels it.

        The file's earlier edits then count again as they were, with their doubts and their origin.
        """
        latest = {_file_of(edit): place for place, (_, edit) in enumerate(self._edits)}
        cancelled = set()
        for edit in edits:
            place = latest.get(_file_of(edit), -1)
            if place >= 0 and self._edits[place][0] == 0 and _reverses(edit, self._edits[place][1]):
                cancelled.add(place)
            else:
                self._edits.append((0, edit))
        self._edits = [each for place, each in enumerate(self._edits) if place not in cancelled]

    @property
    def edits(self) -> list[StoredEdit]:
        return [edit for _, edit in self._edits]

    def direct_edits(self, root: Path) -> dict[str, PathEdit]:
        """Return how far each file has come by edits that no stash, switch or rewind made."""
        courses: dict[str, list[Version | None]] = {}
        for number, record in self._edits:
            if not (edit := from_record(record, root)):
                continue
            course = courses.setdefault(edit.path.removeprefix(f"{root}/"), [edit.before])
            is_direct = number and (record.get("headStayed") or not edit.by_command)
            if edit.after in course:
                del course[course.index(edit.after) + 1 :]
            elif is_direct and same(edit.before, course[-1]):
                course.append(edit.after)
        return {n: PathEdit(f"{root}/{n}", each[0], each[-1]) for n, each in courses.items()}

    @property
    def project(self) -> Path | None:
        """Return the root of the project in which the last edit was made."""
        if not self._edits:
            return None
        edit = self._edits[-1][1]
        root = edit.get("project", self._cwd)
        if "pathBytes" in edit and within(edit["path"], root):
            parts = os.fsdecode(bytes.fromhex(edit["pathBytes"])).split("/")
            root = "/".join(parts[: root.count("/") + 1])
        return Path(root)


def _file_of(edit: StoredEdit) -> str:
    return edit.get("pathBytes", edit["path"])


def _reverses(edit: StoredEdit, earlier: StoredEdit) -> bool:
    is_swapped = (edit["before"], edit["after"]) == (earlier["after"], earlier["before"])
    return is_swapped and edit.get("modes", []) == earlier.get("modes", [])[::-1]


def chains_of(
    edits: list[StoredEdit], root: Path
) -> tuple[dict[str, list[PathEdit]], list[SkippedFile]]:
    """Return the edits of each path, and the paths that belong to another project."""
    pairs = [(record, from_record(record, root)) for record in edits]
    elsewhere = "It was changed while the session worked in another project."
    foreign = dict.fromkeys(record["path"] for record, edit in pairs if not edit)
    skipped: list[SkippedFile] = [{"path": path, "reason": elsewhere} for path in foreign]
    return by_path(edit for _, edit in pairs if edit), skipped


class SessionDiff:
    """The contents for a patch. A file has two parts where the user changed it in between."""

    def __init__(self, changes: Changes, with_check_output: bool) -> None:
        self.root = changes.project or Path("/")
        self.parts: list[tuple[Tree, Tree]] = []
        self.files: dict[str, ChangedFile] = {}
        self._copies, self._size = changes.copies, 0
        chains, foreign = chains_of(changes.edits, self.root)
        self.skipped, self.ignored = [*changes.gaps, *foreign], changes.ignored
        for path, chain in sorted(chains.items()):
            if not with_check_output and all(edit.by_check for edit in chain):
                continue
            doubted = [e for e in add_up(chain) if e.is_of_file and not e.is_the_prompts]
            if doubt := describe_doubt(path.removeprefix(f"{self.root}/"), doubted):
                self.skipped.append(doubt)
            edits = [edit for edit in map(_of_files, own_edits(chain)) if not _looks_same(edit)]
            if edits:
                self._add(path, edits)

    def _add(self, path: str, edits: list[PathEdit]) -> None:
        if not within(path, str(self.root)):
            self.skipped.append({"path": path, "reason": "It lies outside the project."})
            return
        name, before, after = os.path.relpath(path, self.root), edits[0].before, edits[-1].after
        change = "modified" if bool(before) == bool(after) else "added" if after else "deleted"
        self.files[name] = {"path": name, "change": change}  # type: ignore[typeddict-item]
        versions = {version for edit in edits for version in (edit.before, edit.after) if version}
        contents = {v: data for v in versions if (data := self._content(path, v)) is not None}
        size = sum(map(len, contents.values()))
        if len(contents) < len(versions) or self._size + size > listing.MAX_OUTPUT_BYTES:
            self.skipped.append({"path": name, "reason": NO_COPY})
            return
        self._size += size
        self.parts += [({}, {}) for _ in edits[len(self.parts) :]]
        for trees, edit in zip(self.parts, edits, strict=False):
            for tree, version in zip(trees, (edit.before, edit.after), strict=True):
                if version:
                    tree[name] = version.mode, contents[version]

    def _content(self, path: str, version: Version) -> bytes | None:
        if (data := self._copies.get(version)) is not None:
            return data
        now, data = read_path(path)  # older sessions kept no copy of what an edit wrote
        return data if same(now, version) else None

    async def drop_ignored(self, scratch: Path) -> None:
        """Leave out the changes to files that existed already, untracked and ignored."""
        names = [name for name, file in self.files.items() if file["change"] == "modified"]
        if ignored := await listing.ignored_among(self.root, scratch, names):
            for name in ignored - await listing.tracked_though_ignored(self.root, scratch):
                del self.files[name]
                for tree in (tree for part in self.parts for tree in part):
                    tree.pop(name, None)

    async def render(self, scratch: Path) -> str:
        patches = []
        for before, after in self.parts:
            async with patch_repository(self.root, scratch) as repository:
                patches.append(await repository.diff(before, after))
        return "".join(patches)


def _of_files(edit: PathEdit) -> PathEdit:
    before, after = (each if is_file(each) else None for each in (edit.before, edit.after))
    return PathEdit(edit.path, before, after)


def _looks_same(edit: PathEdit) -> bool:
    """Tell whether a patch would show nothing. Of permissions, it knows only the right to run."""
    shown = [
        v and (v.digest, stat.S_ISLNK(v.mode), v.mode & 0o100) for v in (edit.before, edit.after)
    ]
    return shown[0] == shown[1]


async def read_changes(path: Path, number: int | None) -> Changes:
    """Return the changes of one prompt, or else of the whole session."""

    def read(reader: JournalReader) -> Changes:
        return Changes(reader, number or 1, only=bool(number), is_closed=not reader.has_writer)

    changes = await read_journal(path, read)
    if number and changes.text is None:
        problem = f"The session has no prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    return changes


async def read_diff(path: Path, number: int | None, with_check_output: bool = True) -> SessionDiff:
    changes = await read_changes(path, number)
    return await trio.to_thread.run_sync(SessionDiff, changes, with_check_output)


async def read_file_texts(journal: Path, request: DiffFile) -> FileTexts:
    """Return one changed file's whole texts, which an editor's own diff view needs."""
    changes = await read_changes(journal, request.get("promptNumber"))
    return await trio.to_thread.run_sync(_texts, changes, request)


def _texts(changes: Changes, request: DiffFile) -> FileTexts:
    root, name = changes.project, request["path"]
    chain = root and chains_of(changes.edits, root)[0].get(os.path.normpath(root / name))
    if not (edits := own_edits(chain or [])):
        raise not_changed(name)
    sides = {"before": edits[0].before, "after": edits[-1].after}
    return file_texts(
        {side: changes.copies.get(each) for side, each in sides.items() if each and is_file(each)}
    )


def not_changed(name: str) -> LurusError:
    remedy = "Take a `path` from the result of `diff`."
    return LurusError("not_found", f"No change to {name} is recorded. {remedy}")


def file_texts(sides: dict[str, bytes | None]) -> FileTexts:
    """Decode a file's contents `before` and `after`. None is a content of which we have no copy."""
    result: FileTexts = {}
    for side, data in sides.items():
        if data is None:
            return {"problem": NO_COPY}
        if len(data) > MAX_TEXT_BYTES or b"\0" in data:
            return {"problem": f"It is binary, or larger than {MAX_TEXT_BYTES >> 20} MiB."}
        result[side] = data.decode("utf-8-sig", errors="replace")  # type: ignore[literal-required]
    return result
