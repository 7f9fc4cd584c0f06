"""Decides what an event asks for, and whether its sender may ask."""

from __future__ import annotations

import json
import os
import re
from argparse import Namespace
from datetime import datetime
from typing import Any

from lurus.bot.commits import kind_in
from lurus.bot.event import Event
from lurus.bot.folder import Pull, Task
from lurus.bot.forge import Gitea, Json, is_bot, is_fork
from lurus.bot.status import marker_in
from lurus.review.report import digest
from lurus_protocol.errors import LurusError
from lurus_protocol.visible import mentions, visible_text, visible_title


class NothingToDo(Exception):
    """An event that starts no task, as most comments do not. The message says why."""


def task_of(event: Event, options: Namespace) -> Task:
    """Return the event's task. It depends on nothing that `run` or `publish` change."""
    try:
        return _task_of(event, options)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        problem = f"The event in {options.event} is not one of GitHub's or Gitea's ({error!r})."
        raise LurusError("usage", f"{problem} Give the JSON that the forge sent.") from None


def _task_of(event: Event, options: Namespace) -> Task:
    payload = event.payload
    if options.prompt:
        return _prompt(event, options.prompt)
    if "workflow_run" in payload:
        return _failed_run(event, payload["workflow_run"])
    if not {"issue", "pull_request"} & payload.keys():
        problem = "The bot needs an event of an issue, a pull request or a workflow run."
        raise LurusError("usage", f"{problem} For any other, give a prompt.")
    if payload.get("comment"):
        return _comment(event, payload["comment"], options.mention)
    if payload.get("review"):
        return _review_text(event, payload["review"], options.mention)
    if "issue" in payload:
        return _issue(event, options)
    pull = payload["pull_request"]
    if options.check_log:
        _require_writer_or_us(event, pull["head"]["sha"])
        return _task("check", event, pull, pull, pull["head"]["sha"])
    return _review(event, pull)


def objection_to_sender(event: Event) -> str | None:
    """Say why the event's sender may not start the bot, if they may not."""
    sender = event.payload["sender"]
    if is_bot(sender):
        return f"{sender['login']} is a bot."
    if not event.forge.may_write(sender):
        return f"{sender['login']} has no write access."
    return None


def _require_writer(event: Event) -> None:
    if objection := objection_to_sender(event):
        raise NothingToDo(objection)


def is_our_push(event: Event, commit: str) -> bool:
    """Tell whether both the sender and the commit are ours. To an app's token, any bot is."""
    is_us = event.forge.is_us(event.payload.get("sender"))
    return is_us and any(map(kind_in, event.forge.latest_messages(commit, 1)))


def _require_writer_or_us(event: Event, commit: str) -> None:
    if not is_our_push(event, commit):
        _require_writer(event)


def _prompt(event: Event, text: str) -> Task:
    payload = event.payload
    run = [os.environ.get(name) for name in ("GITHUB_RUN_ID", "GITHUB_JOB")]
    if subject := payload.get("pull_request") or payload.get("issue"):
        pull = _pull_of(event, subject) if event.token else payload.get("pull_request")
        task = _task("prompt", event, subject, pull, text, run)
    else:
        ref = os.environ.get("GITHUB_REF", "")
        is_branch = ref.startswith("refs/heads/")
        branch = ref.removeprefix("refs/heads/") if is_branch else event.default_branch
        # With no stranger's text at hand, a `/command` is the workflow's own.
        is_literal = bool({"comment", "discussion", "workflow_run"} & payload.keys())
        task = Task(kind="prompt", key=_key(text, run), branch=branch, is_literal=is_literal)
    return task.model_copy(update={"request": text, "has_comment": False})


def _failed_run(event: Event, run: Json) -> Task:
    if event.action != "completed" or run.get("conclusion") not in ("failure", "timed_out"):
        raise NothingToDo("The workflow run has not failed.")
    if not (number := event.forge.pull_number_of(run)):
        raise NothingToDo("The workflow run is of no pull request from this repository.")
    _require_writer_or_us(event, run["head_sha"])
    pull = event.forge.pull(number)
    # One try for a commit, however many of its checks fail.
    task = _task("check", event, pull, pull, run["head_sha"])
    assert task.pull
    task.run, task.pull.head = run["id"], run["head_sha"]
    return task


def _comment(event: Event, comment: Json, name: str) -> Task:
    if event.action != "created":
        raise NothingToDo("Only a new comment starts the bot.")
    # A review's comment is created as a draft, and updated when the review is sent.
    task = _mention(event, [comment], name, comment["updated_at"])
    if "path" in comment:
        task.thread = comment.get("in_reply_to_id") or comment["id"]
    return task


