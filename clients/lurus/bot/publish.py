"""`lurus bot publish`: checks the result, delivers it, and says how the task ended."""

from __future__ import annotations

import contextlib
import tempfile
from argparse import Namespace
from pathlib import Path

from lurus.bot import reviews
from lurus.bot.api import ForgeError
from lurus.bot.commits import Publisher, message_of, refusal, subject_of
from lurus.bot.event import Event
from lurus.bot.folder import Bundle, Folder, Result, Task
from lurus.bot.status import StatusComment
from lurus.bot.task import NothingToDo, is_our_push, objection_to_sender, task_of
from lurus.review import words
from lurus.shared import console
from lurus_protocol.display import fenced
from lurus_protocol.errors import LurusError

MAX_REPLY_CHARS = 50_000  # GitHub takes 65,536 for the whole comment


def publish(options: Namespace) -> None:
    folder, event = Folder(options.folder), Event(options)
    with contextlib.suppress(LurusError):  # a lost folder is told below, in the comment too
        if not folder.load(folder.bundle, Bundle).task:
            console.note("lurus: Nothing to do.")
            return
    try:
        task = task_of(event, options)
    except NothingToDo as reason:
        problem = f"The event starts no task. {words.log_line(str(reason))}"
        raise LurusError("usage", f"{problem} Give publish the flags that fetch had.") from None
    status = StatusComment(event, task)
    if status.state == "done":
        console.note(f"lurus: This was answered already: {status.url}")
        return
    result = None
    try:
        result = _result_of(task, folder)
        outcome = _deliver(event, task, result, folder)
    except LurusError as error:
        # With no result, a failure that the comment holds is that of `fetch`, and says more.
        if result or status.state == "working":
            with contextlib.suppress(ForgeError):
                status.show_failure(error, _reply(result), cost=_cost(result))
        raise
    status.show("done", _reply(result), outcome, cost=_cost(result))


def _result_of(task: Task, folder: Folder) -> Result:
    result = folder.load(folder.result, Result)
    if result.key != task.key:
        problem = "The result is of another event. Give each event a folder of its own,"
        raise LurusError("publish_refused", f"{problem} and publish the flags that fetch had.")
    return result


def _deliver(event: Event, task: Task, result: Result, folder: Folder) -> str:
    """Post the review or push the change. Return what the comment says of it."""
    outcome = ""
    if task.kind == "review" and result.review:
        url = reviews.post(event.forge, task, result, _cost(result))
        outcome = f"[The review]({url}) is posted." if url else "The review found nothing new."
        if url:
            console.out(url)
    if result.failure:
        raise LurusError(result.failure.code, words.log_line(result.failure.message))
    if task.kind == "review" or not result.has_patch:
        return outcome
    _require_right_to_push(event, task, result)
    with tempfile.TemporaryDirectory(prefix="lurus-bot-") as scratch:
        return _push(event, task, result, folder, Path(scratch))


def _require_right_to_push(event: Event, task: Task, result: Result) -> None:
    if task.is_read_only:
        raise refusal("The pull request is closed, or its branch is a fork's.")
    if task.pull and task.branch == event.default_branch:
        raise refusal(f"The pull request's head is the default branch, {task.branch}.")
    # A workflow's prompt runs for anybody's event, and may hold their words.
    is_prompted = task.kind == "prompt" and task.is_literal
    if is_prompted and (objection := objection_to_sender(event)):
        raise refusal(objection)
    if task.kind == "prompt" and result.commit and _is_our_echo(event, task, result.commit):
        raise refusal("The bot's own commit has started this prompt, which could go on for ever.")


def _is_our_echo(event: Event, task: Task, commit: str) -> bool:
    """Tell whether a push of ours caused the event, as one with an account's token does."""
    is_asked = {"comment", "review", "inputs", "schedule"} & event.payload.keys()
    return not is_asked and task.branch != event.default_branch and is_our_push(event, commit)


def _push(event: Event, task: Task, result: Result, folder: Folder, scratch: Path) -> str:
    moved = refusal(f"The branch {task.branch} has moved since lurus began. Ask again.")
    if not (parent := result.commit):
        raise refusal("The change was not made in a git checkout.")
    publisher = Publisher(scratch, event.remote, task.branch, parent)
    # Any other parent would bring commits along that nobody has checked, such as a fork's.
    if not publisher.is_on_branch(parent):
        raise moved
    subject = subject_of(result.reply, task)
    commit = publisher.commit(folder.read(folder.patch), message_of(subject, task), result.ended_at)
    if task.pull:
        if not publisher.is_on_branch(commit):
            if publisher.tip != parent:
                raise moved
            publisher.push(commit, task.branch, parent)
        console.out(f"{event.payload['repository']['html_url']}/commit/{commit}")
        return f"Pushed {commit}.\n\n{_checks(result)}"
    branch = f"lurus/issue-{task.number}-{commit[:8]}" if task.number else f"lurus/{commit[:8]}"
    if not (pull := event.forge.open_pull_from(branch)):
        publisher.push(commit, branch, "")
        link = "Closes" if task.kind == "issue" else "Asked for in"
        blocks = [_reply(result), _checks(result), task.number and f"{link} #{task.number}."]
        body = "\n\n".join(map(str, filter(None, [*blocks, _cost(result)])))
        pull = event.forge.create_pull(branch, task.branch, subject, body)
    console.out(pull["html_url"])
    return f"Opened #{pull['number']}.\n\n{_checks(result)}"


def _reply(result: Result | None) -> str:
    """Return the model's words as Markdown that links, loads and notifies nothing."""
    if not result:
        return ""
    # Cut before it is escaped, since half a code block would let the rest be markup.
    kept = result.reply[:MAX_REPLY_CHARS]
    while len(text := words.markdown(kept)) > MAX_REPLY_CHARS:
        kept = kept[: len(kept) * 3 // 4]
    return text if kept == result.reply else f"{text}\n\nThe rest is cut."


def _checks(result: Result) -> str:
    if not result.verified_by:
        return "Nothing was checked, since the bot was given no `--verify`."
    return f"This check passed:\n\n{fenced(result.verified_by[:2000])}"


def _cost(result: Result | None) -> str:
    if not result:
        return ""
    return "Cost: unknown." if result.cost_usd is None else f"Cost: ${result.cost_usd:.4f}."
