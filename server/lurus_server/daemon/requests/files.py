"""Requests about a project's files. Only `review_diff` needs an open session."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.patches import apply_patch, copy_checkout
from lurus_server.changes.recorded import read_changes, read_diff, read_file_texts
from lurus_server.changes.versions import read_path
from lurus_server.changes.worktrees.applying import Work
from lurus_server.core.file_changes import file_change
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import named_folder
from lurus_server.daemon.overflow import TextOnDisk
from lurus_server.daemon.requests.worktrees import enter, texts_of, work_of, writing
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.git import listing
from lurus_server.git.diff_sections import count_lines, split_diff
from lurus_server.git.run import failing
from lurus_server.secrets.leaks import files_with_secrets
from lurus_server.session.review.review_diff import find_review_files

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import FileChange

_IN_MEMORY_BYTES = 1 << 20


@serves("diff", Order.IN_SESSION)
async def diff(daemon: Services, request: requests.Diff) -> requests.DiffReport:
    path = daemon.registry.journal_path(request)
    if "promptNumber" not in request:
        async with work_of(daemon, path) as work:
            if work:
                return await _worktree_diff(daemon, request, work)
    if request.get("asFile"):
        raise LurusError(
            "invalid_request", "`asFile` only applies to the whole diff of a worktree."
        )
    with failing("make the diff"):
        diff = await read_diff(path, request.get("promptNumber"), request.get("checkOutput", True))
        if diff.files:
            enter(daemon, diff.root)
        if not request.get("ignored", True):
            await diff.drop_ignored(daemon.store.scratch)
        text = await diff.render(daemon.store.scratch)
    report: requests.DiffReport = {
        "files": list(diff.files.values()),
        "diff": text,
        "skipped": diff.skipped,
        "ignoredPaths": sorted(diff.ignored - diff.files.keys()),
    }
    if request.get("changes"):
        report["changes"] = _file_changes(text.encode())
    if request.get("summary"):
        return await _summed_up(report, io.BytesIO(text.encode()), diff.root)
    return report


async def _worktree_diff(
    daemon: Services, request: requests.Diff, work: Work
) -> requests.DiffReport:
    files, patch = await work.files(), work.worktree.folder / "session.patch"
    await work.write_patch(draft := patch.with_name("draft.patch"))
    ignored = {*work.changes.ignored, *work.last.left_out} - {each["path"] for each in files}
    report: requests.DiffReport = {
        "files": files,
        "diff": "",
        "skipped": work.last.skipped,
        "ignoredPaths": sorted(ignored),
        "keptPaths": work.last.kept,
        "otherRefs": work.last.other_refs,
    }
    if request.get("changes"):
        report["changes"] = _file_changes(draft.read_bytes())
    if request.get("summary"):
        with open(draft, "rb") as lines:
            report = await _summed_up(report, lines, work.worktree.root)
    if request.get("asFile"):
        return report | {"patchFile": str(draft.replace(patch))}
    if request.get("summary"):
        draft.unlink()
        return report
    with open(draft, encoding="utf-8", errors="replace", newline="") as file:
        size = draft.stat().st_size
        draft.unlink()
        if size <= _IN_MEMORY_BYTES:
            return report | {"diff": file.read()}
        pieces = iter(lambda: file.read(_IN_MEMORY_BYTES), "")
        handle = daemon.overflow.keep(await trio.to_thread.run_sync(TextOnDisk, pieces))
    return cast("requests.DiffReport", {**report, "diff": None, "overflow": {"diff": handle}})


async def _summed_up(
    report: requests.DiffReport, patch: Iterable[bytes], root: Path
) -> requests.DiffReport:
    """Give each file's line counts in place of the patch, of which it holds one line at a time."""
    counts = await trio.to_thread.run_sync(count_lines, patch)
    for file in report["files"]:
        if file["path"] in counts:
            lines: Any = counts[file["path"]] or {"added": 0, "removed": 0}
            file.update(lines)
    return report | {"diff": "", "root": str(root)} if report["files"] else report


