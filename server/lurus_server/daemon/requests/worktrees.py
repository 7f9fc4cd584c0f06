"""Requests that bring a worktree's changes home, and what other requests must know of one."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.recorded import not_changed
from lurus_server.changes.worktrees.applying import TreeChange, Work, no_worktree, read_work
from lurus_server.changes.worktrees.worktree import Worktree
from lurus_server.core.waiting import step_aside
from lurus_server.daemon.services import Services
from lurus_server.daemon.table import Order, serves
from lurus_server.environment.own_writes import accept_change
from lurus_server.git.run import failing
from lurus_server.process.programs import writable_folders
from lurus_server.project.trust import Project
from lurus_server.storage.journal import WORKTREE_SUFFIX, Journal
from lurus_server.storage.reader import read_journal

if TYPE_CHECKING:
    from lurus_protocol import requests

_BORROWED = (
    " If git has pruned the objects that it borrowed from your checkout, copy its files by hand."
)


@serves("session_apply", Order.IN_SESSION)
async def session_apply(daemon: Services, request: requests.SessionApply) -> requests.Applied:
    async with writing(daemon, request) as journal, work_of(daemon, journal.path) as work:
        if not work:
            raise no_worktree(journal.id)
        is_trusted = Project(daemon.home, work.worktree.checkout).trusted
        applied = await work.apply(journal)
    for name in applied["files"]:
        accept_change(work.worktree.checkout / name)
    if not is_trusted:
        applied["needsTrust"] = True
    return applied


@contextlib.asynccontextmanager
async def writing(daemon: Services, request: Mapping[str, Any]) -> AsyncIterator[Journal]:
    """Yield the journal of the request's session, open or not, while no prompt writes to it."""
    if session := daemon.registry.find(request):
        async with session.between_prompts():
            yield session.journal
        return
    with contextlib.closing(Journal(daemon.registry.journal_path(request))) as journal:
        await journal.lock()
        journal.cut_to(await read_journal(journal.path, lambda reader: reader.size))
        yield journal


@contextlib.asynccontextmanager
async def work_of(daemon: Services, journal: Path) -> AsyncIterator[Work | None]:
    """Yield what a session has done in its worktree, or None if it has none."""
    with _worktree_of(daemon, journal) as worktree:
        if not worktree:
            yield None
            return
        async with read_work(worktree, journal) as work:
            daemon.last_trees[journal, worktree.start.time_ns] = work.last.tree
            yield work


async def texts_of(daemon: Services, journal: Path, path: str) -> requests.FileTexts | None:
    """Return a file's texts in a worktree's first and last trees, or None without a worktree.

    An editor asks for one file after another, so the last tree is only recorded anew if it is
    out of date for this file.
    """
    with _worktree_of(daemon, journal) as worktree:
        if not worktree:
            return None
        key = journal, worktree.start.time_ns
        tree = daemon.last_trees.get(key, worktree.start.tree)
        change = await TreeChange.find(worktree, tree, path)
        if not (change and await change.is_current()):
            async with read_work(worktree, journal) as work:
                tree = daemon.last_trees[key] = work.last.tree
            change = await TreeChange.find(worktree, tree, path)
        if not change:
            raise not_changed(path)
        return await change.texts()


@contextlib.contextmanager
def _worktree_of(daemon: Services, journal: Path) -> Iterator[Worktree | None]:
    if not (worktree := Worktree.of(journal, daemon.store.scratch)):
        yield None
        return
    worktree.require_folders()
    enter(daemon, worktree.checkout)
    with failing(f"use the worktree {worktree.root}", _BORROWED):
        yield worktree


async def describe_unapplied(daemon: Services, journal: Path) -> str:
    """Say what would be lost if a session were deleted, or return "" if nothing would."""
    if not any(journal.with_suffix(WORKTREE_SUFFIX).glob("files/*")):
        return ""
    try:
        async with work_of(daemon, journal) as work:
            return await work.describe_unapplied() if work else ""
    except LurusError as error:
        return f"a worktree that may hold changes ({error.message})"


async def pack(daemon: Services, journal: Path) -> None:
    """Free the room that a closed session's worktree takes, unless that would lose a change."""
    async with work_of(daemon, journal) as work:
        if work and not work.last.skipped:
            await trio.to_thread.run_sync(work.worktree.pack)


def enter(daemon: Services, root: Path) -> Path:
    """Prepare to run git for a project, in which no session may have been opened yet."""
    writable_folders.add_project(root, daemon.home.data)
    step_aside()
    return root
