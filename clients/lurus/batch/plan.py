"""Decides how each prompt will run, and finds what would stop it, before anything is paid for."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lurus.batch.prompts import Prompt, task_of
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import flag_value

if TYPE_CHECKING:
    from argparse import Namespace

    from lurus.client.asynchronous import Connection


_RUN_FLAGS = (
    "--system-prompt", "--append-system-prompt", "--tools", "--allow", "--deny", "--allow-host",
    "--pass-env", "--approvals", "--web-search", "--no-save",
)  # fmt: skip


class Job(NamedTuple):
    prompt: Prompt
    key: str  # in the state file
    session: dict[str, Any]  # the `session_start` request
    request: dict[str, Any]  # the `prompt` request
    root: Path  # of its project
    has_worktree: bool


class _Place(NamedTuple):
    settings: dict[str, Any]  # those in effect
    session: dict[str, Any]
    root: Path
    has_worktree: bool


async def plan(
    connection: Connection, options: Namespace, prompts: list[Prompt], fields: dict[str, Any]
) -> list[Job]:
    """Plan a job for each prompt. `fields` go into every `prompt` request."""
    places: dict[str, _Place] = {}
    jobs, run = [], _run_options(options) if options.state else []
    for prompt in prompts:
        name = _digest([prompt.cwd, prompt.settings])
        if name not in places:
            try:
                places[name] = await _place(connection, options, prompt)
            except LurusError as error:
                if prompt.cwd == "." and not prompt.settings:
                    raise
                problem = f"{options.file}, line {prompt.line}: {error.message}"
                raise LurusError(error.code, problem, retryable=error.retryable) from None
        place = places[name]
        request = {"type": "prompt", "text": prompt.text, **fields, **prompt.fields}
        asked = [prompt.text, name, task_of(prompt.fields), prompt.repeat, task_of(request)]
        flags = [options.setup, options.from_pr, options.base, options.no_project_config]
        key = _digest([asked, place.session["cwd"], place.settings, flags, options.add_dir, *run])
        jobs.append(Job(prompt, key, place.session, request, place.root, place.has_worktree))
    # Another shard may hold all the prompts that write.
    if (options.setup or options.apply) and options.shard[1] == 1:
        _require_worktree(jobs, "--setup" if options.setup else "--apply")
    return jobs


def _run_options(options: Namespace) -> list[object]:
    """Return the options that were given. With none, keys are those of earlier versions."""
    given = {flag: flag_value(options, flag) for flag in _RUN_FLAGS}
    for flag in ("--system-prompt", "--append-system-prompt"):
        if path := flag_value(options, f"{flag}-file"):
            given[flag] = _content(f"{flag}-file", path)
    if options.mcp_config:
        given["--mcp-config"] = [_content("--mcp-config", path) for path in options.mcp_config]
    return [[flag, value] for flag, value in given.items() if value is not None]


def _content(flag: str, path: str) -> str:
    if not os.path.isfile(path := os.path.expanduser(path)):  # the daemon has emptied a pipe
        raise LurusError("usage", f"With --state, {flag} must name a plain file. {path} is none.")
    try:
        return Path(path).read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise LurusError("usage", f"Cannot use {flag} {path}: {error.strerror}.") from None


async def _place(connection: Connection, options: Namespace, prompt: Prompt) -> _Place:
    status = await connection.request({"type": "status", "cwd": prompt.cwd})
    cwd = os.path.realpath(os.path.expanduser(prompt.cwd))
    settings = status["settings"] | prompt.settings
    # The mode is fixed now, so that no change of settings lets a prompt without a worktree write.
    own = prompt.settings | {"mode": settings["mode"]}
    session = {"type": "session_start", "cwd": cwd, "settings": own}
    given = {"fromPr": options.from_pr, "base": options.base}
    session |= {name: value for name, value in given.items() if value is not None}
    lacks_trust = not (status["trusted"] or (options.no_project_config and own["mode"] == "ask"))
    if status["problem"] or lacks_trust or "model" in own:
        # Only a session can tell for sure. It is not tried otherwise, since it runs hooks.
        id_ = (await connection.request(session))["sessionId"]
        await connection.request({"type": "session_delete", "sessionId": id_})
    root = Path(status["projectRoot"])
    wanted = own["mode"] == "agent" and bool(options.jobs > 1 or options.setup or options.apply)
    # A home folder kept in git holds credentials, which a worktree would lay open.
    if wanted and (not os.path.exists(root / ".git") or root == _home()):
        raise LurusError(
            "usage",
            "With --jobs, --setup or --apply, each prompt that may write gets a git worktree, "
            f"but {root} is not in a project's git checkout. Run the batch in one, pass "
            "--mode ask, or leave those flags out.",
        )
    return _Place(settings, session, root, wanted)


def _home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def _require_worktree(jobs: list[Job], flag: str) -> None:
    if not any(job.has_worktree for job in jobs):
        problem = f"{flag} has no effect, since only prompts in agent mode get a worktree."
        raise LurusError("usage", f"{problem} Leave it out, or pass --mode agent.")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
