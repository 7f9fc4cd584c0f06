"""Plans changes to files, checks them, and makes all of them or none."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import trio

from lurus_server.core.conversation import Json
from lurus_server.core.errors import ToolError
from lurus_server.core.files import write_atomically, write_in_place
from lurus_server.core.fingerprints import MISSING, stamp, stamp_at, version
from lurus_server.core.sensitive import PROTECTED
from lurus_server.git import layout
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Change, ToolResult
from lurus_server.tools.editing.diffs import hunks_between, unified_diff, with_hunks
from lurus_server.tools.editing.encodings import refuse_new_characters
from lurus_server.tools.editing.revising import REVISERS, Method, Original, Revision, load
from lurus_server.tools.editing.syntax import syntax_warning
from lurus_server.tools.files.seen import edited, written
from lurus_server.tools.files.view import Files, is_binary, readable

# pnpm and uv link installed files to one store, which all of the user's projects share.
_INSTALLED = frozenset({"node_modules", "site-packages"})

# Shared by all sessions, so that each change is made to the result of the one before.
_locks: WeakValueDictionary[Path, trio.Lock] = WeakValueDictionary()


class FileRequest(NamedTuple):
    """What a call asks for one file."""

    method: Method
    input: Json
    approved: Change | None = None


class Plan(NamedTuple):
    """A change that has been worked out and checked, and is yet to be written."""

    original: Original | None
    revision: Revision
    data: bytes | None  # None deletes the file
    change: Change

    @property
    def old_data(self) -> bytes | None:
        return self.original.data if self.original else None


async def edit_files(files: Files, requests: Sequence[FileRequest]) -> ToolResult:
    """Serve calls of editing tools, each for another file, as one."""
    by_path: dict[Path, FileRequest] = {}
    for request in requests:
        path = files.workspace.resolve(request.input["file_path"])
        if by_path.setdefault(path, request) is not request:
            raise ToolError(
                f"{files.name(path)} is named in two ways or moved onto. Split the call."
            )
    files.learn_secrets()
    async with contextlib.AsyncExitStack() as held:
        for path in sorted(by_path):  # in one order, so that two calls cannot block each other
            await held.enter_async_context(_locks.setdefault(path, trio.Lock()))
        return await trio.to_thread.run_sync(_apply, files, by_path)


async def preview(files: Files, request: FileRequest) -> Change:
    """Return the change that a call would make, for an approval request."""
    files.learn_secrets()
    path = files.workspace.resolve(request.input["file_path"])
    await files.buffers.fetch(path)
    return (await trio.to_thread.run_sync(_plan, files, path, request)).change


def _plan(files: Files, path: Path, request: FileRequest) -> Plan:
    """Work out what a call of an editing tool would do. This blocks, and writes nothing."""
    if request.input["file_path"].endswith("/"):
        raise ToolError("file_path ends in a slash. Name a file; its folders are created.")
    original = load(files, path)
    revision = REVISERS[request.method](files, path, original, request.input)
    if revision.moved:  # where case is ignored, what was loaded is the file that is about to go
        original = None
    return _checked(files, path, original, revision)


def _checked(files: Files, path: Path, original: Original | None, revision: Revision) -> Plan:
    before = readable(original.text) if original else None
    data = after = None
    if revision.text is not None:
        _refuse_damage(files, revision.moved or original, revision.text)
        data, after = revision.text.encode(errors="surrogateescape"), readable(revision.text)
    elif original and is_binary(original.data):
        before = "[binary]\n"
    diff = unified_diff(files.workspace.display(path), before, after)
    return Plan(original, revision, data, Change(path, before, after, diff))


def _as_approved(files: Files, plan: Plan, approved: Change | None) -> Plan:
    """Narrow a plan to the hunks that the user allowed, or raise if they were shown another."""
    if not approved:
        return plan
    original, text, (path, before, after, diff, _) = plan.original, plan.revision.text, plan.change
    if approved._replace(hunks=None) != plan.change:
        raise ToolError(
            f"{files.name(path)} changed while the approval was awaited, so nothing was "
            "written. Read it, then send the change again."
        )
    if approved.hunks is None or not original or text is None:
        return plan
    if files.secrets.mask(diff).count("\n@@ ") != diff.count("\n@@ "):
        raise ToolError("A secret hid some hunks from the user, so nothing was written. Tell them.")
    hunks = hunks_between(before or "", after or "")
    text = with_hunks(original.text, text, [hunks[number] for number in sorted(approved.hunks)])
    return _checked(files, path, original, Revision(text, f"Edited {files.name(path)} in part."))


def _apply(files: Files, requests: dict[Path, FileRequest]) -> ToolResult:
    plans = {
        path: _as_approved(files, _plan(files, path, request), request.approved)
        for path, request in requests.items()
    }
    due = {path: each for path, each in plans.items() if each.old_data != each.data}
    for path, each in due.items():
        files.environment.checkpoints.before_write(path, each.old_data, each.data)
    notes = _store_all(files, due)
    reports = [
        each.revision.report + notes.get(path, "")
        if path in due
        else f"{files.name(path)} already has this content; nothing was changed. A file keeps its "
        "line endings and BOM: to convert those, use a command."
        for path, each in plans.items()
    ]
    seen = []
    for path, (original, revision, data, change) in due.items():
        if data is None or change.after is None:
            continue
        earlier, now = revision.moved or original, version(path.stat(), data)
        if revision.is_whole or not earlier:
            seen.append(written(path, now))
        else:
            seen.append(edited(path, now, earlier.path, earlier.version))
        reports.append(syntax_warning(path, earlier.text if earlier else None, change.after))
    changes = tuple(each.change for each in due.values())
    return ToolResult("\n".join(filter(None, reports)), changes=changes, seen=tuple(seen))


def _store_all(files: Files, plans: dict[Path, Plan]) -> dict[Path, str]:
    """Write and delete files, taking it all back if one fails. Return notes for the model."""
    notes: dict[Path, str] = {}
    set_aside: dict[Path, Path] = {}
    folders: set[Path] = set()
    try:
        for path, (original, revision, data, _) in plans.items():
            if stamp_at(path) != (stamp(original.status) if original else MISSING):
                raise ToolError(f"Something else is writing {files.name(path)}. Read it again.")
            if data is None:
                set_aside[path] = path.rename(path.with_name(f".lurus-{os.urandom(6).hex()}.tmp"))
                continue
            folders.update(folder for folder in path.parents if not folder.exists())
            mode = stat.S_IMODE(revision.moved.status.st_mode) & 0o777 if revision.moved else 0o666
            notes[path] = _store(files, path, original, data, mode)
    except (OSError, ToolError) as error:
        stuck = [p for p in (*notes, *set_aside) if not _undo(files, p, plans[p], set_aside.get(p))]
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if len(plans) == 1:
            raise
        state = f"Only {', '.join(map(files.name, stuck))}" if stuck else "No file"
        raise ToolError(f"{str(error).rstrip('.')}. {state} was changed.") from None
    for aside in set_aside.values():
        aside.unlink()
    return notes


def _undo(files: Files, path: Path, made: Plan, aside: Path | None) -> bool:
    try:
        if aside:
            aside.rename(path)
        elif made.original and made.data is not None:
            now = made.original._replace(data=made.data, status=path.stat())
            _store(files, path, now, made.original.data)
        else:
            path.unlink()
    except (OSError, ToolError):
        return False
    return True


def _refuse_damage(files: Files, original: Original | None, new: str) -> None:
    """Refuse text that would write a stand-in for the real thing, or change the encoding."""
    old = original.text if original else ""
    adds_mask = MASK in new and new.count(MASK) > old.count(MASK)
    if adds_mask and (MASK not in old or files.secrets.mask(old) != old):
        raise ToolError(
            f"{MASK} only stands for a secret value, and must not be written to a file. Use Edit "
            "on the text around the value, or have the code read it from its variable."
        )
    if original and is_binary(original.data):
        raise ToolError(
            "The file is binary or UTF-16, and this would make it UTF-8. Change it with a command "
            "such as iconv, or delete it first if it is meant to become UTF-8."
        )
    refuse_new_characters(old, new)


def _store(
    files: Files, path: Path, original: Original | None, data: bytes, mode: int = 0o666
) -> str:
    """Write a file, keeping its names, owner and attributes. Return any note for the model."""
    linked = original is not None and original.status.st_nlink > 1
    installed = linked and not _INSTALLED.isdisjoint(path.parts)
    if original and not installed and (linked or _rename_loses(path, original.status)):
        if linked and _is_protected(files.workspace.root, original.status):
            raise ToolError(f"{files.name(path)} is a hard link to a protected file. Name that.")
        write_in_place(path, original.data, data)
        return " Its other names (hard links) changed with it." if linked else ""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data, mode)
    if installed:
        return " It is now a copy: the package store that it was linked to is unchanged."
    return ""


def _rename_loses(path: Path, status: os.stat_result) -> bool:
    """Tell whether a new file could not stand in for this one."""
    if not hasattr(os, "listxattr"):  # macOS, where Python cannot copy extended attributes
        return True
    ours = status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups())
    return not (ours or os.geteuid() == 0) or not os.access(path.parent, os.W_OK)


def _is_protected(root: Path, status: os.stat_result) -> bool:
    names = (*PROTECTED, *layout.PROTECTED)
    paths = (each for name in names for each in (root / name, *(root / name).glob("*")))
    return any(each.is_file() and os.path.samestat(each.stat(), status) for each in paths)
