"""Plans changes to files, checks them, and makes all of them or none."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.files import write_atomically, write_in_place
from lurus_server.core.sensitive import PROTECTED
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Change, ToolResult
from lurus_server.tools.diffs import unified_diff
from lurus_server.tools.editing import EditingTool, Original, Revision
from lurus_server.tools.files import UNDECODABLE, decode, is_binary, readable, stamp, version
from lurus_server.tools.syntax import syntax_warning

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from lurus_server.tools.base import Part
    from lurus_server.tools.files import Files

MAX_FILE_BYTES = 64 * 1024 * 1024

# pnpm and uv link installed files to one store, which all of the user's projects share.
_INSTALLED = frozenset({"node_modules", "site-packages"})

# Shared by all sessions, so that each change is made to the result of the one before.
_locks: WeakValueDictionary[Path, trio.Lock] = WeakValueDictionary()


class Plan(NamedTuple):
    original: Original | None
    revision: Revision
    data: bytes | None  # None deletes the file
    change: Change


async def edit_files(files: Files, parts: Sequence[Part]) -> ToolResult:
    """Serve calls of editing tools, each for another file, as one."""
    by_path: dict[Path, Part] = {}
    for part in parts:
        path = files.workspace.resolve(part.input["file_path"])
        if by_path.setdefault(path, part) is not part:
            raise ToolError(
                f"{files.name(path)} is named in two ways or moved onto. Split the call."
            )
    files.learn_secrets()
    async with contextlib.AsyncExitStack() as held:
        for path in sorted(by_path):  # in one order, so that two calls cannot block each other
            await held.enter_async_context(_locks.setdefault(path, trio.Lock()))
        return await trio.to_thread.run_sync(_apply, files, by_path)


def plan(files: Files, path: Path, part: Part) -> Plan:
    """Work out what a call of an editing tool would do. This blocks, and writes nothing."""
    assert isinstance(part.tool, EditingTool)
    if part.input["file_path"].endswith("/"):
        raise ToolError("file_path ends in a slash. Name a file; its folders are created.")
    original = load(files, path)
    revision = part.tool.revise(files, path, original, part.input)
    before = readable(original.text) if original else None
    data = after = None
    if revision.text is not None:
        refuse_damage(files, revision.moved or original, revision.text)
        data, after = revision.text.encode(errors="surrogateescape"), readable(revision.text)
    elif original and is_binary(original.data):
        before = "[binary]\n"
    diff = unified_diff(files.workspace.display(path), before, after)
    return Plan(original, revision, data, Change(path, before, after, diff))


def _apply(files: Files, parts: dict[Path, Part]) -> ToolResult:
    plans = {path: plan(files, path, part) for path, part in parts.items()}
    for path, each in plans.items():
        if parts[path].approved not in (None, each.change):
            raise ToolError(
                f"{files.name(path)} changed while the approval was awaited, so nothing was "
                "written. Read it, then send the change again."
            )
    due = {path: each for path, each in plans.items() if _data_of(each.original) != each.data}
    for path, each in due.items():
        files.before_write(path, _data_of(each.original), each.data)
    notes = _store_all(files, due)
    reports = [
        each.revision.report + notes.get(path, "")
        if path in due
        else f"{files.name(path)} already has this content; nothing was changed. A file keeps its "
        "line endings and BOM: to convert those, use a command."
        for path, each in plans.items()
    ]
    for path, (original, revision, data, change) in due.items():
        if data is None or change.after is None:
            files.seen.pop(path, None)
            continue
        if revision.known:
            files.seen[path] = version(path.stat(), data)
        earlier = revision.moved or original
        reports.append(syntax_warning(path, earlier.text if earlier else None, change.after))
    changes = tuple(each.change for each in due.values())
    return ToolResult("\n".join(filter(None, reports)), changes=changes)


def _store_all(files: Files, plans: dict[Path, Plan]) -> dict[Path, str]:
    """Write and delete files, taking it all back if one fails. Return notes for the model."""
    notes: dict[Path, str] = {}
    set_aside: dict[Path, Path] = {}
    folders: set[Path] = set()
    try:
        for path, (original, revision, data, _) in plans.items():
            if _stamp_now(path) != (stamp(original.status) if original else None):
                raise ToolError(f"Something else is writing {files.name(path)}. Read it again.")
            if data is None:
                set_aside[path] = path.rename(path.with_name(f".lurus-{os.urandom(6).hex()}.tmp"))
                continue
            folders.update(folder for folder in path.parents if not folder.exists())
            mode = stat.S_IMODE(revision.moved.status.st_mode) & 0o777 if revision.moved else 0o666
            notes[path] = store(files, path, original, data, mode)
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
            store(files, path, now, made.original.data)
        else:
            path.unlink()
    except (OSError, ToolError):
        return False
    return True


def _data_of(original: Original | None) -> bytes | None:
    return original.data if original else None


def load(files: Files, path: Path) -> Original | None:
    """Read a file that is to be changed, or return None if there is none."""
    name = files.name(path)
    try:
        with files.open(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Use a command.")
            data = files.buffers.content(path, file.read())
    except FileNotFoundError:
        return None
    # A rename would replace the file regardless, and root may write anything.
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise ToolError(f"{name} is read-only. Leave it, or ask the user whether to change it.")
    known = files.seen.get(path) == version(status, data)
    return Original(data, decode(data), status, known)


def refuse_damage(files: Files, original: Original | None, new: str) -> None:
    """Refuse text that would write a stand-in for the real thing, or change the encoding."""
    old = original.text if original else ""
    if new.count(MASK) > old.count(MASK) and (MASK not in old or files.secrets.mask(old) != old):
        raise ToolError(
            f"{MASK} only stands for a secret value, and must not be written to a file. Use Edit "
            "on the text around the value, or have the code read it from its variable."
        )
    if original and is_binary(original.data):
        raise ToolError(
            "The file is binary or UTF-16, and this would make it UTF-8. Change it with a command "
            "such as iconv, or delete it first if it is meant to become UTF-8."
        )
    # Counted, since some bytes of a file in GBK or Shift JIS are valid UTF-8 by chance.
    if not old.isascii() and re.search(UNDECODABLE, old) and _non_ascii(new) - _non_ascii(old):
        raise ToolError(
            "The file is not UTF-8, so writing \ufffd or other non-ASCII characters would "
            "damage it. Change only ASCII text, or convert the file with iconv and back."
        )


def store(
    files: Files, path: Path, original: Original | None, data: bytes, mode: int = 0o666
) -> str:
    """Write a file, keeping its names, owner and attributes. Return any note for the model."""
    linked = original is not None and original.status.st_nlink > 1
    installed = linked and not _INSTALLED.isdisjoint(path.parts)
    if original and not installed and (linked or _rename_loses(path, original.status)):
        if linked and _is_protected(files.workspace.root, original.status):
            raise ToolError(f"{files.name(path)} is a hard link to a protected file. Name that.")
        write_in_place(path, original.data, data)
        return " Its other names (hard links) changed with it." * linked
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data, mode)
    return " It is now a copy: the package store that it was linked to is unchanged." * installed


def _rename_loses(path: Path, status: os.stat_result) -> bool:
    """Tell whether a new file could not stand in for this one."""
    if not hasattr(os, "listxattr"):  # macOS, where Python cannot copy extended attributes
        return True
    ours = status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups())
    return not (ours or os.geteuid() == 0) or not os.access(path.parent, os.W_OK)


def _is_protected(root: Path, status: os.stat_result) -> bool:
    paths = (each for name in PROTECTED for each in (root / name, *(root / name).glob("*")))
    return any(each.is_file() and os.path.samestat(each.stat(), status) for each in paths)


def _non_ascii(text: str) -> Counter[str]:
    return Counter(re.sub("[\0-\x7f\udc80-\udcff]+", "", text))


def _stamp_now(path: Path) -> tuple[int, int, int] | None:
    try:
        return stamp(path.stat())
    except FileNotFoundError:
        return None