def _file_changes(patch: bytes) -> list[FileChange]:
    sections = split_diff(patch)
    return [file_change(each.names[-1], each.whole.decode(errors="replace")) for each in sections]


@serves("diff_file", Order.IN_SESSION)
async def diff_file(daemon: Services, request: requests.DiffFile) -> requests.FileTexts:
    path = daemon.registry.journal_path(request)
    if "promptNumber" not in request and (texts := await texts_of(daemon, path, request["path"])):
        return texts
    with failing("read the file's versions"):
        return await read_file_texts(path, request)


@serves("undo_list", Order.IN_SESSION)
async def undo_list(daemon: Services, request: requests.UndoList) -> requests.UndoReport:
    changes = await read_changes(daemon.registry.journal_path(request), None)
    return {"entries": changes.undo.entries()}


@serves("review_diff", Order.IN_SESSION)
async def review_diff(daemon: Services, request: requests.ReviewDiff) -> requests.ReviewFiles:
    session = daemon.registry.require(request)
    window = session.settings.model_config.window
    step_aside()
    return await find_review_files(request, session.environment, window)


@serves("file_list", Order.NO_SESSION)
async def file_list(daemon: Services, request: requests.FileList) -> requests.FilePage:
    async def read() -> Iterable[Any]:
        folder = named_folder(request.get("cwd"))
        root = enter(daemon, daemon.home.project_of(str(folder)))
        with failing(f"list {folder}"):
            return await listing.project_files(root, daemon.store.scratch, folder)

    page, cursor = await daemon.pager.page(request, read)
    return {"files": page, "nextCursor": cursor}


@serves("checkout_copy", Order.NO_SESSION)
async def checkout_copy(daemon: Services, request: requests.CheckoutCopy) -> None:
    root = enter(daemon, daemon.home.project_of(request.get("cwd")))
    copy = named_folder(request["path"], must_exist=False)
    private = (*daemon.home.folders, daemon.home.user_home, copy.parent)
    with failing(f"copy {root} to {copy}"):
        await copy_checkout(root, copy, private, daemon.store.scratch)


@serves("patch_apply", Order.NO_SESSION)
async def patch_apply(daemon: Services, request: requests.PatchApply) -> requests.PatchApplied:
    root = enter(daemon, daemon.home.project_of(request.get("cwd")))
    if ("patch" in request) == ("patchFile" in request):
        raise LurusError("invalid_request", "Give either `patch` or `patchFile`.")
    base, journal = {}, None
    async with contextlib.AsyncExitStack() as held:
        held.enter_context(failing("apply the patch"))
        if "sessionId" in request:
            with contextlib.suppress(LurusError):  # it may be deleted, or open in another process
                diff = await read_diff(daemon.registry.journal_path(request), None)
                base = diff.parts[0][0] if diff.parts else {}
                journal = await held.enter_async_context(writing(daemon, request))
        patch, maybe = request.get("patch", "").encode(), request.get("maybeApplied", False)
        if "patchFile" in request:
            patch = await trio.to_thread.run_sync(_read_patch, request["patchFile"])
        scratch = daemon.store.scratch
        files = await apply_patch(patch, base, root, scratch, journal, maybe_applied=maybe)
    return {"files": files}


@serves("patch_secrets", Order.NO_SESSION)
async def patch_secrets(daemon: Services, request: requests.PatchSecrets) -> requests.SecretPaths:
    root = enter(daemon, daemon.home.project_of(request.get("cwd")))
    patch = await trio.to_thread.run_sync(_read_patch, request["patchFile"])
    added = {each.names[-1]: each.added_text for each in split_diff(patch) if not each.is_deletion}
    return {"paths": await trio.to_thread.run_sync(files_with_secrets, added, root)}


def _read_patch(path: str) -> bytes:
    if "\0" in path or (data := read_path(os.path.realpath(path))[1]) is None:
        problem = f"The patch {path} is missing, unreadable or too large."
        raise LurusError("not_found", f"{problem} Name a file of up to 256 MiB.")
    return data
