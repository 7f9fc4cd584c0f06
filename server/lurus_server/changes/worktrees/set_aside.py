"""Puts back into a worktree's last tree what a stash or a switch took out of its files.

The first tree holds the user's branch and uncommitted work. After a stash or a switch, the prompt
worked on other versions of some files. What it did to those is merged into the user's versions.
A file is left as it is if the prompt is known to have changed the user's version directly, or if
all of the user's change is still in it.
"""

from __future__ import annotations

import stat
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import trio

from lurus_server.changes.versions import PathEdit, is_file, read_path
from lurus_server.git.history import Moves
from lurus_server.git.trees import SUBMODULE, Entries, Entry, TreeRepository


class PutBack(NamedTuple):
    """The corrections of a last tree."""

    entries: Entries
    clashes: list[str]  # those of them that lack the prompt's change, which did not merge


async def put_back(
    repository: TreeRepository,
    first: str,
    last: str,
    commit: str,
    moves: Moves,
    direct: Mapping[str, PathEdit],
    temp: Path,
) -> PutBack:
    """Correct `last`. The first tree was made while HEAD was at `commit`."""
    found = PutBack({}, [])
    if not (moves.has_stashed or moves.has_checked_out or moves.other_base is not None):
        return found
    users, prompts = await repository.compare(first, last)
    bases = await _bases(repository, users, commit, moves)
    known = {name: direct[name] for name in bases.keys() & direct}
    own = await explained(repository, users, prompts, known, temp)
    bases = {name: base for name, base in bases.items() if name not in own}
    merging = [name for name, base in bases.items() if base != prompts[name]]
    found.entries.update((name, users[name]) for name in bases.keys() - merging)
    for side, entries in (("base", bases), ("user", users), ("prompt", prompts)):
        await repository.extract({name: entries[name] for name in merging}, temp / side)
    for name in merging:
        base, user, prompt = (temp / side / name for side in ("base", "user", "prompt"))
        user_entry, prompt_entry = users[name], prompts[name]
        if user_entry and prompt_entry and _are_plain([user_entry, prompt_entry, bases[name]]):
            if _holds_all(prompt, user, base):  # a merge would double what the prompt has moved
                continue
            _check_out_like(base, [user, prompt])
            is_built_on = _is_built_on(prompt, user, base)
            if bases[name] and await repository.merge_file(user, base, prompt):
                found.entries[name] = prompt_entry._replace(blob=await repository.store(user))
                continue
            if is_built_on:
                continue
        elif bases[name] and user_entry and not prompt_entry and _is_same_text(user, base):
            continue
        if not moves.holds_work and moves.other_base is None:
            continue  # nothing is put aside any longer, so the prompt has rewritten these lines
        found.entries[name] = user_entry
        found.clashes.append(name)
    return PutBack({n: e for n, e in found.entries.items() if e != prompts[n]}, found.clashes)


async def explained(
    repository: TreeRepository,
    old: Entries,
    new: Entries,
    edits: Mapping[str, PathEdit],
    temp: Path,
) -> set[str]:
    """Return the names whose edit leads from their `old` content to their `new` one."""
    for side, entries in (("first", old), ("last", new)):
        await repository.extract({name: entries[name] for name in edits}, temp / side)
    return await trio.to_thread.run_sync(
        lambda: {n for n in edits if _leads(edits[n], temp / "first" / n, temp / "last" / n)}
    )


async def _bases(repository: TreeRepository, users: Entries, commit: str, moves: Moves) -> Entries:
    """Return the version that the prompt had to work on, where that may not be the user's."""
    committed = switched = await repository.entries(commit)
    if moves.other_base is not None:
        switched = await repository.entries(moves.other_base)
    submodules = tuple(
        f"{name}/"
        for name, entry in (*committed.items(), *switched.items())
        if entry and entry.mode == SUBMODULE
    )
    bases: Entries = {}
    for name, user in users.items():
        old, base = committed.get(name), switched.get(name)
        # A forced switch drops the uncommitted changes of tracked files.
        is_discarded = old and (moves.has_checked_out or moves.other_base is not None)
        is_moved = moves.has_stashed or moves.has_switched or is_discarded or old != base
        if is_moved and base != user and not f"{name}/".startswith(submodules):
            bases[name] = base
    return bases


def _are_plain(entries: Iterable[Entry | None]) -> bool:
    return all(stat.S_ISREG(entry.mode) for entry in entries if entry)


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.is_file() and not path.is_symlink() else []


def _leads(edit: PathEdit, old: Path, new: Path) -> bool:
    """Tell whether an edit leads from the content of one file to that of the other."""
    versions = (edit.before, edit.after, read_path(str(old))[0], read_path(str(new))[0])
    digests = [each.digest if each and is_file(each) else None for each in versions]
    return digests[:2] == digests[2:]


def _check_out_like(base: Path, files: list[Path]) -> None:
    """Give a committed version the line endings that git has given the files."""
    data = base.read_bytes() if base.is_file() and not base.is_symlink() else b""
    if data and b"\r" not in data and all(b"\r\n" in each.read_bytes() for each in files):
        base.write_bytes(data.replace(b"\n", b"\r\n"))


def _holds_all(prompt: Path, user: Path, base: Path) -> bool:
    """Tell whether each line that the user added is there, and none that the user removed."""
    new, own, old = (Counter(_lines(each)) for each in (prompt, user, base))
    return bool(own - old) and own - old <= new - old and old - own <= old - new


def _is_built_on(prompt: Path, user: Path, base: Path) -> bool:
    """Tell whether most of the user's own lines are there, as after `git stash pop`."""
    own = set(_lines(user)).difference(_lines(base), [b""])
    if not own:  # the versions may differ only by the line endings that git converts
        return _is_same_text(user, base)
    return 2 * len(own.intersection(_lines(prompt))) > len(own)


def _is_same_text(one: Path, other: Path) -> bool:
    return other.is_file() and not other.is_symlink() and _lines(one) == _lines(other)
