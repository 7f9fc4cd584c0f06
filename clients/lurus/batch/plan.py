"""Decides how each prompt will run, and finds what would stop it, before anything is paid for."""

from __future__ import annotations

import hashlib
import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

from lurus.batch.arguments import MAX_JOBS
from lurus.batch.prompts import BatchPrompt, task_of
from lurus.client.asynchronous import Connection
from lurus.shared.options import check_attempts
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import OPTIONS, Holds, fields_of, flag_value, options_for

# A key holds the first two apart from the others. The last is implied by --jobs and --apply.
_ELSEWHERE = ("--add-dir", "--setup", "--worktree")
# A fallback that is added after a spent quota must not repeat the prompts that have succeeded.
_NOT_IN_KEY = (*_ELSEWHERE, "--fallback-model")


class JobPlace(NamedTuple):
    """The common part of the prompts that have one folder and one set of settings."""

    settings: dict[str, Any]  # those in effect
    session: dict[str, Any]  # the fields of their `session_start`
    cwd: str  # absolute
    root: Path  # of their project
    git_folder: str | None
    has_worktree: bool


class BatchJob(NamedTuple):
    """A prompt of the file, with all that is needed to run it."""

    prompt: BatchPrompt
    key: str  # in the state file
    fields: dict[str, Any]  # of its `prompt` request
    place: JobPlace
    attempts: int | None

    @property
    def applies_at_once(self) -> bool:
        """Tell whether its chosen attempt goes into the checkout, where the other prompts work."""
        return bool(self.attempts) and not self.place.has_worktree


async def plan(
    connection: Connection, options: Namespace, prompts: list[BatchPrompt], fields: dict[str, Any]
) -> list[BatchJob]:
    """Plan a job for each prompt. `fields` go into every `prompt` request."""
    places: dict[str, JobPlace] = {}
    jobs = []
    flags = [options.setup, options.from_pr, options.base, options.no_project_config]
    run = _run_options(options) if options.state else []
    for prompt in prompts:
        name = _digest([prompt.cwd, prompt.settings])
        request = {"text": prompt.text, **fields, **prompt.fields}
        try:
            if name not in places:
                places[name] = await _place(connection, options, prompt)
            place = places[name]
            if "verifyTries" in request and "verify" not in request:
                raise LurusError("usage", "'verifyTries' only applies to 'verify'. Add one.")
            if attempts := prompt.attempts or options.attempts:
                _check_attempts(options, attempts, request, place)
        except LurusError as error:
            if name not in places and prompt.cwd == "." and not prompt.settings:
                raise
            problem = f"{options.file}, line {prompt.line}: {error.message}"
            raise LurusError(error.code, problem, retryable=error.retryable) from None
        asked = [prompt.text, name, task_of(prompt.fields), prompt.repeat, task_of(request)]
        key = _digest([asked, place.cwd, place.settings, flags, options.add_dir, *run])
        jobs.append(BatchJob(prompt, key, request, place, attempts))
    # Another shard may hold all the prompts that write.
    may_have_worktree = options.shard[1] > 1 or any(job.place.has_worktree for job in jobs)
    if (options.setup or options.apply) and not may_have_worktree:
        flag = "--setup" if options.setup else "--apply"
        problem = f"{flag} has no effect, since only prompts in agent mode get a worktree."
        raise LurusError("usage", f"{problem} Leave it out, or pass --mode agent.")
    return jobs


def _check_attempts(
    options: Namespace, attempts: int, request: dict[str, Any], place: JobPlace
) -> None:
    check_attempts(options, request.get("verify"), place.settings["mode"])
    _require_checkout("--attempts, each attempt", place.root, place.git_folder)
    if attempts * options.jobs > MAX_JOBS:
        problem = (
            f"{attempts} attempts for each of {options.jobs} jobs are over {MAX_JOBS} at once."
        )
        raise LurusError("usage", f"{problem} Lower one of them.")


def _require_checkout(what: str, root: Path, git_folder: str | None) -> None:
    # A home folder kept in git holds credentials, which a worktree would lay open.
    if not git_folder or root == Path(os.path.realpath(os.path.expanduser("~"))):
        raise LurusError(
            "usage",
            f"With {what} gets a git worktree, but {root} is not in a project's git checkout. "
            "Run the batch in one, or leave those flags out.",
        )


def _run_options(options: Namespace) -> list[object]:
    """Return the options that were given. With none, keys are those of earlier versions."""
    given: list[object] = []
    for option in OPTIONS:
        flag, value = option.flag, flag_value(options, option.flag)
        # An unsaved run leaves no session to look up.
        is_in_key = (option.holds is Holds.KEPT and flag not in _NOT_IN_KEY) or flag == "--no-save"
        if value is None or not is_in_key:
            continue
        if option.reads == "text":
            given.append([flag.removesuffix("-file"), _content(flag, value)])
        elif option.reads:
            given.append([flag, [_content(flag, path) for path in value]])
        else:
            given.append([flag, value])
    return given


def _content(flag: str, path: str) -> str:
    if not os.path.isfile(path := os.path.expanduser(path)):  # the daemon has emptied a pipe
        raise LurusError("usage", f"With --state, {flag} must name a plain file. {path} is none.")
    try:
        return Path(path).read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise LurusError("usage", f"Cannot use {flag} {path}: {error.strerror}.") from None


async def _place(connection: Connection, options: Namespace, prompt: BatchPrompt) -> JobPlace:
    status = await connection.request({"type": "status", "cwd": prompt.cwd})
    cwd = os.path.realpath(os.path.expanduser(prompt.cwd))
    settings = status["settings"] | prompt.settings
    # The mode is fixed now, so that no change of settings lets a prompt without a worktree write.
    own = prompt.settings | {"mode": settings["mode"]}
    # The folder goes as it was given, since JSON cannot spell an absolute path that is not UTF-8.
    session = {"cwd": prompt.cwd, "settings": own, "worktree": False}
    session |= fields_of(options, options_for(Holds.FIRST))
    lacks_trust = not (status["trusted"] or (options.no_project_config and own["mode"] == "ask"))
    if status["problem"] or lacks_trust or "model" in own:
        # Only a session can tell for sure. It is not tried otherwise, since it runs hooks.
        id_ = (await connection.request({"type": "session_start", **session}))["sessionId"]
        await connection.request({"type": "session_delete", "sessionId": id_})
    root = Path(*Path(cwd).parts[: len(Path(status["projectRoot"]).parts)])
    git_folder = status["gitFolder"] and status["gitFolder"].replace(
        status["projectRoot"], str(root), 1
    )
    asked = options.jobs > 1 or options.worktree or options.setup or options.apply
    wanted = own["mode"] == "agent" and bool(asked)
    if wanted:
        _require_checkout(
            "--jobs, --setup or --apply, each prompt that may write", root, git_folder
        )
    return JobPlace(settings, session | {"worktree": wanted}, cwd, root, git_folder, wanted)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
