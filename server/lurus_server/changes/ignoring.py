"""Decides which names in a folder are left out, each by the repository that it lies in."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lurus_server.core.fingerprints import MISSING, Stamp, stamp_at
from lurus_server.git import listing
from lurus_server.git.layout import git_folders

# The stamps of its index and exclusions, the names that it tracks though ignored, the stamps of its
# stash, and the commits in that. It is a plain tuple, so that the cache can store it.
RepositoryState = tuple[list[Stamp], set[str], list[Stamp], set[str]]


class IgnoreRules:
    """The repositories in and around one folder. Names are relative to that folder."""

    def __init__(self, root: Path, top: Path, scratch: Path) -> None:
        """`top` is the checkout that `root` lies in, or else `root` itself."""
        self._root, self._top, self._scratch = root, top, scratch
        self._prefix = "" if top == root else f"{root.relative_to(top)}/"
        self.checkouts: set[str] = set()  # the folders that hold a `.git`
        self.states: dict[str, RepositoryState] = {}
        self.have_changed = False  # so that what was ignored must be judged again
        self.unstashed: set[str] = set()  # the checkouts whose stash has lost an entry

    def checkout_of(self, name: str) -> str:
        """Return the innermost checkout that holds a name, or "." for the folder's own."""
        while (name := name.rpartition("/")[0]) and name not in self.checkouts:
            pass
        return name or "."

    async def refresh(self, *, has_new_rules: bool) -> None:
        """Follow each repository's index, exclusions and stash. Git runs only for what changed.

        A `.gitignore` that changes can make a tracked file an ignored one, with the same index.
        """
        names = {".", *self.checkouts}
        self.states = {name: await self._state(name, has_new_rules) for name in names}

    async def left_out(self, names: Iterable[str], folders: set[str]) -> set[str]:
        """Return the names that git ignores, and the untracked dependencies among `folders`."""
        by_checkout: dict[str, list[str]] = defaultdict(list)
        for name in names:
            by_checkout[self.checkout_of(name)].append(name)
        found: set[str] = set()
        for checkout, group in by_checkout.items():
            if checkout not in self.states:
                self.states[checkout] = await self._state(checkout)
            skipped = 0 if checkout == "." else len(checkout) + 1
            prefix = self._prefix if checkout == "." else ""
            own = {prefix + name[skipped:]: name for name in group}
            with self._tolerating_damage(checkout):
                place, scratch = self._place(checkout), self._scratch
                ignored = await listing.ignored_among(place, scratch, own)
                ignored -= self.states[checkout][1]
                others = [
                    key for key, name in own.items() if name in folders and key not in ignored
                ]
                ignored |= await listing.untracked_dependencies(place, scratch, others)
                found |= {own[key] for key in ignored}
        return found

    async def _state(self, checkout: str, has_new_rules: bool = False) -> RepositoryState:
        stamps, forced, stash_stamps, stashed = self.states.get(checkout, ([], set(), [], set()))
        place = self._place(checkout)
        folders = git_folders(place)
        now = [stamp_at(folders.index_file), stamp_at(folders.exclusions)] if folders else []
        stash_now = list(map(stamp_at, folders.stash_files)) if folders else []
        with self._tolerating_damage(checkout):
            if now != stamps or has_new_rules:
                earlier, forced = forced, set()
                if now and now[0] != MISSING:
                    forced = await listing.tracked_though_ignored(place, self._scratch)
                is_other = forced != earlier or now[1:] != stamps[1:]
                self.have_changed |= is_other and checkout in self.states
            if stash_now != stash_stamps:
                earlier, stashed = stashed, set()
                if set(stash_now) - {MISSING}:
                    stashed = await listing.stashed_commits(place, self._scratch)
                if earlier - stashed:
                    self.unstashed.add(checkout)
        return now, forced, stash_now, stashed

    def _place(self, checkout: str) -> Path:
        return self._top if checkout == "." else self._root / checkout

    def _tolerating_damage(self, checkout: str) -> contextlib.AbstractContextManager[None]:
        """Let a nested repository that git cannot read ignore nothing, and spoil nothing else."""
        return contextlib.nullcontext() if checkout == "." else contextlib.suppress(OSError)


def holds_checkout(path: str) -> bool:
    """Tell whether a folder is a checkout or has one directly inside, but is no dependency."""
    if os.path.islink(path) or listing.is_dependency_folder(path):
        return False
    try:
        return any(os.path.lexists(f"{path}/{name}/.git") for name in (".", *os.listdir(path)))
    except OSError:
        return False
