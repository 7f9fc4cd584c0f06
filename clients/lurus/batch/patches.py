"""Fetches and keeps patches, and has the daemon apply them to the user's files.

A patch's `patchStatus` starts as `unapplied`. The state file says `applying` just before the daemon
is asked, and `applied` once it has answered, so a later run knows when half a patch may be there.
A refusal puts the state file back to `unapplied`; only the report says `conflict`.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
from pathlib import Path

from lurus.batch import long_patches
from lurus.batch.files import writing
from lurus.batch.plan import BatchJob
from lurus.batch.results import PromptResult, fail
from lurus.batch.state import StateFile
from lurus.client.asynchronous import Connection
from lurus.shared.applying import describe_set_aside, incomplete_patch
from lurus.shared.changes import describe_skipped
from lurus_protocol.errors import LurusError


async def fetch(result: PromptResult, connection: Connection) -> list[str]:
    """Fill in what the prompt did in its worktree, and return what must be said of that.

    If part of the patch is missing, the prompt fails.
    """
    request = {"type": "diff", "sessionId": result["sessionId"], "asFile": True}
    try:
        report = await connection.request(request)
        with writing("the temporary folder (TMPDIR)"), open(report["patchFile"], "rb") as file:
            result["patch"] = long_patches.keep(file)
            os.unlink(report["patchFile"])
    except LurusError as error:
        if not result["error"]:
            fail(result, error)
        return []
    result["patchStatus"] = "unapplied" if result["patch"] else None
    if (gap := incomplete_patch(report)) and not result["error"]:
        fail(result, gap)
    return describe_set_aside(report)


async def fetch_in_place(result: PromptResult, connection: Connection) -> list[str]:
    """Fill in what the prompt did in the checkout itself, and return what must be said of that.

    The work is in the files whatever the patch lacks, so that fails no prompt.
    """
    if not result["changedFiles"]:
        result["patch"] = ""
        return []
    request = {"type": "diff", "sessionId": result["sessionId"], "ignored": False}
    try:
        report = await connection.request(request)
        with writing("the temporary folder (TMPDIR)"):
            result["patch"] = long_patches.keep(io.BytesIO(report["diff"].encode()))
    except LurusError as error:
        return [f"There is no patch. {error.message}"]
    result["patchStatus"] = "in_place" if result["patch"] else None
    # The uncertain ones are told with the result.
    return describe_skipped(
        "Not in the patch", (f for f in report["skipped"] if "certainty" not in f)
    )


async def renew(result: PromptResult, connection: Connection) -> None:
    """Give a reused result the patch that an apply would bring: its session may have gone on."""
    if not result["sessionId"] or result["patchStatus"] != "unapplied":
        return
    present = result.copy()
    await fetch(present, connection)
    if not present["error"]:
        result["patch"], result["patchStatus"] = present["patch"], present["patchStatus"]


def save(patch: str, key: str, git_folder: str) -> Path:
    """Keep a patch in the git folder, where it outlasts the run and shows in no `git status`."""
    name, folder = hashlib.sha256(key.encode()), Path(git_folder, "lurus-patches")
    with writing(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        with open(draft := folder / os.urandom(6).hex(), "xb") as file:
            for piece in map(str.encode, long_patches.pieces(patch)):
                name.update(piece)
                file.write(piece)
        return draft.replace(folder / f"{name.hexdigest()[:16]}.patch")


async def apply(
    result: PromptResult, job: BatchJob, connection: Connection, state: StateFile
) -> None:
    """Apply all or nothing. A failure fails `result`, but not in `state`: a rerun tries again."""
    key = job.key
    state.record(key, result | {"patchStatus": "applying"})
    try:
        await _merge(result, job, connection)
    except LurusError as error:
        if error.code in ("daemon_died", "interrupted", "shutting_down"):
            problem = "lurus ended while it applied this patch, which may or may not be there."
            fail(result, LurusError(error.code, f"{problem} The next run takes back half a patch."))
            raise
        state.record(key, result | {"patchStatus": "unapplied"})
        result["patchStatus"] = "conflict" if error.code == "patch_conflict" else "unapplied"
        fail(result, error)
        return
    file = result["patchFile"]
    result["patchFile"], result["patchStatus"] = None, "applied"
    state.record(key, result)
    if file:
        with contextlib.suppress(OSError):
            os.unlink(file)
            os.rmdir(os.path.dirname(file))


async def _merge(result: PromptResult, job: BatchJob, connection: Connection) -> None:
    session = {"sessionId": result["sessionId"]} if result["sessionId"] else {}
    try:
        await connection.request({"type": "session_apply", **session})
    except LurusError as error:
        if error.code not in ("no_session", "session_not_found", "not_found"):
            raise
    else:
        return
    # Only the patch is left: the session was deleted or never saved, or has no worktree to show.
    request = {"type": "patch_apply", "cwd": job.prompt.cwd, **session}
    if result["patchFile"]:
        request["patchFile"] = os.path.relpath(result["patchFile"])
    else:
        request["patch"] = "".join(long_patches.pieces(result["patch"] or ""))
    # A run that was killed while it applied this patch may have got that far.
    await connection.request({**request, "maybeApplied": result["patchStatus"] == "applying"})