def _review_text(event: Event, review: Json, name: str) -> Task:
    if event.action == "submitted":  # GitHub sends each of its line comments as an event too
        return _mention(event, [review], name, review["submitted_at"])
    if event.action != "reviewed":
        raise NothingToDo("Only a new review starts the bot.")
    # Gitea sends one event for a whole review, with nothing of it but its body.
    pull, sender = event.payload["pull_request"], event.payload["sender"]
    sent_at = datetime.fromisoformat(pull["updated_at"])
    candidates = [
        each
        for each in event.forge.reviews(pull["number"])
        if (each["user"] or {}).get("id") == sender["id"]
        and each["body"] == review["content"]
        and datetime.fromisoformat(each["submitted_at"]) <= sent_at
    ]
    if not candidates:
        raise NothingToDo("The review is gone, or has changed.")
    comments = event.forge.comments_of_review(pull["number"], candidates[-1]["id"])
    return _mention(event, [candidates[-1], *comments], name, pull["updated_at"])


def _mention(event: Event, texts: list[Json], name: str, time: str) -> Task:
    """Make the task of one person's texts, if any of them has the bot's name."""
    asking = [each for each in texts if mentions(each["body"], name)]
    # With a person's token, our own comments come from somebody who may write.
    if not asking or any(marker_in(each["body"]) for each in texts):
        raise NothingToDo(f"Nobody wrote {name}.")
    _require_writer(event)
    subject = event.payload.get("issue") or event.payload["pull_request"]
    request = "\n\n".join(map(with_place, asking))
    task = _task("mention", event, subject, _pull_of(event, subject), texts[0]["id"], time)
    if task.pull and re.fullmatch(rf"(?i){re.escape(name)}\W+(please )?review( this)?\W*", request):
        task.kind = "review"
    task.request, task.asked_at = request, datetime.fromisoformat(time)
    return task


def with_place(comment: Json) -> str:
    """Return a comment's visible text, after its file and line if it has them."""
    text = visible_text(comment["body"])
    if "path" not in comment:
        return text
    line = comment.get("line") or comment.get("original_line")
    path = json.dumps(comment["path"])
    return f"On line {line} of {path}: {text}" if line else f"On {path}: {text}"


def _issue(event: Event, options: Namespace) -> Task:
    payload, issue = event.payload, event.payload["issue"]
    labels, people = issue.get("labels") or [], issue.get("assignees") or []
    time, is_opened = issue["updated_at"], event.action == "opened"
    if is_opened and not _hands_over(labels, people, options):
        return _mention(event, [issue], options.mention, time)
    occasion = time
    if not isinstance(event.forge, Gitea):  # GitHub follows `opened` with an event for each label
        labels = [payload["label"]] if event.action == "labeled" else []
        people = [payload["assignee"]] if event.action == "assigned" else []
    elif event.action == "assigned":
        labels, occasion = [], "assigned"  # Gitea does not say who is new, so once is enough
    elif not is_opened:
        labels, people = (payload.get("changes") or {}).get("added_labels") or [], []
    if not _hands_over(labels, people, options):
        raise NothingToDo(f"The issue was neither labelled {options.label} nor assigned to lurus.")
    _require_writer(event)
    task = _task("issue", event, issue, None, occasion)
    task.asked_at = datetime.fromisoformat(time)
    return task


def _hands_over(labels: list[Json], people: list[Json], options: Namespace) -> bool:
    is_labelled = any(each["name"].lower() == options.label.lower() for each in labels)
    return is_labelled or any(each["login"].lower() == options.assignee.lower() for each in people)


def _review(event: Event, pull: Json) -> Task:
    # Only those who may write can put a branch here. A label takes rights too, if fewer.
    needs_check = is_fork(pull) and (event.token or event.action != "labeled")
    if needs_check and (objection := objection_to_sender(event)):
        # A failure, since a gate that was skipped must not look like one that passed.
        remedy = "Somebody with write access can start the review, as by adding a label."
        raise LurusError("denied", f"The fork was not reviewed: {objection} {remedy}")
    task = _task("review", event, pull, pull, pull["head"]["sha"])
    task.has_comment = False
    return task


def _pull_of(event: Event, subject: Json) -> Json | None:
    """Return a pull request as it is now, or None if the subject is an issue."""
    is_pull = "head" in subject or subject.get("pull_request")
    return event.forge.pull(subject["number"]) if is_pull else None


def _task(kind: Any, event: Event, subject: Json, pull: Json | None, *occasion: object) -> Task:
    """Make a task. The subject's text is the event's: its author may have changed it since."""
    task = Task(
        kind=kind,
        key=_key(kind, subject["number"], occasion),
        number=subject["number"],
        title=visible_title(subject["title"]),
        description=visible_text(subject["body"]),
        branch=pull["head"]["ref"] if pull else event.default_branch,
    )
    if pull:
        task.pull = Pull(
            head=pull["head"]["sha"],
            base=pull["base"]["sha"],
            base_branch=pull["base"]["ref"],
            is_fork=is_fork(pull),
            is_open=pull["state"] == "open",
        )
    return task


def _key(*parts: object) -> str:
    return digest(json.dumps(parts))[:16]
