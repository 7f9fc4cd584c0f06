"""Which files a model has seen, so that it replaces none whose text it does not know.

A file counts as seen if the messages that the model is still sent show all of its present version.
Each message carries its own sightings, and `SeenFiles` adds them up. So whatever takes a message
out of the context, be it a clearing, a compaction or a rewind, takes its sightings along, and a
resume brings back exactly those that remain.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_protocol import codec

if TYPE_CHECKING:
    from lurus_server.core.messages import Sighting


class Knowledge(NamedTuple):
    """What the model has of one version of a file."""

    version: str
    rows: list[list[int]]  # the first and last of each stretch that it saw
    total: int | None  # the number of rows, once it has seen the file's end

    @property
    def first_unseen(self) -> int | None:
        """Return the first line or cell that the model lacks, or None if it has all."""
        unseen = 1
        for first, last in sorted(self.rows):
            if first <= unseen:
                unseen = max(unseen, last + 1)
        return None if self.total is not None and unseen > self.total else unseen


class SeenFiles:
    """The sum of the sightings in one agent's messages."""

    def __init__(self) -> None:
        self._files: dict[str, Knowledge] = {}
        self._just_read: set[str] = set()

    def of(self, path: Path) -> Knowledge | None:
        """Return what the model has of the version that it saw last."""
        return self._files.get(_name(path))

    def is_just_read(self, path: Path) -> bool:
        """Tell whether it came with a result of this turn, which the model has yet to be sent."""
        return _name(path) in self._just_read

    def begin_turn(self) -> None:
        self._just_read.clear()

    def add(self, sightings: Iterable[Sighting]) -> None:
        for each in sightings:
            path, version = each["path"], each["version"]
            if "editOf" in each:
                self._add_edit(path, version, *each["editOf"])
            elif "rows" in each:
                self._add_rows(path, Knowledge(version, each["rows"], each.get("total")))
            else:
                self._files[path] = Knowledge(version, [], 0)

    def _add_edit(self, path: str, version: str, old_path: str, old_version: str) -> None:
        if (old := self._files.get(old_path)) and old.version == old_version:
            # An edit moves the lines, so of a file that was seen in part no stretch still counts.
            self._files[path] = Knowledge(version, [], 0 if old.first_unseen is None else None)

    def _add_rows(self, path: str, new: Knowledge) -> None:
        if (old := self._files.get(path)) and old.version == new.version:
            if old.first_unseen is None:
                return
            total = old.total if new.total is None else new.total
            new = Knowledge(new.version, [*old.rows, *new.rows], total)
        self._files[path] = new
        self._just_read.add(path)


def written(path: Path, version: str) -> Sighting:
    """Return the sighting of a file all of whose text the model wrote."""
    return {"path": _name(path), "version": version}


def edited(path: Path, version: str, old_path: Path, old_version: str) -> Sighting:
    """Return the sighting of a file that the model knows as well as it knew the old one."""
    return {**written(path, version), "editOf": [_name(old_path), old_version]}


def shown(path: Path, version: str, rows: list[list[int]], total: int | None) -> Sighting:
    """Return the sighting of a read. `total` is given if it reached the end of the file."""
    sighting: Sighting = {**written(path, version), "rows": rows}
    if total is not None:
        sighting["total"] = total
    return sighting


def without_rows(sightings: Iterable[Sighting]) -> list[Sighting]:
    """Return what is left of sightings whose text was cut, at places that nobody counted."""
    return [
        {"path": each["path"], "version": each["version"], "rows": []} if "rows" in each else each
        for each in sightings
    ]


def _name(path: Path) -> str:
    """Return a path as it comes back from a journal."""
    return codec.clean(str(path))
