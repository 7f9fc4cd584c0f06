"""The project as it was at the last look, and what has changed since.

A look is one `lstat` for each known path. Only a folder that changed is listed, and git is started
only to say whether new names are ignored. So the usual look starts no process.
"""

from __future__ import annotations

import contextlib
import math
import os
import stat
import time
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_server.checkpoints import committed, listing
from lurus_server.checkpoints.versions import (
    FOLDER,
    MAX_IDLE_FILE_BYTES,
    TICK_NS,
    UNKNOWN,
    Edit,
    TooLarge,
    Version,
    is_folder,
    read,
    same,
    stamp,
)

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from lurus_server.checkpoints.cache import Cache

    _Entry = tuple[int, str, int]  # a stamp, then a version
    _New = dict[str, "Version | None"]  # new names, with what to say that they held before

_BRIEF_SECONDS = 0.001
_GONE = (FileNotFoundError, NotADirectoryError)


class Found(NamedTuple):
    edit: Edit
    changed_at: int  # nanoseconds; 0 where it tells nothing


class Baseline:
    def __init__(
        self, root: Path, hidden: Iterable[Path], cache: Cache, scratch: Path, is_copy: bool = False
    ) -> None:
        self.cache, self._is_copy = cache, is_copy
        self._root, self._scratch = root, scratch
        self._hidden = {str(path.relative_to(root)) for path in hidden if path.is_relative_to(root)}
        self._entries: dict[str, _Entry] = {".": (0, *FOLDER)}
        self._ignored: dict[str, tuple[int, int]] = {}  # with its inode and time of change
        self._forced: set[str] = set()  # tracked though ignored
        self._git_stamps: list[int] = []  # of the repository's index and exclusions
        self._inodes: dict[str, int] = {}  # of the files that have other names
        self._commit = ""  # that holds the contents of which the cache has no copy
        self._blobs: committed.Blobs = {}
        if saved := cache.load():
            self._entries, self._ignored, self._forced, self._git_stamps, self._inodes = saved[:5]
            self._commit = saved[5]
        self.linked: set[str] = set()  # those of them that the last look found written in place
        self._made_by_us: set[str] = set()  # among the ignored
        self._found: list[Found] = []
        self.changed_ignored: list[str] = []  # at the last look; no ignored folder is entered
        self._vanished: set[int] = set()  # the inodes of ignored things that this look missed
        self._is_dirty = self._is_ours = self._rules_changed = False
        self._is_whole = True
        self._began = self._last_began = 0
        self._seconds = math.inf  # that the last comparison took
        self._git_files: list[str] = []

    def close(self) -> None:
        saved = (self._entries, self._ignored, self._forced, self._git_stamps, self._inodes)
        self.cache.close((*saved, self._commit) if self._is_dirty and self._is_whole else None)

    def holds(self, paths: Iterable[str]) -> bool:
        return all(path.removeprefix(f"{self._root}/") in self._entries for path in paths)

    def is_plainly_unchanged(self) -> bool:
        """Say at once that a look would find nothing, where that costs less than a thread does."""
        if self._seconds > _BRIEF_SECONDS:
            return False
        try:
            if self._suspects() or self._repository_stamps() != self._git_stamps:
                return False
            for name, known in self._ignored.items():
                status = os.lstat(f"{self._root}/{name}")
                if (status.st_ino, status.st_ctime_ns) != known:
                    return False
        except OSError:
            return False
        self._began = time.time_ns()
        return True

    async def look(self, *, ours: bool) -> list[Found]:
        """Bring the baseline up to date. If the changes are `ours`, return them."""
        self._last_began, self._began = self._began, time.time_ns()
        self._is_ours, self._is_whole, self._rules_changed = ours, False, False
        self._found, self._vanished, self.changed_ignored, self.linked = [], set(), [], set()
        if not self._last_began:
            await self._borrow()
        new = await trio.to_thread.run_sync(self._compare)
        await self._follow_repository()
        if self._rules_changed:
            new |= await self._apply_new_rules()
        while new:
            ignored = await self._ignored_among(name for name in new if name not in self._blobs)
            new = await trio.to_thread.run_sync(self._add, new, ignored)
        self._is_whole, self._blobs = True, {}
        return await self._with_digests(self._found)

    async def _borrow(self) -> None:
        """Find the files that need no copy. Start over if their commit is gone."""
        if self._commit and not await committed.exists(self._commit, self._root, self._scratch):
            self._entries = {".": (0, *FOLDER)}
        if len(self._entries) == 1 and not self._is_copy:  # whose index fits none of its files
            self._commit, self._blobs = await committed.blobs(self._root, self._scratch)

    async def _with_digests(self, found: list[Found]) -> list[Found]:
        names = {v.digest for (_, v, _), _ in found if v and committed.is_blob(v.digest)}
        digests = await committed.fetch(names, self._root, self._scratch, self.cache)
        real = []
        for (path, before, after), when in found:
            old = before and Version(digests.get(before.digest, before.digest), before.mode)
            real += [] if same(old, after) else [Found(Edit(path, old, after), when)]
        return real

    def _compare(self) -> _New:
        new: _New = {}
        suspects = self._suspects()
        self._is_dirty |= bool(suspects)
        # What seems unchanged behind a link that took a folder's place is gone all the same.
        if links := tuple(f"{n}/" for n, s in suspects.items() if s and self._is_replaced(n, s)):
            suspects |= {name: None for name in self._entries if name.startswith(links)}
        for name, status in suspects.items():
            before = Version(*self._entries[name][1:])
            if not status or stat.S_ISDIR(status.st_mode) != stat.S_ISDIR(before.mode):
                del self._entries[name]
                if status:
                    new[name] = before
                else:
                    self._note(name, before, None, 0)
            else:
                new |= dict.fromkeys(self._take(name, status, before).keys() - new.keys())
        self._compare_ignored()
        self.cache.commit()
        return new

    def _compare_ignored(self) -> None:
        for name, known in list(self._ignored.items()):
            try:
                status = os.lstat(f"{self._root}/{name}")
            except OSError:
                self._vanished.add(self._ignored.pop(name)[0])
            else:
                if (now := (status.st_ino, status.st_ctime_ns)) == known:
                    continue
                self._ignored[name] = now
            self._is_dirty = True
            self.changed_ignored.append(name)

    def _suspects(self) -> dict[str, os.stat_result | None]:
        suspects: dict[str, os.stat_result | None] = {}
        began = time.monotonic()
        top, lstat = os.open(self._root, os.O_RDONLY), os.lstat
        try:
            for name, entry in self._entries.items():
                try:
                    status = lstat(name, dir_fd=top)
                except _GONE:
                    suspects[name] = None
                except OSError:  # behind a folder that cannot be entered
                    continue
                else:
                    if status.st_ctime_ns + status.st_ino + status.st_size != entry[0]:
                        suspects[name] = status
        finally:
            os.close(top)
        seconds = time.monotonic() - began
        self._seconds = seconds + seconds * len(self._ignored) / len(self._entries)
        return suspects

    def _is_replaced(self, name: str, status: os.stat_result) -> bool:
        return stat.S_ISDIR(self._entries[name][2]) and not stat.S_ISDIR(status.st_mode)

    def _take(self, name: str, status: os.stat_result, before: Version | None) -> _New:
        """Enter a path as it is now, and return the new names in it."""
        path = f"{self._root}/{name}"
        state, blob = self._blobs.get(name, (None, ""))
        if state == (status.st_ctime_ns, status.st_size) and status.st_size <= MAX_IDLE_FILE_BYTES:
            after, data = Version(blob, status.st_mode), None
        else:
            after, data = self._read(path, status, before)
        if data is not None and not (before and before.digest == after.digest):
            self.cache.put(after.digest, data)
        self._entries[name] = (stamp(status, self._began), *after)
        if self._inodes.pop(name, None) == status.st_ino:
            self.linked.add(path)
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            self._inodes[name] = status.st_ino
        # A folder's time is that of the last change inside it.
        self._note(name, before, after, 0 if is_folder(after) else status.st_ctime_ns)
        if not stat.S_ISDIR(status.st_mode):
            return {}
        prefix = "" if name == "." else f"{name}/"
        try:
            inside = [prefix + each for each in os.listdir(path) if each != ".git"]
        except (PermissionError, *_GONE):
            return {}
        known = self._entries, self._ignored, self._hidden
        held = UNKNOWN if before is UNKNOWN else None
        return {each: held for each in inside if not any(each in names for names in known)}

    def _read(
        self, path: str, status: os.stat_result, before: Version | None
    ) -> tuple[Version, bytes | None]:
        trio.from_thread.check_cancelled()
        after, data = read(path, status, MAX_IDLE_FILE_BYTES)
        if data is not None or not stat.S_ISREG(status.st_mode) or same(before, after):
            return after, data
        if self._is_copy and not status.st_mode & stat.S_IRUSR:  # a patch must hold it all the same
            with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
                os.chmod(path, status.st_mode | stat.S_IRUSR, follow_symlinks=False)
                undo.callback(os.chmod, path, status.st_mode, follow_symlinks=False)
                return read(path, status)
        is_wanted = self._is_ours or self._is_copy
        return read(path, status) if is_wanted else (after, None)

    def _note(self, name: str, before: Version | None, after: Version | None, when: int) -> None:
        if not same(before, after):
            self._rules_changed |= name.endswith(".gitignore")
            if self._is_ours and before is not UNKNOWN:
                self._found.append(Found(Edit(f"{self._root}/{name}", before, after), when))

    def _add(self, new: _New, ignored: set[str]) -> _New:
        deeper: _New = {}
        self._is_dirty, self._seconds = True, math.inf
        long_ago = self._last_began - TICK_NS  # a new file may get the inode of a deleted one
        if len(self._entries) + len(new) - len(ignored) > listing.MAX_FILES:
            raise TooLarge(f"it holds over {listing.MAX_FILES:,} files that git does not ignore.")
        for name, before in new.items():
            try:
                status = os.lstat(f"{self._root}/{name}")
            except (PermissionError, *_GONE):
                self._note(name, before, None, 0)
                continue
            # An ignored thing under a new name is not new, and a rewind must not delete it.
            is_moved = status.st_ino in self._vanished and status.st_mtime_ns < long_ago
            is_kept = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR)
            if name in ignored or not is_kept:
                self._note(name, before, None, 0)
                self._ignored[name] = (status.st_ino, status.st_ctime_ns)
                if self._is_ours and before is None and not is_moved:
                    self._made_by_us.add(name)
                    self.changed_ignored.append(name)
                else:
                    self._made_by_us.discard(name)
            else:
                deeper |= self._take(name, status, UNKNOWN if is_moved and not before else before)
        self.cache.commit()
        return deeper

    async def _ignored_among(self, names: Iterable[str]) -> set[str]:
        names = list(names)
        has_rules = self._git_stamps or any(
            name.endswith(".gitignore") for name in (*names, *self._entries)
        )
        if not has_rules:  # so a plain folder needs no git
            return set()
        return await listing.ignored_among(self._root, self._scratch, names) - self._forced

    def _repository_stamps(self) -> list[int]:
        stamps = [0] * len(self._git_files)
        for place, path in enumerate(self._git_files):
            with contextlib.suppress(OSError):
                status = os.stat(path)
                stamps[place] = status.st_ctime_ns + status.st_size
        return stamps

    async def _follow_repository(self) -> None:
        folders = listing.git_folders(self._root)
        self._git_files = [f"{folders[0]}/index", f"{folders[1]}/info/exclude"] if folders else []
        stamps = self._repository_stamps()
        if stamps != self._git_stamps:
            forced: set[str] = set()
            if stamps and stamps[0]:
                forced = await listing.tracked_though_ignored(self._root, self._scratch)
            self._rules_changed |= forced != self._forced or stamps[1:] != self._git_stamps[1:]
            self._forced, self._git_stamps, self._is_dirty = forced, stamps, True

    async def _apply_new_rules(self) -> _New:
        """Forget what is ignored now, and return what was ignored, to be judged again."""
        again: _New = {n: None if n in self._made_by_us else UNKNOWN for n in self._ignored}
        self._ignored = {}
        if not self._is_ours:  # or a command could hide what it goes on to do
            ignored = await self._ignored_among(self._entries.keys() - {"."})
            for name in ignored:
                del self._entries[name]
            again |= {n: UNKNOWN for n in ignored if n.rpartition("/")[0] not in ignored}
        return again
