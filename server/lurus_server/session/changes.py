"""Reads from a journal what its prompts did to files, and shows that as a diff."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, cast

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints import listing, patches
from lurus_server.checkpoints.edits import add_up, by_path, loaded
from lurus_server.checkpoints.versions import NO_COPY, UNSURE, Copies, Edit, is_file, look, same
from lurus_server.core.workspace import within
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from lurus_protocol.results import ChangedFile, SkippedFile
    from lurus_server.checkpoints.patches import Tree
    from lurus_server.checkpoints.versions import Version
    from lurus_server.storage.reader import JournalReader
    from lurus_server.storage.records import RewindRecord, StoredEdit


class Changes:
    """Holds the edits of prompt `first` and later ones, with those that rewinds made since.

    With `only`, it holds that one prompt's.
    """

    def __init__(self, reader: JournalReader, first: int = 1, *, only: bool = False) -> None:
        self.copies = Copies(reader.path.with_suffix(".files"))
        self.text: str | None = None  # of the first prompt
        self.last = 0  # the last finished prompt
        self.rewinds: list[RewindRecord] = []  # that stand
        self.undoable: list[RewindRecord] = []  # those of them after which nothing was said
        self.heads: list[str | None] = []
        self.ignored: set[str] = set()  # paths that commands changed, of which nothing is kept
        self.gaps: dict[int, str] = {}  # why some of a prompt's changes are unknown
        self._edits: list[tuple[int, StoredEdit]] = []
        commands: set[int] = set()
        for record in reader.everything():
            number = cast("int", record.get("prompt", 0))
            is_wanted = number == first or (number > first and not only)
            self.undoable = [] if number else self.undoable
            if record["kind"] == "rewind":
                self._follow(record, counts=self.last >= first and not only)
            elif record["kind"] == "session":
                self._cwd = record["cwd"]
            elif record["kind"] == "prompt" and number == first:
                self.text = record["text"]
            elif record["kind"] == "removed" and number == first:
                self.text = None
            elif record["kind"] == "done":  # prompts that wait behind this request have none yet
                self.last = max(self.last, number)
                error = record["outcome"]["error"]
                if number in commands and error and error["code"] == "daemon_died":
                    self.gaps[number] = "lurus was killed, so its last command was not recorded."
            elif record["kind"] == "edit" and is_wanted:
                self._edits.append((number, record))
            elif record["kind"] == "checkpoint" and is_wanted:
                self.heads.append(record["head"])
                self.ignored.update(record.get("ignored", ()))
                commands |= {number} if record["commands"] else set()
                self.gaps |= {number: record["problem"]} if record["problem"] else {}

    def _follow(self, rewind: RewindRecord, *, counts: bool) -> None:
        if rewind.get("undo"):
            del self.rewinds[-1:], self.undoable[-1:]
        else:
            self.rewinds.append(rewind)
            self.undoable.append(rewind)
        if "edits" not in rewind:  # older journals do not say what it restored
            gone = range(rewind["first"], rewind["last"] + 1)
            self._edits = [each for each in self._edits if each[0] not in gone]
        elif counts:
            self._edits += [(0, edit) for edit in rewind["edits"]]

    @property
    def edits(self) -> list[StoredEdit]:
        return [edit for _, edit in self._edits]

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

    def unknown(self) -> list[SkippedFile]:
        return [{"path": ".", "reason": f"Prompt {n}: {why}"} for n, why in self.gaps.items()]


def chains_of(edits: list[StoredEdit], root: Path) -> tuple[dict[str, list[Edit]], dict[str, str]]:
    """Return the edits of each path, and why some other paths are left out."""
    pairs = [(record, loaded(record, root)) for record in edits]
    elsewhere = "It was changed while the session worked in another project."
    foreign = {record["path"]: elsewhere for record, edit in pairs if not edit}
    return by_path(edit for _, edit in pairs if edit), foreign


def sure(edits: list[StoredEdit]) -> list[StoredEdit]:
    return [edit for edit in edits if not edit.get("unsure")]


def unsure_paths(edits: list[StoredEdit], root: Path) -> set[str]:
    return set(chains_of([edit for edit in edits if edit.get("unsure")], root)[0])


class Diff:
    """Gathers the contents for a patch. A file has two parts where the user changed it between."""

    def __init__(self, changes: Changes) -> None:
        self.root = changes.project or Path("/")
        self.parts: list[tuple[Tree, Tree]] = []
        self.files: dict[str, ChangedFile] = {}
        self.skipped, self.ignored = changes.unknown(), changes.ignored
        self._copies, self._size = changes.copies, 0
        chains, foreign = chains_of(changes.edits, self.root)
        self.skipped += [{"path": path, "reason": why} for path, why in foreign.items()]
        if unsure := unsure_paths(changes.edits, self.root):
            ours = chains_of(sure(changes.edits), self.root)[0]
            for path in sorted(unsure):
                if any(any(_of_files(edit)[1:]) for edit in add_up(chains[path])):
                    name = path.removeprefix(f"{self.root}/")
                    self.skipped.append({"path": name, "reason": UNSURE})
                    chains[path] = ours.get(path, [])
        for path, chain in sorted(chains.items()):
            edits = [edit for edit in map(_of_files, add_up(chain)) if not _looks_same(edit)]
            if edits:
                self._add(path, edits)

    def _add(self, path: str, edits: list[Edit]) -> None:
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
                tree |= {name: (version.mode, contents[version])} if version else {}

    def _content(self, path: str, version: Version) -> bytes | None:
        if (data := self._copies.get(version)) is not None:
            return data
        now, data = look(path)  # older sessions kept no copy of what an edit wrote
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
        return "".join([await patches.render(*part, self.root, scratch) for part in self.parts])


def _of_files(edit: Edit) -> Edit:
    return Edit(edit.path, *(v if is_file(v) else None for v in (edit.before, edit.after)))


def _looks_same(edit: Edit) -> bool:
    """Say whether a patch would show nothing. Of permissions, it knows only the right to run."""
    shown = [v and (v.digest, stat.S_ISLNK(v.mode), v.mode & 0o100) for v in edit[1:]]
    return shown[0] == shown[1]


async def read_changes(path: Path, number: int | None) -> Changes:
    """Return the changes of one prompt, or else of the whole session."""
    changes = await read_journal(path, lambda r: Changes(r, number or 1, only=bool(number)))
    if number and changes.text is None:
        problem = f"The session has no prompt number {number}."
        raise LurusError("not_found", f"{problem} Take a `promptNumber` from its history.")
    return changes


async def read_diff(path: Path, number: int | None) -> Diff:
    return await trio.to_thread.run_sync(Diff, await read_changes(path, number))
