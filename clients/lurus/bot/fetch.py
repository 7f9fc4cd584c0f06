"""`lurus bot fetch`: writes the bundle, and brings the task's commits into the checkout."""

from __future__ import annotations

import contextlib
from argparse import Namespace

from lurus.bot import material, reviews
from lurus.bot.api import ForgeError
from lurus.bot.commits import kind_in
from lurus.bot.event import Event
from lurus.bot.folder import Bundle, Folder, Task
from lurus.bot.git import Git
from lurus.bot.status import StatusComment
from lurus.bot.task import NothingToDo, task_of
from lurus.review import words
from lurus.shared import console
from lurus_protocol.errors import LurusError

MAX_MENDS_IN_A_ROW = 2

_WORK = {
    "mention": "lurus is working on this.",
    "issue": "lurus is working on this issue.",
    "check": "lurus is mending a failed check.",
    "review": "lurus is reviewing this.",
}


def fetch(options: Namespace) -> None:
    folder, event = Folder(options.folder), Event(options)
    for earlier in (folder.bundle, folder.result, folder.patch):
        with contextlib.suppress(OSError):  # writing the bundle says what is wrong
            earlier.unlink()
    try:
        task = task_of(event, options)
        status = StatusComment(event, task)
        _require_undone(event, task, status)
    except NothingToDo as reason:
        folder.write(folder.bundle, Bundle())
        console.note(f"lurus: Nothing to do. {words.log_line(str(reason))}")
        return
    status.show("working", _WORK.get(task.kind, ""))
    try:
        folder.write(folder.bundle, _bundle(event, task, options))
    except LurusError as error:
        with contextlib.suppress(ForgeError):
            status.show_failure(error)
        raise
    console.out(task.kind)


def _require_undone(event: Event, task: Task, status: StatusComment) -> None:
    if status.state == "done":
        raise NothingToDo(f"This was answered already: {status.url}")
    if task.kind == "check" and task.pull and task.number:
        if task.is_read_only:
            raise NothingToDo("The pull request is closed, or its code is a fork's.")
        if event.forge.pull(task.number)["head"]["sha"] != task.pull.head:
            raise NothingToDo("The pull request has changed since the check.")


def _bundle(event: Event, task: Task, options: Namespace) -> Bundle:
    bundle = Bundle(task=task)
    if task.kind == "check":
        _require_another_try(event, task)
        if task.run:
            log = material.logs_of(event.forge, task.run)
        else:
            log = material.log_in(options.check_log)
        bundle.material = f"{material.subject_of(task)}\n{log}"
    elif task.kind == "review":
        bundle.material = f"{task.title}\n\n{task.description}"
        bundle.earlier = reviews.states_of(event.forge, task) if event.token else []
    elif task.kind != "prompt":
        bundle.material = f"{material.subject_of(task)}\n{material.thread_of(event.forge, task)}"
    bundle.commit = _fetch_commits(event, task)
    return bundle


def _require_another_try(event: Event, task: Task) -> None:
    assert task.pull
    messages = event.forge.latest_messages(task.pull.head, MAX_MENDS_IN_A_ROW)
    if sum(kind_in(each) == "check" for each in messages) == MAX_MENDS_IN_A_ROW:
        problem = f"A check still fails after {MAX_MENDS_IN_A_ROW} mends in a row."
        raise LurusError("verify_failed", f"{problem} lurus tries again after somebody's commit.")


def _fetch_commits(event: Event, task: Task) -> str | None:
    """Return the commit to work on, or None if that is whatever is checked out."""
    git = Git()
    is_checkout = git.succeeds("rev-parse", "--git-dir")
    can_push = is_checkout and event.token and task.pull and not task.is_read_only
    if task.kind == "prompt" and not can_push:
        return None
    if not is_checkout:
        raise LurusError("git_failed", "This is no git checkout. Check the repository out first.")
    remote = event.remote
    command = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]
    if not task.pull:
        git.run(*command, "--", remote.url, f"refs/heads/{task.branch}", remote=remote)
        return git.text("rev-parse", "FETCH_HEAD^{commit}")
    commits = task.pull.head, task.pull.base
    if not (all(map(git.has, commits)) and git.succeeds("merge-base", *commits)):
        if git.text("rev-parse", "--is-shallow-repository") == "true":
            command.append("--unshallow")
        git.run(*command, "--", remote.url, *commits, remote=remote)
    return task.pull.head
