"""Makes a session's worktree, and records its first and last trees."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol import codec
from lurus_protocol.errors import LurusError
from lurus_server.changes.recorded import Changes
from lurus_server.changes.restore import lock_folder, locked
from lurus_server.changes.versions import MAX_FILE_BYTES
from lurus_server.changes.worktrees.check_output import before_check, check_edits
from lurus_server.changes.worktrees.files import Listing, Presence, lend_reading, unreadable
from lurus_server.changes.worktrees.set_aside import put_back
from lurus_server.core.files import make_private_folder, remove_folder, write_atomically
from lurus_server.git import history, listing
from lurus_server.git.private import copy_repository
from lurus_server.git.trees import TreeRepository
from lurus_server.storage.journal import WORKTREE_START, WORKTREE_SUFFIX
from lurus_server.storage.leftovers import held_folder

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile

_VERSION = 1
_READING = trio.CapacityLimiter(1)  # of a checkout, whose lock only one can hold anyway
_RECORDING = trio.CapacityLimiter(16)  # more would only use up file descriptors
_UNREADABLE = "It cannot be read. Mend its permissions in the worktree."
_TOO_LARGE = f"It is over {MAX_FILE_BYTES >> 20} MiB. Move it by hand, or have git ignore it."
_REFUSED = "Git takes no file of that name. Rename it in the worktree."
_CLASH = (
    "The prompt stashed your work on it or switched away from that, and then changed the same "
    "lines. Have it bring your work back, as with `git stash pop`."
)
_DISPLACED = (
    "Your own work, which the prompt stashed or switched away from, needs its place. Have the "
    "prompt rename it."
)
_ELSEWHERE = "Its change is only in {} of the worktree. Have the prompt check that out, or pop it."


class Start(NamedTuple):
    """What is stored of a worktree's beginning."""

    checkout: str
    cwd: str  # relative to the checkout
    tree: str = ""
    time_ns: int = 0
    position: history.Position = history.Position("", "", [], 0)
    repositories: tuple[str, ...] = ()  # nested ones and submodules, which have no `.git` here
    ignored: tuple[str, ...] = ()  # what the setup made; a folder ends with a slash


class LastTree(NamedTuple):
    """What the session has made of the first tree."""

    tree: str
    skipped: list[SkippedFile]  # the changes that it lacks
    kept: list[str]  # where it has the user's work, which a stash or a switch took from the files
    left_out: list[str]  # folders of dependencies, and what only `verify` wrote
    other_refs: list[str]  # the branches and stashes with changes that it lacks


