"""What Write and Edit share: planning a change, checking it, and storing it whole."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

import trio

from lurus_server.core.errors import ToolError
from lurus_server.core.files import write_atomically, write_in_place
from lurus_server.core.sensitive import PROTECTED
from lurus_server.policy.access import Access
from lurus_server.secrets.masking import MASK
from lurus_server.tools.base import Call, Change, FileTool, ToolResult
from lurus_server.tools.files import UNDECODABLE, decode, is_binary, readable, stamp, version

if TYPE_CHECKING:
    from pathlib import Path

    from lurus_server.core.conversation import Json
    from lurus_server.tools.files import Files

MAX_FILE_BYTES = 64 * 1024 * 1024

# pnpm and uv link installed files to one store, which all of the user's projects share.
_INSTALLED = frozenset({"node_modules", "site-packages"})

# Shared by all sessions, so that each change is made to the result of the one before.
_locks: WeakValueDictionary[Path, trio.Lock] = WeakValueDictionary()


class Original(NamedTuple):
    """A file as it is now."""

    data: bytes
    text: str  # encodes back to `data` with `surrogateescape`
    status: os.stat_result
    known: bool  # the model has seen this version


class Revision(NamedTuple):
    text: str
    report: str  # for the model, once it is stored
    known: bool  # the model will know the whole result


class _Plan(NamedTuple):
    original: Original | None
    revision: Revision
    data: bytes
    change: Change


class EditingTool(FileTool):
    only_in = "agent"

    @abstractmethod
    def revise(self, files: Files, path: Path, original: Original | None, input_: Json) -> Revision:
        """Work out the file's new text. This runs in a worker thread, and writes nothing."""

    def access(self, input_: Json) -> Access:
        return Access(self.spec["name"], "write", input_["file_path"])

    async def preview(self, input_: Json, files: Files) -> Change | None:
        path = files.workspace.resolve(input_["file_path"])
        return (await trio.to_thread.run_sync(self._plan, files, path, input_)).change

    async def run(self, call: Call) -> ToolResult:
        files = call.files
        path = files.workspace.resolve(call.input["file_path"])
        files.learn_secrets()
        async with _locks.setdefault(path, trio.Lock()):
            return await trio.to_thread.run_sync(self._apply, path, call)

    def _apply(self, path: Path, call: Call) -> ToolResult:
        files = call.files
        original, revision, data, change = self._plan(files, path, call.input)
        name = files.name(path)
        if call.approved not in (None, change):
            raise ToolError(
                f"{name} changed while the approval was awaited, so nothing was written. "
                "Read it, then send the change again."
            )
        if original and original.data == data:
            return ToolResult(
                f"{name} already has this content; nothing was changed. A file keeps its line "
                "endings and BOM: to convert those, use a command."
            )
        files.before_write(path, original.data if original else None, data)
        if _stamp_now(path) != (stamp(original.status) if original else None):
            raise ToolError(f"Something else is writing {name}. Read it, then try again.")
        note = store(files, path, original, data)
        if revision.known:
            files.seen[path] = version(path.stat(), data)
        return ToolResult(revision.report + note, change=change)

    def _plan(self, files: Files, path: Path, input_: Json) -> _Plan:
        from lurus_server.tools.diffs import unified_diff

        if input_["file_path"].endswith("/"):
            raise ToolError("file_path ends in a slash. Name a file; its folders are created.")
        original = self._load(files, path)
        revision = self.revise(files, path, original, input_)
        refuse_damage(files, original, revision.text)
        data = revision.text.encode(errors="surrogateescape")
        before = readable(original.text) if original else None
        after = readable(revision.text)
        diff = unified_diff(files.workspace.display(path), before, after)
        return _Plan(original, revision, data, Change(path, before, after, diff))

    def _load(self, files: Files, path: Path) -> Original | None:
        name = files.name(path)
        try:
            with files.open(path) as file:
                status = os.fstat(file.fileno())
                if status.st_size > MAX_FILE_BYTES:
                    raise ToolError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB. Use a command.")
                data = file.read()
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


def store(files: Files, path: Path, original: Original | None, data: bytes) -> str:
    """Write a file, keeping its names, owner and attributes. Return any note for the model."""
    linked = original is not None and original.status.st_nlink > 1
    installed = linked and not _INSTALLED.isdisjoint(path.parts)
    if original and not installed and (linked or _rename_loses(path, original.status)):
        if linked and _is_protected(files.workspace.root, original.status):
            raise ToolError(f"{files.name(path)} is a hard link to a protected file. Name that.")
        write_in_place(path, original.data, data)
        return " Its other names (hard links) changed with it." * linked
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data, 0o666)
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
