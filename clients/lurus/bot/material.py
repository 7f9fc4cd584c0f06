"""Gathers other people's text for the model: a thread, or the logs of a failed check."""

from __future__ import annotations

import itertools
import json
import re
from datetime import datetime
from pathlib import Path

from lurus.bot.folder import Task
from lurus.bot.forge import GitHub, Json
from lurus.bot.status import marker_in
from lurus.bot.task import with_place
from lurus.shared.console import safe_text
from lurus_protocol.errors import LurusError

MAX_THREAD_CHARS = 100_000
MAX_LOG_CHARS = 30_000
MAX_LOGS = 5

_NOISE = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ?|\x1b\[[\d;?]{0,40}[A-Za-z]")


def subject_of(task: Task) -> str:
    noun = "pull request" if task.pull else "issue"
    return _line({noun: task.number, "title": task.title, "description": task.description})


def thread_of(forge: GitHub, task: Task) -> str:
    """Return the comments as lines of JSON, so that none can pass as another person's.

    What was written or changed after the request is left out: whoever asked has not read it.
    """
    assert task.number and task.asked_at
    comments = forge.comments(task.number)
    if task.pull:
        comments += [*forge.reviews(task.number), *forge.line_comments(task.number)]
    lines, room = list[str](), MAX_THREAD_CHARS
    for comment in sorted(comments, key=lambda each: (_time(each), each["id"]), reverse=True):
        is_progress = (marker_in(comment["body"]) or "").endswith(":working -->")
        if not comment["body"] or is_progress or _time(comment, "updated_at") > task.asked_at:
            continue
        line = _line({"by": (comment["user"] or {}).get("login"), "text": with_place(comment)})
        room -= max(len(line), len(comment["body"]) // 10)  # hidden text takes time to remove
        if room < 0:
            lines.append("[Earlier comments are left out.]")
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def logs_of(forge: GitHub, run: int) -> str:
    jobs = itertools.islice(forge.failed_jobs(run), MAX_LOGS)
    logs = [log_excerpt(job["name"], forge.log_of(job)) for job in jobs]
    if not logs:
        problem = "The workflow run has no failed job, so there is no log to go by."
        raise LurusError("not_found", f"{problem} Its own page may say what is wrong.")
    return "\n\n".join(logs)


def log_in(path: str) -> str:
    try:
        return log_excerpt(Path(path).name, Path(path).read_text("utf-8-sig", "replace"))
    except OSError as error:
        raise LurusError(
            "not_found", f"Cannot read --check-log {path}: {error.strerror}. Name the log."
        ) from None


def log_excerpt(name: str, log: str) -> str:
    """Return a log's end, where the failure is, without colours or times."""
    # What follows GitHub's last error is the job's cleaning up.
    if (last_error := log.rfind("##[error]")) >= 0:
        log = log[: last_error + 2000]
    text = safe_text(_NOISE.sub("", log[-4 * MAX_LOG_CHARS :]))[-MAX_LOG_CHARS:]
    return f"The end of the log of {_line(name)}:\n{text}"


def _time(comment: Json, field: str = "created_at") -> datetime:
    return datetime.fromisoformat(comment.get(field) or comment["submitted_at"])


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
