"""`lurus bot run`: does the bundle's task with the model, and writes the result."""

from __future__ import annotations

import os
import time
from argparse import Namespace

from lurus.bot import checkout
from lurus.bot.event import TOKEN_VARIABLE
from lurus.bot.folder import Bundle, Failure, Folder, Result, Task
from lurus.bot.prompting import Prompting
from lurus.bot.reviewing import review
from lurus.client.process import stop_unused
from lurus.review import words
from lurus.shared import console
from lurus_protocol.errors import LurusError

# Workflows and runners set these for a whole job, and the model's step has no use for them.
_JOB_TOKENS = (
    "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN", "GITEA_TOKEN",
    "FORGEJO_TOKEN", "ACTIONS_RUNTIME_TOKEN",
)  # fmt: skip


def run(options: Namespace) -> None:
    stop_unused()  # it was started with those tokens
    for name in _JOB_TOKENS:
        os.environ.pop(name, None)
    folder = Folder(options.folder)
    bundle = folder.load(folder.bundle, Bundle)
    if not bundle.task:
        console.note("lurus: Nothing to do.")
        return
    folder.result.unlink(missing_ok=True)  # that of an earlier try
    result = Result(key=bundle.task.key)
    try:
        _work(bundle.task, bundle, options, folder, result)
    except LurusError as error:
        result.failure, result.has_patch = Failure(code=error.code, message=error.message), False
        _save(folder, result)
        raise LurusError(error.code, words.log_line(error.message)) from None
    _save(folder, result)


def _work(task: Task, bundle: Bundle, options: Namespace, folder: Folder, result: Result) -> None:
    if os.environ.get(TOKEN_VARIABLE):
        problem = f"The model's step must not have the forge's token, but {TOKEN_VARIABLE} is set."
        raise LurusError("usage", f"{problem} Give it only to fetch and publish.")
    checkout.refuse_stored_token()
    if not options.sandbox:
        options.require_sandbox = True
    if task.kind == "review":
        review(task, bundle, options, result)
    else:
        Prompting(task, options, folder, result).run(bundle)


def _save(folder: Folder, result: Result) -> None:
    if not result.has_patch:  # the folder may be uploaded, and a refused patch may hold a secret
        folder.patch.unlink(missing_ok=True)
    result.ended_at = int(time.time())
    folder.write(folder.result, result)
