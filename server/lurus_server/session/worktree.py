"""Gives a session that is opening its worktree: a new one, a copy, or the one that it had."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.worktrees.applying import read_work
from lurus_server.changes.worktrees.worktree import Start, Worktree, deleted
from lurus_server.core.reporter import Reporter
from lurus_server.core.waiting import step_aside
from lurus_server.core.workspace import Workspace, real
from lurus_server.git.layout import git_folders
from lurus_server.git.run import failing
from lurus_server.process.children import receive_waiting, spawn
from lurus_server.process.programs import find_program, writable_folders
from lurus_server.project.configuration import Configuration, not_trusted

if TYPE_CHECKING:
    from lurus_protocol.requests import SessionOptions

_TAIL_BYTES = 2000
# The key, and what would point git elsewhere when a git hook runs us.
_WITHHELD = (
    "LURUS_API_KEY", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
)  # fmt: skip


def earlier_worktree(journal: Path, options: SessionOptions, scratch: Path) -> Worktree:
    """Return the worktree of a session that is resumed or forked, or say why it cannot go on."""
    if not options["worktree"]:
        problem = "The session works in a worktree, and cannot leave it."
        raise LurusError("invalid_request", f"{problem} Apply it, and start a new session.")
    if not (worktree := Worktree.of(journal, scratch)):
        raise deleted()
    worktree.require_folders()
    return worktree


async def enter_worktree(
    workspace: Workspace,
    config: Configuration,
    journal: Path,
    earlier: Worktree | None,
    scratch: Path,
    reporter: Reporter,
) -> Workspace:
    """Return `workspace`, which is that of the user's checkout, as moved into the worktree."""
    writable_folders.add_project(workspace.root, config.home.data)
    step_aside()
    start = Start(str(workspace.root), str(workspace.cwd.relative_to(workspace.root)))
    worktree = Worktree(journal, earlier.start if earlier else start, scratch)
    with failing(f"prepare a worktree of {worktree.checkout}"):
        if not earlier:
            await _make(worktree, workspace, config)
        elif earlier.folder != worktree.folder:
            async with earlier.held():
                await trio.to_thread.run_sync(worktree.copy_from, earlier)
        if worktree.is_packed:
            async with worktree.held():
                await worktree.unpack()
            if worktree.start.ignored:
                reporter.notice("worktree", "The worktree is back, without what git ignores.")
    cwd = real(worktree.cwd)  # a command may have removed it, or left a link in its place
    is_there = cwd.is_relative_to(worktree.root) and cwd.is_dir()
    return workspace._replace(cwd=cwd if is_there else worktree.root, root=worktree.root)


async def was_worked_in(journal: Path, scratch: Path) -> bool:
    """Tell whether deleting a session's worktree could lose a change, or the undo of an apply."""
    try:
        if not (worktree := Worktree.of(journal, scratch)):
            return False
        async with read_work(worktree, journal) as work:
            return bool(work.changes.undo.records or await work.describe_unapplied())
    except (OSError, LurusError):
        return True


async def _make(worktree: Worktree, workspace: Workspace, config: Configuration) -> None:
    # A home folder kept in git holds credentials, which a worktree would lay open.
    if not git_folders(workspace.root) or workspace.root == workspace.user_home:
        problem = f"A worktree copies a project's git checkout, and {workspace.root} is in none."
        remedy = "Run `git init`, or leave out --worktree or --attempts."
        raise LurusError("setup_failed", f"{problem} {remedy}")
    if (setup := config.options.get("setup")) and not config.project.trusted:
        raise not_trusted(config.project)
    await worktree.fill((*workspace.state, workspace.user_home))
    if setup:
        await _run_setup(setup, worktree, config.options.get("setupTimeoutSeconds", math.inf))
    if not worktree.cwd.exists() and os.listdir(workspace.cwd):
        problem = f"Git ignores what is in {workspace.cwd}, so a worktree lacks it."
        raise LurusError("setup_failed", f"{problem} Make it with --setup, or use no worktree.")
    worktree.cwd.mkdir(parents=True, exist_ok=True)
    await worktree.begin(was_set_up=bool(setup))


async def _run_setup(command: str, worktree: Worktree, seconds: float) -> None:
    """Run the user's command unconfined, which is safe only before the model has been there."""
    env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    env |= {"LURUS_PROJECT_DIR": str(worktree.checkout), "PWD": str(worktree.root)}
    argv = [find_program("bash", worktree.root, env, for_lurus=True), "-c", command]
    tail = b""

    async def collect() -> None:
        nonlocal tail
        async for chunk in child.stdout:
            tail = (tail + chunk)[-_TAIL_BYTES:]

    async with spawn(argv, cwd=worktree.root, env=env, merge_stderr=True) as child:
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = seconds
            nursery.start_soon(collect)
            await child.wait()
            nursery.cancel_scope.cancel()
        code, tail = child.returncode, tail + receive_waiting(child.stdout)
    if code != 0:
        said = tail[-_TAIL_BYTES:].decode(errors="replace").strip()
        outcome = f"took over {seconds:g} s" if code is None else f"exited with {code}"
        raise LurusError("setup_failed", f"The --setup command {outcome}. {said}".strip())
