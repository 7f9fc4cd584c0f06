"""A folder as it was at the last scan, and what has changed in it since.

Theory of operation

Each name in the folder is followed, with a stamp and a version, or else left out, with only a
stamp. No folder that is left out is entered. A scan has three steps:

1. Compare each stamp with one `lstat`. Read the files that differ, and list the folders that do.
   A listing has the last word on names, since `lstat` may ignore their case.
2. If an ignore rule changed, treat all names that are left out as new.
3. Ask git which new names to leave out, and enter the others. Repeat that for what they hold.

So the usual scan runs no git. A name that was once followed stays followed for the session,
or a command could hide its work by ignoring it. An ignored folder that holds a checkout is followed
too, from the first scan that looks for nothing of ours.

A followed file's content lies in the cache. In a large checkout the first scan reads no unchanged,
committed file: its version bears the name of its blob in place of a digest, and the blob is fetched
once a command has changed the file.
"""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

import trio

from lurus_server.changes.cache import Cache
from lurus_server.changes.ignoring import IgnoreRules, holds_checkout
from lurus_server.changes.stamps import find_changed
from lurus_server.changes.versions import (
    FOLDER,
    LARGE_FILE_BYTES,
    MAX_FILE_BYTES,
    MAX_IDLE_FILE_BYTES,
    UNKNOWN,
    Findings,
    PathEdit,
    TooLarge,
    Version,
    is_file,
    is_linked,
    read,
    same,
)
from lurus_server.core.fingerprints import (
    MISSING,
    TICK_NS,
    Stamp,
    digest,
    reliable,
    stamp,
)
from lurus_server.git import blobs, listing

_Entry = tuple[Stamp | None, str, int]  # a stamp, then a version
_Outline = tuple[Stamp, bool]  # a stamp, and whether it is a folder's
_New = dict[str, Version | None]  # new names, with what they held before

_GONE = (FileNotFoundError, NotADirectoryError)


def _outline(status: os.stat_result) -> _Outline:
    return stamp(status), stat.S_ISDIR(status.st_mode)


def _holds_rules(names: Iterable[str]) -> bool:
    return any(name.endswith(".gitignore") for name in names)


class _Scan:
    """What one scan has learned so far."""

    def __init__(self, since: int, is_ours: bool) -> None:
        self.began = time.time_ns()
        self.since = since - TICK_NS  # whatever was written after the last scan began is later
        self.is_ours = is_ours
        self.findings = Findings()
        self.edits: dict[str, PathEdit] = {}  # by name
        self.old_contents: dict[str, str] = {}  # arrived with an old time: the name of each blob
        self.folders: set[str] = set()  # the new names that may be folders
        self.made_earlier: set[str] = set()  # by our commands, left out, and now judged again
        self.disturbed: set[str] = set()  # folders that were left out, and have changed


