"""Fetches and keeps patches, and has the daemon apply them to the user's files."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from lurus.batch.files import writing
from lurus.batch.results import fail
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.batch.results import Result
    from lurus.batch.state import State
    from lurus.client.asynchronous import Connection

_MAX_INLINE_CHARS = 1 << 20  # a request's line has a limit


async def fetch(result: Result, connection: Connection) -> None:
    """Fill in what the prompt did in its worktree. If part of that is missing, the prompt fails."""
    request = {"type": "diff", "sessionId": result["sessionId"], "ignored": False}
    try:
        report = await connection.request(request)
    except LurusError as error:
        if not result["error"]:  # a prompt that was refused has left no session
            fail(result, error)
        return
    result["patch"] = report["diff"]
    result["patchStatus"] = "unapplied" if report["diff"] else None
    # An absolute path lies outside the worktree, where the change stays.
    lacking = [each for each in report["skipped"] if not os.path.isabs(each["path"])]
    if lacking and not result["error"]:
        causes = " ".join(f"{each['path']}: {each['reason']}" for each in lacking[:10])
        fail(result, LurusError("storage_failed", f"The patch is not whole. {causes}"))


def save(patch: str, key: str, root: Path) -> Path:
    """Keep a patch in the git folder, where it outlasts the run and shows in no `git status`."""
    name = hashlib.sha256((key + patch).encode()).hexdigest()[:16]
    with writing(root / ".git"):
        path = _git_folder(root) / "lurus-patches" / f"{name}.patch"
    with writing(path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(6).hex()}")
        draft.write_bytes(patch.encode())
        draft.replace(path)
    return path


def _git_folder(root: Path) -> Path:
    folder = root / ".git"
    for pointer in (".", "commondir"):  # as in a submodule or a linked worktree
        if (file := folder / pointer).is_file():
            folder = file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip()
    return folder.resolve()


async def apply(result: Result, key: str, connection: Connection, state: State) -> None:
    """Apply all or nothing. A failure fails `result`, but not in `state`: a rerun tries again."""
    request = {"type": "patch_apply", "cwd": result["checkout"]}
    if result["patchFile"] and len(result["patch"] or "") > _MAX_INLINE_CHARS:
        request["patchFile"] = result["patchFile"]
    else:
        request["patch"] = result["patch"]
    request |= {"sessionId": result["sessionId"]} if result["sessionId"] else {}
    # A run that was killed while it applied this patch may have got that far.
    maybe_applied = result["patchStatus"] == "applying"
    state.record(key, result | {"patchStatus": "applying"})
    try:
        await connection.request({**request, "maybeApplied": maybe_applied})
    except LurusError as error:
        if error.code in ("daemon_died", "interrupted", "shutting_down"):
            problem = "lurus ended while it applied this patch, which may or may not be there."
            fail(result, LurusError(error.code, f"{problem} The next run takes back half a patch."))
            raise
        state.record(key, result | {"patchStatus": "unapplied"})
        result["patchStatus"] = "conflict" if error.code == "patch_conflict" else "unapplied"
        fail(result, error)
        return
    file, result["patchFile"], result["patchStatus"] = result["patchFile"], None, "applied"
    state.record(key, result)
    if file:
        with contextlib.suppress(OSError):
            os.unlink(file)
            os.rmdir(os.path.dirname(file))