class Worktree:
    """A session's copy of a checkout, with the repository that holds its trees."""

    def __init__(self, journal: Path, start: Start, scratch: Path) -> None:
        self.folder, self.start, self.scratch = journal.with_suffix(WORKTREE_SUFFIX), start, scratch
        self.checkout = Path(start.checkout)
        self.root = self.folder.resolve() / "files" / (codec.clean(self.checkout.name) or "root")
        self.repository = TreeRepository(self.folder / "trees")
        self._packed = self.folder / "packed"  # exists while the files are only in the repository

    @classmethod
    def of(cls, journal: Path, scratch: Path) -> Worktree | None:
        """Return the worktree of the session with that journal, if it has one."""
        path = journal.with_suffix(WORKTREE_SUFFIX) / WORKTREE_START
        try:
            saved = json.loads(path.read_bytes())
            if saved.pop("version") != _VERSION:
                raise LurusError("storage_too_new", f"A newer lurus wrote {path}. Upgrade lurus.")
            start = Start(**saved | {"position": history.Position(*saved["position"])})
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            problem = f"{path} is damaged. Copy what you need from the files beside it."
            raise LurusError("storage_corrupt", problem) from None
        return cls(journal, start, scratch)

    @property
    def cwd(self) -> Path:
        return self.root / self.start.cwd

    @property
    def is_packed(self) -> bool:
        return self._packed.exists()

    def require_folders(self) -> None:
        """Raise if the worktree or its checkout is gone."""
        if not self.root.is_dir():
            raise deleted()
        if not self.checkout.is_dir():
            problem = f"The session's worktree belongs to {self.checkout}, which is gone."
            raise LurusError("not_found", f"{problem} Move it back, or see {self.root}.")

    async def fill(self, private: Iterable[Path]) -> None:
        """Copy the checkout's files, but for the `private` folders, which the sandbox hides."""
        checkout = self.checkout
        inside = (each for each in private if each.is_relative_to(checkout))
        hidden = tuple(f"{each.relative_to(checkout)}/" for each in inside)
        make_private_folder(self.root)
        self.repository.create(checkout)
        async with _READING, locked(checkout, self.scratch):  # so no apply is half in it
            found = Listing()
            await found.add(checkout, self.scratch)
            names = [n for n in found.tracked | found.untracked if not n.startswith(hidden)]
            files = (await trio.to_thread.run_sync(Presence, checkout, names)).files
            files -= await trio.to_thread.run_sync(unreadable, checkout, files)
            await self.repository.record(checkout, sorted(files), ())
        async with _RECORDING:
            await self.repository.check_out(self.root)
            await copy_repository(checkout, self.root, self.scratch)
            await self.repository.refresh_index(self.root)
        self.start = self.start._replace(repositories=tuple(found.repositories))

    async def begin(self, *, was_set_up: bool) -> None:
        """Record the first tree. From here on, the worktree counts as made."""
        if was_set_up:
            await self._record(())
            ignored = await listing.ignored_entries(self.root, self.scratch)
            self.start = self.start._replace(ignored=tuple(ignored))
        self.start = self.start._replace(
            tree=await self.repository.recorded_tree(),
            time_ns=time.time_ns(),
            position=await history.position(self.root, self.scratch),
        )
        saved = json.dumps({"version": _VERSION, **self.start._asdict()})
        write_atomically(self.folder / WORKTREE_START, saved.encode())

    def copy_from(self, other: Worktree) -> None:
        """Become a copy of another session's worktree, with all that git ignores. This blocks."""

        def copy(source: str, target: str) -> None:
            trio.from_thread.check_cancelled()
            with contextlib.suppress(FileNotFoundError):
                if stat.S_ISREG(os.lstat(source).st_mode):
                    shutil.copy2(source, target, follow_symlinks=False)

        shutil.copytree(other.folder, self.folder, symlinks=True, copy_function=copy)

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Have the repository to ourselves, as `last_tree`, `pack` and `unpack` need it."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            await lock_folder(descriptor, f"reading the worktree {self.root}")
            for stale in self.repository.folder.glob("*.lock"):  # of a git that was killed
                stale.unlink()
            yield
        finally:
            os.close(descriptor)

    async def last_tree(self, written: Iterable[str], changes: Changes) -> LastTree:
        """Record the files as they are. Those that editing tools have `written` always count."""
        start, repository = self.start, self.repository
        async with _RECORDING:
            reasons, left_out = ({}, []) if self.is_packed else await self._record(written)
            tree = await repository.recorded_tree()
            if checked := check_edits(changes, self.root):
                with held_folder(self.scratch) as temp:
                    before = await before_check(repository, start.tree, tree, checked, temp)
                tree, left_out = await repository.amend(tree, before), [*left_out, *before]
            moves = await history.moves_since(start.position, self.root, self.scratch)
            with held_folder(self.scratch) as temp:
                commit, direct = start.position.commit, changes.direct_edits(self.root)
                back = await put_back(repository, start.tree, tree, commit, moves, direct, temp)
            if back.entries:
                found, tree = tree, await repository.amend(tree, back.entries)
                # One name cannot be both a file and a folder.
                displaced = (await repository.compare(found, tree))[0].keys() - back.entries.keys()
                reasons |= dict.fromkeys(displaced, _DISPLACED)
            elsewhere = await self._changed_elsewhere(tree)
        if tree == start.tree:  # an empty patch would claim that the session has changed nothing
            reasons |= {n: _ELSEWHERE.format(ref) for ref in elsewhere for n in elsewhere[ref]}
        reasons |= dict.fromkeys(back.clashes, _CLASH)
        skipped: list[SkippedFile] = [{"path": n, "reason": reasons[n]} for n in sorted(reasons)]
        kept = sorted(back.entries.keys() - reasons)
        return LastTree(tree, skipped, kept, left_out, list(elsewhere))

    async def _changed_elsewhere(self, last: str) -> dict[str, list[str]]:
        """Return the files of each branch and stash that are neither the user's nor in `last`."""
        found = await history.changes_elsewhere(self.start.position, self.root, self.scratch)
        if not found:
            return {}
        trees = [await self.repository.entries(each) for each in (self.start.tree, last)]
        names = {
            ref: [n for n, entry in entries.items() if all(t.get(n) != entry for t in trees)]
            for ref, entries in found.items()
        }
        return {ref: each for ref, each in names.items() if each}

    def pack(self) -> None:
        """Remove the files, which the last tree holds but for what git ignores. This blocks."""
        self._packed.touch()
        for entry in os.scandir(self.root):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
            elif entry.name != ".git":
                remove_folder(entry.path)

    async def unpack(self) -> None:
        await self.repository.check_out(self.root)
        self._packed.unlink()

    async def _record(self, written: Iterable[str]) -> tuple[dict[str, str], list[str]]:
        """Bring the index up to date. Return why it lacks some changes, and the dependencies."""
        if not os.path.isdir(self.root):  # so all in it would seem deleted
            raise OSError(f"the worktree {self.root} was moved or deleted")
        found = Listing()
        await found.add(self.root, self.scratch)
        for name in self.start.repositories:
            await found.add_repository(self.root, self.scratch, name)
        recorded = set(await self.repository.recorded_names())
        # A path that was once followed stays followed, whatever rule has come to ignore it.
        followed = {*recorded, *await self.repository.entries(self.start.tree), *written}

        def choose() -> tuple[set[str], set[str], dict[str, str]]:
            new = {name for name in found.untracked - followed if not self._is_of_setup(name)}
            there = Presence(self.root, followed | found.tracked | new)
            closed = unreadable(self.root, there.files)
            lend_reading(self.root, closed, afterwards)
            closed = unreadable(self.root, closed) | there.unknown | found.closed
            large = filter(self._is_too_large, there.files - recorded)
            reasons = dict.fromkeys(closed, _UNREADABLE) | dict.fromkeys(large, _TOO_LARGE)
            return there.files - reasons.keys(), recorded - there.files - there.unknown, reasons

        with contextlib.ExitStack() as afterwards:
            present, gone, reasons = await trio.to_thread.run_sync(choose)
            refused = await self.repository.record(self.root, sorted(present), gone)
        return reasons | dict.fromkeys(refused, _REFUSED), sorted(found.dependencies)

    def _is_of_setup(self, name: str) -> bool:
        """Tell whether the setup made a file, which has only ceased to be ignored."""
        if not any(name == e or (e[-1] == "/" and name.startswith(e)) for e in self.start.ignored):
            return False
        with contextlib.suppress(OSError):
            return os.lstat(self.root / name).st_mtime_ns <= self.start.time_ns
        return False

    def _is_too_large(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            return os.lstat(self.root / name).st_size > MAX_FILE_BYTES
        return False


def deleted() -> LurusError:
    return LurusError("not_found", "The session's worktree was deleted. Start a new session.")