class Baseline:
    """The last known version of each followed file in one folder."""

    def __init__(
        self, root: Path, top: Path, hidden: Iterable[Path], cache: Cache, scratch: Path
    ) -> None:
        """`top` is the checkout that `root` lies in, and `hidden` paths are never looked at."""
        self.cache = cache
        self._root, self._scratch = root, scratch
        self._hidden = {str(path.relative_to(root)) for path in hidden if path.is_relative_to(root)}
        self._rules = IgnoreRules(root, top, scratch)
        self._entries: dict[str, _Entry] = {".": (None, *FOLDER)}
        self._left_out: dict[str, _Outline] = {}
        self._unopened: set[str] = set()  # left out, and not yet searched for a checkout
        self._inodes: dict[str, int] = {}  # of the files that have other names
        self._commit = ""  # that holds the contents of which the cache has no copy
        self._has_strays = False  # some entries may be ignored by now
        if (saved := cache.load()) and saved[0] == self._hidden:
            self._entries, self._left_out, self._unopened, self._inodes = saved[1:5]
            self._commit, self._has_strays, self._rules.checkouts, self._rules.states = saved[5:]
        self._committed: dict[str, blobs.CommittedFile] = {}
        self._once_followed: set[str] = set()  # and gone since
        self._made_by_us: set[str] = set()  # among those left out, during this prompt
        self._scan = _Scan(0, is_ours=False)
        self._is_dirty = False
        self._is_whole = True
        self.has_scanned = False

    def close(self) -> None:
        """Keep what the next session can start from. This blocks."""
        names = self._hidden, self._entries, self._left_out, self._unopened, self._inodes
        saved = (*names, self._commit, self._has_strays, self._rules.checkouts, self._rules.states)
        self.cache.close(saved if self._is_dirty and self._is_whole else None)

    def begin_prompt(self) -> None:
        self._made_by_us = set()

    async def scan(self, *, ours: bool) -> Findings:
        """Bring the baseline up to date. If the changes may be `ours`, return them."""
        self._scan, rules = _Scan(self._scan.began, ours), self._rules
        self._is_whole, rules.have_changed, rules.unstashed = False, False, set()
        if not self.has_scanned:
            await self._find_committed()
        new = await trio.to_thread.run_sync(self._compare)
        states = rules.states
        rules.have_changed |= _holds_rules(new)
        await rules.refresh(has_new_rules=rules.have_changed)
        self._is_dirty |= rules.states != states
        if rules.have_changed or (self._has_strays and not self.has_scanned):
            new = await self._apply_new_rules(new)
        while new:
            unsure = new.keys() - self._committed.keys() - self._once_followed
            left_out = await self._ask_git(unsure)
            new = await trio.to_thread.run_sync(self._add, new, left_out)
            if states and _holds_rules(new):  # a first look has asked git with them all in place
                await rules.refresh(has_new_rules=True)
        if self._scan.edits:
            await self._conclude()
        self._is_whole, self.has_scanned, self._committed = True, True, {}
        return self._scan.findings

    async def _find_committed(self) -> None:
        """Find the files that need no copy. Start over if their commit is gone."""
        if self._commit and not await blobs.has_commit(self._commit, self._root, self._scratch):
            self._entries, self._left_out = {".": (None, *FOLDER)}, {}
        if len(self._entries) == 1:
            self._commit, self._committed = await blobs.committed_files(self._root, self._scratch)

    async def _ask_git(self, names: set[str]) -> set[str]:
        rules, folders = self._rules, self._scan.folders
        is_plain = not (rules.checkouts or rules.states["."][0])
        if is_plain and not _holds_rules((*names, *self._entries)):
            # So a plain folder needs no git.
            return {
                name for name in names & folders if listing.is_dependency_folder(self._at(name))
            }
        return await rules.left_out(names, folders)

    def _compare(self) -> _New:
        """Take in the changes of known names, and return the new ones."""
        new: _New = {}
        suspects = self._find_suspects()
        self._is_dirty |= bool(suspects)
        listings = {
            name: self._list(name)
            for name, status in suspects.items()
            if status and stat.S_ISDIR(status.st_mode) and stat.S_ISDIR(self._entries[name][2])
        }
        gone = self._find_unlisted(listings, suspects)
        suspects |= dict.fromkeys(gone & self._entries.keys())
        for name, status in suspects.items():
            before = Version(*self._entries[name][1:])
            if status and stat.S_ISDIR(status.st_mode) == stat.S_ISDIR(before.mode):
                for each, held in self._enter(name, status, before, listings.get(name)).items():
                    new.setdefault(each, held)
                continue
            del self._entries[name]
            self._once_followed.add(name)
            self._note_checkout(name, is_checkout=False)
            if status:
                new[name] = before
                self._scan.folders.add(name)
            else:
                self._note(name, before, None, MISSING)
        new |= self._compare_left_out(gone)
        if not self._scan.is_ours:
            for name in filter(lambda name: holds_checkout(self._at(name)), self._unopened):
                if self._left_out.pop(name, None):
                    new[name] = UNKNOWN
            self._unopened = set()
        self.cache.commit()
        return new

    def _find_suspects(self) -> dict[str, os.stat_result | None]:
        """Return the entries whose stamp differs, each with its status, or None if it is gone."""
        suspects: dict[str, os.stat_result | None] = {}
        stamps = [entry[0] for entry in self._entries.values()]
        for name in find_changed(str(self._root), list(self._entries), stamps):
            try:
                suspects[name] = os.lstat(f"{self._root}/{name}")
            except _GONE:
                suspects[name] = None
            except OSError:  # behind a folder that cannot be entered
                continue
        return suspects

    def _list(self, name: str) -> dict[str, bool] | None:
        """Return the names in a folder, and whether each is one. Return None if it is closed."""
        prefix = "" if name == "." else f"{name}/"
        try:
            with os.scandir(self._at(name)) as inside:
                return {prefix + each.name: each.is_dir(follow_symlinks=False) for each in inside}
        except (PermissionError, *_GONE):
            return None

    def _find_unlisted(
        self,
        listings: dict[str, dict[str, bool] | None],
        suspects: dict[str, os.stat_result | None],
    ) -> set[str]:
        """Return the known names that are gone although `lstat` may find them.

        Such a name lies behind a link in a folder's place, or differs from a new one in case.
        """
        gone = {
            name
            for name, status in suspects.items()
            if status and stat.S_ISDIR(self._entries[name][2]) and name not in listings
        }
        replaced = set(gone)
        grown = {
            name: inside
            for name, inside in listings.items()
            if inside and any(self._is_new(each) for each in inside)
        }
        if grown:
            for name in (*self._entries, *self._left_out):
                inside = grown.get(name.rpartition("/")[0] or ".")
                if inside and name not in inside and name != ".":
                    gone.add(name)
                    replaced.discard(name)
        folders = (n for n in gone if n in self._entries and stat.S_ISDIR(self._entries[n][2]))
        if above := tuple(f"{name}/" for name in folders if suspects.get(name, True)):
            gone.update(
                name for name in (*self._entries, *self._left_out) if name.startswith(above)
            )
        return gone - replaced

    def _compare_left_out(self, gone: set[str]) -> _New:
        """Take in the changes of left-out names. Return those that became or ceased to be folders.

        They are new, since a rule such as `dist/` ignores a name only as a folder.
        """
        new: _New = {}
        for name, known in list(self._left_out.items()):
            now = None
            if name not in gone:
                with contextlib.suppress(OSError):
                    now = _outline(os.lstat(self._at(name)))
            if now == known:
                continue
            if not now or now[1] != known[1]:
                del self._left_out[name]
                self._made_by_us.discard(name)
                if now:
                    new[name] = None
                    self._scan.folders.add(name)
            else:
                self._left_out[name] = now
                self._unopened.add(name)
            self._is_dirty = True
            self._rules.have_changed |= name.endswith(".gitignore")
            self._scan.findings.left_out.append(self._at(name))
        return new

    def _enter(
        self,
        name: str,
        status: os.stat_result,
        before: Version | None,
        inside: dict[str, bool] | None,
    ) -> _New:
        """Follow a path as it is now, and return the new names `inside` it."""
        after = self._read(name, status, before)
        self._entries[name] = (reliable(stamp(status), self._scan.began), *after)
        if self._inodes.pop(name, None) == status.st_ino:
            self._scan.findings.linked.add(self._at(name))
        if is_linked(status):
            self._inodes[name] = status.st_ino
        if before is UNKNOWN:
            self._note_revealed(name, after, status)
        else:
            self._note(name, before, after, stamp(status))
        if inside is None:
            return {}
        self._note_checkout(name, is_checkout=os.path.normpath(f"{name}/.git") in inside)
        new = [each for each in inside if self._is_new(each)]
        self._scan.folders.update(filter(inside.get, new))
        return dict.fromkeys(new, UNKNOWN if before is UNKNOWN else None)

    def _is_new(self, name: str) -> bool:
        is_known = name in self._entries or name in self._left_out or name in self._hidden
        return not is_known and name.rpartition("/")[2] != ".git"

    def _read(self, name: str, status: os.stat_result, before: Version | None) -> Version:
        """Return a path's version, and keep its content."""
        trio.from_thread.check_cancelled()
        committed, scan = self._committed.get(name), self._scan
        if committed and committed.is_at(status) and status.st_size <= MAX_IDLE_FILE_BYTES:
            return Version(committed.blob, status.st_mode)
        limit = 0 if self.cache.is_full and not scan.is_ours else MAX_IDLE_FILE_BYTES
        after, data = read(self._at(name), status, limit)
        if data is None and scan.is_ours and not same(before, after):
            after, data = read(self._at(name), status, MAX_FILE_BYTES)
        if data is None:
            return after
        self.cache.put(after.digest, data)
        if before and before.digest != after.digest and len(data) >= LARGE_FILE_BYTES:
            scan.findings.outdated.add(before.digest)
        if scan.is_ours and data and status.st_mtime_ns < scan.since:
            scan.old_contents[name] = blobs.blob_name(data, self._commit) if self._commit else ""
        return after

    def _note(self, name: str, before: Version | None, after: Version | None, now: Stamp) -> None:
        if not same(before, after):
            self._rules.have_changed |= name.endswith(".gitignore")
            if self._scan.is_ours:
                self._scan.edits[name] = PathEdit(self._at(name), before, after, by_command=True)
                self._scan.findings.stamps[self._at(name)] = now

    def _note_revealed(self, name: str, after: Version, status: os.stat_result) -> None:
        """Note a path that was left out until now, so that only its time hints at a change."""
        has_changed = status.st_ctime_ns >= self._scan.since
        may_have_moved = name.rpartition("/")[0] in self._scan.disturbed
        if not is_file(after):
            if has_changed or may_have_moved:
                self._scan.disturbed.add(name)
        elif has_changed or may_have_moved:
            self._note(name, UNKNOWN, after, stamp(status))
            if name in self._scan.edits:
                self._scan.edits[name] = self._scan.edits[name]._replace(doubt="unseen")

    def _note_checkout(self, name: str, *, is_checkout: bool) -> None:
        if is_checkout != (name in self._rules.checkouts):
            self._rules.checkouts ^= {name}
            self._rules.have_changed = True
            if self._scan.is_ours:
                self._scan.findings.checkouts[self._at(name)] = is_checkout

    def _add(self, new: _New, left_out: set[str]) -> _New:
        """Take in new names, and return those in the folders among them."""
        deeper: _New = {}
        scan, self._is_dirty = self._scan, True
        if len(self._entries) + len(new) - len(left_out) > listing.MAX_FILES:
            raise TooLarge(f"it holds over {listing.MAX_FILES:,} files that git does not ignore.")
        for name, before in new.items():
            known = None if before is UNKNOWN else before
            try:
                status = os.lstat(self._at(name))
            except (PermissionError, *_GONE):
                self._note(name, known, None, MISSING)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            is_kept = is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            is_adopted = name in left_out and not scan.is_ours and holds_checkout(self._at(name))
            if is_kept and (is_adopted or name not in left_out):
                deeper |= self._enter(name, status, before, self._list(name) if is_folder else None)
                continue
            self._note(name, known, None, MISSING)
            self._left_out[name] = _outline(status)
            if is_folder and scan.is_ours:
                self._unopened.add(name)
            if scan.is_ours and before is None and name not in self._made_by_us:
                scan.findings.left_out.append(self._at(name))
                self._made_by_us.add(name)
        self.cache.commit()
        return deeper

    async def _apply_new_rules(self, new: _New) -> _New:
        """Return the `new` names and what was left out, which is to be judged again."""
        again = new | {n: None if n in self._made_by_us else UNKNOWN for n in self._left_out}
        self._scan.made_earlier = self._made_by_us & self._left_out.keys()
        self._left_out, self._has_strays, self._is_dirty = {}, self.has_scanned, True
        if not self.has_scanned:  # an earlier session followed these, and this one has not
            self._scan.folders.update(n for n, e in self._entries.items() if stat.S_ISDIR(e[2]))
            adopted = {
                str(up) for name in self._rules.checkouts for up in Path(name, ".git").parents
            }
            strays = await self._ask_git(self._entries.keys() - adopted - {"."})
            inside = tuple(f"{name}/" for name in strays & self._scan.folders)
            self._entries = {
                name: entry
                for name, entry in self._entries.items()
                if name not in strays and not name.startswith(inside)
            }
            again |= dict.fromkeys(strays, UNKNOWN)
            again = {name: held for name, held in again.items() if not name.startswith(inside)}
        self._scan.folders.update(again.keys() - new.keys())
        return again

    async def _conclude(self) -> None:
        """Give the edits their true digests, and doubt those that hold a content from elsewhere."""
        scan, rules = self._scan, self._rules
        digests = await self._fetch_blobs(edit.before for edit in scan.edits.values())
        suspects = {
            name
            for name in scan.edits
            if name in scan.old_contents or rules.checkout_of(name) in rules.unstashed
        }
        made_earlier = tuple(f"{name}/" for name in scan.made_earlier)
        recorded = {edit.before.digest for edit in scan.edits.values() if edit.before}
        if suspects:
            recorded.update(digests.values())
            recorded.update(e[1] for name, e in self._entries.items() if name not in scan.edits)
        for name, edit in scan.edits.items():
            if old := edit.before:
                edit = edit._replace(
                    before=old._replace(digest=digests.get(old.digest, old.digest))
                )
            if f"{name}/".startswith(made_earlier):  # anybody may have written to it since
                edit = edit._replace(doubt="unseen")
            is_known = edit.digests[1] in recorded or scan.old_contents.get(name) in recorded
            if name in suspects and is_file(edit.after) and not (is_known or edit.doubt):
                edit = edit._replace(doubt="origin")
            if not same(edit.before, edit.after):
                scan.findings.edits.append(edit)

    async def _fetch_blobs(self, versions: Iterable[Version | None]) -> dict[str, str]:
        """Put the blobs that these versions name into the cache, and return their digests."""
        names = {each.digest for each in versions if each and blobs.is_blob(each.digest)}
        digests = dict.fromkeys(names, UNKNOWN.digest)

        def keep(blob: str, data: bytes) -> None:
            digests[blob] = digest(data)
            self.cache.put(digests[blob], data)

        if names:
            await blobs.read_blobs(names, self._root, self._scratch, keep)
            await trio.to_thread.run_sync(self.cache.commit)
        return digests

    def discard(self, outdated: set[str]) -> None:
        """Take contents out of the cache, unless a file still holds them. This blocks."""
        if outdated:
            self.cache.remove(outdated - {entry[1] for entry in self._entries.values()})

    def _at(self, name: str) -> str:
        return str(self._root) if name == "." else f"{self._root}/{name}"
