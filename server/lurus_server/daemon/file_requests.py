"""Requests about a project's files. Only `review_diff` needs an open session."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints import listing, patches
from lurus_server.checkpoints.checkout import copy_checkout
from lurus_server.checkpoints.versions import look
from lurus_server.core.reporter import acknowledged, receipt
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import named_folder
from lurus_server.process.programs import writable_folders
from lurus_server.session.changes import read_diff
from lurus_server.session.file_texts import read_file_texts

if TYPE_CHECKING:
    from collections.abc import Iterator
    from pathlib import Path

    from lurus_protocol import requests, results
    from lurus_server.daemon.pager import Pager
    from lurus_server.daemon.registry import SessionRegistry


class FileRequests:
    def __init__(self, registry: SessionRegistry, pager: Pager) -> None:
        self._registry, self._pager = registry, pager
        self._home, self._store = registry.opener.home, registry.opener.store
        self._scratch = self._store.scratch

    async def diff(self, request: requests.Diff) -> results.DiffReport:
        path = self._journal_path(request)
        with _failing("make the diff"):
            diff = await read_diff(path, request.get("promptNumber"))
            if diff.files:
                self._enter(diff.root)
            if not request.get("ignored", True):
                await diff.drop_ignored(self._scratch)
            text = await diff.render(self._scratch)
        return {
            **receipt(request),
            "request": "diff",
            "files": list(diff.files.values()),
            "diff": text,
            "skipped": diff.skipped,
            "ignoredPaths": sorted(diff.ignored - diff.files.keys()),
        }

    async def diff_file(self, request: requests.DiffFile) -> results.FileTexts:
        with _failing("read the file's versions"):
            return await read_file_texts(self._journal_path(request), request)

    async def review(self, request: requests.ReviewDiff) -> results.ReviewFiles:
        from lurus_server.session.review_diff import review_diff

        return await review_diff(request, self._registry.require(request).context)

    async def list(self, request: requests.FileList) -> results.FilePage:
        if "cursor" in request:
            page, cursor = await self._pager.following("files", request["cursor"])
        else:
            folder = named_folder(request.get("cwd"))
            root = self._enter(self._home.project_of(str(folder)))
            with _failing(f"list {folder}"):
                names = await listing.project_files(root, self._scratch, folder)
            page, cursor = await self._pager.first("files", names)
        return {**receipt(request), "request": "file_list", "files": page, "nextCursor": cursor}

    async def copy(self, request: requests.CheckoutCopy) -> results.Acknowledged:
        root = self._enter(self._home.project_of(request.get("cwd")))
        copy = named_folder(request["path"], must_exist=False)
        private = (*self._home.folders, self._home.user_home, copy.parent)
        with _failing(f"copy {root} to {copy}"):
            await copy_checkout(root, copy, private, self._scratch)
        return acknowledged(request)

    async def apply(self, request: requests.PatchApply) -> results.PatchApplied:
        root = self._enter(self._home.project_of(request.get("cwd")))
        if ("patch" in request) == ("patchFile" in request):
            raise LurusError("invalid_request", "Give either `patch` or `patchFile`.")
        base = {}
        with _failing("apply the patch"):
            if "sessionId" in request:
                with contextlib.suppress(LurusError):  # the session may have been deleted
                    diff = await read_diff(self._journal_path(request), None)
                    base = diff.parts[0][0] if diff.parts else {}
            patch, maybe = request.get("patch", "").encode(), request.get("maybeApplied", False)
            if "patchFile" in request:
                patch = await trio.to_thread.run_sync(_read_patch, request["patchFile"])
            files = await patches.apply(patch, base, root, self._scratch, maybe_applied=maybe)
        return {**receipt(request), "request": "patch_apply", "files": files}

    async def prune(self, request: requests.SessionPrune) -> results.SessionsPruned:
        root = None if request.get("allProjects") else self._home.project_of(request.get("cwd"))
        step_aside()
        seconds, is_dry = request["olderThanDays"] * 86400, request.get("dryRun", False)
        removed = await trio.to_thread.run_sync(self._store.prune, root, seconds, is_dry)
        return {**receipt(request), "request": "session_prune", "sessionIds": removed}

    def _journal_path(
        self, request: requests.Diff | requests.DiffFile | requests.PatchApply
    ) -> Path:
        if session := self._registry.find(request):
            return session.journal.path
        return self._store.find(self._registry.require_id(request))

    def _enter(self, root: Path) -> Path:
        """Prepare to run git for a project, in which no session may have been opened yet."""
        writable_folders.add_project(root, self._home.data)
        step_aside()
        return root


def _read_patch(path: str) -> bytes:
    if "\0" in path or (data := look(os.path.realpath(path))[1]) is None:
        problem = f"The patch {path} is missing, unreadable or too large."
        raise LurusError("not_found", f"{problem} Name a file of up to 256 MiB.")
    return data


@contextlib.contextmanager
def _failing(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check that git is installed, and that the disk has room."
        raise LurusError("storage_failed", f"Cannot {action}: {error}. {remedy}") from None
