"""Runs one step of `lurus bot` with the action's inputs, and sets the action's outputs."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from workflow import fail, fenced, set_output, write_summary

_SHOWN_ANSWER_CHARS = 200_000


def fetch() -> None:
    if os.environ["INPUT_PROMPT"] and _flags("instructions", "fail-on"):
        fail("`instructions` and `fail-on` only apply to a review. Leave them out, or `prompt`.")
    _more_flags()  # so that a mistake in them is told before anything is posted
    folder = tempfile.mkdtemp(prefix="lurus-task-", dir=os.environ["RUNNER_TEMP"])
    kind, failure = _lurus("fetch", folder, *_event_flags())
    if failure:
        fail(failure)
    if kind:
        set_output("task", kind)
        set_output("folder", folder)


def run() -> None:
    folder = Path(os.environ["FOLDER"])
    _, failure = _lurus("run", str(folder), *_flags("instructions", "fail-on"), *_more_flags())
    path = folder / "result.json"
    result = json.loads(path.read_bytes()) if path.exists() else {}
    answer = result.get("reply", "")
    set_output("answer", answer)
    blocks = [fenced(text[:_SHOWN_ANSWER_CHARS]) for text in (answer, failure) if text]
    if review := result.get("review"):
        comments = [{k: v for k, v in each.items() if v} for each in review["comments"]]
        (file := folder / "review.json").write_text(json.dumps(review | {"comments": comments}))
        set_output("review-file", file)
        set_output("findings", len(comments))
        blocks = [review["body"], *map(_listed, comments)]
    write_summary(blocks)
    if failure:
        fail(failure)


def publish() -> None:
    written = [os.environ.get("GITHUB_WORKSPACE", "."), "/tmp"]  # by the model's commands
    for name in {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"} & os.environ.keys():
        os.environ[name] = os.pathsep.join(
            entry
            for entry in os.environ[name].split(os.pathsep)
            if not any(_lies_in(entry, folder) for folder in written)
        )
    url, failure = _lurus("publish", os.environ["FOLDER"], *_event_flags())
    set_output("review-url" if os.environ["TASK"] == "review" else "change-url", url)
    if failure:
        fail(failure)


def _lies_in(path: str, folder: str) -> bool:
    ways = os.path.abspath, os.path.realpath  # a link there could be bent, wherever it leads now
    return any(Path(way(path)).is_relative_to(way(folder)) for way in ways)


def _event_flags() -> list[str]:
    return _flags("prompt", "mention", "label", "assignee")


def _flags(*inputs: str) -> list[str]:
    values = {name: os.environ.get(f"INPUT_{name.upper().replace('-', '_')}") for name in inputs}
    return [f"--{name}={value}" for name, value in values.items() if value]


def _more_flags() -> list[str]:
    try:
        return shlex.split(os.environ["INPUT_ARGS"])
    except ValueError as error:
        fail(f"`args` cannot be read: {error}.")


def _listed(comment: dict[str, Any]) -> str:
    place = f"{comment['path']}:{comment.get('start_line', comment['line'])}"
    return f"{fenced(place)}\n\n{comment['body']}"


def _lurus(*arguments: str) -> tuple[str, str]:
    """Return what `lurus bot` printed, and its message if it failed."""
    command, resume, last = [os.environ["PROGRAM"], "bot", *arguments], secrets.token_hex(16), ""
    print(f"::stop-commands::{resume}", flush=True)  # the log may quote the model
    with tempfile.TemporaryFile() as stdout:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
        ) as process:
            for number in (signal.SIGINT, signal.SIGTERM):  # the job is being cancelled
                signal.signal(number, lambda got, _: process.send_signal(got))
            for data in process.stderr or ():
                print(line := data.decode(errors="replace").rstrip(), flush=True)
                last = line.removeprefix("lurus: ") if line.startswith("lurus: ") else last
        stdout.seek(0)
        text = stdout.read().decode(errors="replace").strip()
    print(f"::{resume}::", flush=True)
    if not process.returncode:
        return text, ""
    return text, last or f"lurus exited with {process.returncode}."


{"fetch": fetch, "run": run, "publish": publish}[sys.argv[1]]()
