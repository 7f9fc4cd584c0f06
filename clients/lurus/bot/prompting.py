"""Runs a task that is no review as a single prompt, and takes its change."""

from __future__ import annotations

import contextlib
import copy
import json
import signal
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lurus.bot import change, checkout, flags, instructions
from lurus.bot.commits import require_no_secret
from lurus.bot.folder import Bundle, Folder, Result, Task
from lurus.bot.pull_diff import diff_of
from lurus.client.core import denied_error, error_in
from lurus.commands.common import request_once
from lurus.review import words
from lurus.shared.interruption import raise_on_signal
from lurus.shared.progress import Dashboard
from lurus.shared.usage import sum_costs
from lurus_protocol.errors import LurusError
from lurus_protocol.launching import python_module

if TYPE_CHECKING:
    from lurus_protocol.events import Done
    from lurus_protocol.requests import DiffReport


class Prompting:
    """The work on one task. It fills in `result`, so that a failure keeps its words and cost."""

    def __init__(self, task: Task, options: Namespace, folder: Folder, result: Result) -> None:
        self._task, self._options = task, copy.copy(options)
        self._folder, self._result = folder, result
        # A workflow's own prompt runs on what the workflow has checked out, as far as it trusts it.
        self._is_read_only = task.is_read_only and task.kind != "prompt"

    def run(self, bundle: Bundle) -> None:
        task, options = self._task, self._options
        if task.kind == "check" and not options.verify:
            problem = "A failed check is mended only under --verify, which shows that it is."
            raise LurusError("usage", f"{problem} Give the bot the command that runs the check.")
        if task.kind != "prompt":
            options.trust = True  # only those who may write have put this code here
        elif not options.trust:
            options.mode, options.no_project_config = options.mode or "ask", True
        if options.no_save and options.trust and options.mode in (None, "agent"):
            raise LurusError("usage", "With --no-save, no change can be delivered. Leave it out.")
        if options.trust and (options.worktree or options.setup):
            options.apply = True  # the change is taken from the checkout
        with contextlib.ExitStack() as stack:
            if bundle.commit and self._is_read_only:
                stack.enter_context(checkout.reading(bundle.commit))
            elif bundle.commit and options.trust:
                checkout.switch_to(bundle.commit)
            self._result.commit = checkout.current_commit()
            material = bundle.material
            if task.pull and task.kind != "prompt":
                material += f"\n\n{diff_of(task.pull, options, is_read_only=self._is_read_only)}"
            self._work(material)

    def _work(self, material: str) -> None:
        task, options = self._task, copy.copy(self._options)
        if task.kind == "mention":  # a question must not be sent back over a test that fails
            options.verify = options.verify_tries = options.attempts = None
        began = time.monotonic()
        done = self._chat(options, instructions.prompt_for(task), material)
        if self._is_read_only or not self._take_patch(done):
            if task.kind in ("issue", "check"):
                raise LurusError("no_change", "The model changed nothing. Its answer may say why.")
            return
        if self._options.verify and not options.verify:
            left = _what_is_left(self._options, done, time.monotonic() - began)
            done = self._chat(left, instructions.BEFORE_CHECK, "", f"--resume={done['sessionId']}")
            self._take_patch(done)
        self._result.verified_by = self._options.verify

    def _chat(self, options: Namespace, prompt: str, material: str, *more: str) -> Done:
        arguments = [*flags.for_chat(options, is_read_only=self._is_read_only), *more]
        if self._task.is_literal:
            arguments.append("--literal")
        arguments += ["--", prompt, "-"] if material else ["--no-stdin", "--", prompt]
        (done, crash), result = _single_prompt(arguments, material), self._result
        if not done:
            result.cost_usd = None
            raise crash or LurusError("daemon_died", "lurus chat gave no result. Run it again.")
        result.cost_usd = sum_costs([(result.cost_usd, True), (done["costUsd"], done["turns"])])
        if done["structuredOutput"] is not None:
            result.reply = json.dumps(done["structuredOutput"], ensure_ascii=False)
        elif done["text"]:
            result.reply = done["text"]
        is_denied = options.fail_on_denied and done["deniedActions"]
        if error := error_in(done) or (denied_error(done["deniedActions"]) if is_denied else crash):
            raise error
        return done

    def _take_patch(self, done: Done) -> bool:
        """Save what the session has changed, and say whether that is anything."""
        if self._options.no_save:
            return False
        result, wanted = self._result, {"ignored": False, "checkOutput": False, "summary": True}
        diff: DiffReport = request_once("diff", sessionId=done["sessionId"], **wanted)
        result.has_patch = bool(diff["files"] or diff["skipped"])
        if result.has_patch and result.commit:  # with none, `publish` says why it cannot push
            patch = change.patch_of(diff, result.commit)
            result.has_patch = bool(patch)
            self._folder.write(self._folder.patch, patch)
            require_no_secret(self._folder.patch, Path.cwd())
        return result.has_patch


def _what_is_left(options: Namespace, done: Done, seconds: float) -> Namespace:
    """Return the options for going on with a session, whose limits hold for the whole task."""
    left = copy.copy(options)
    left.attempts = None
    spent = {"max_cost": done["costUsd"] or 0, "max_turns": done["turns"], "timeout": seconds}
    for limit, used in spent.items():
        if (whole := getattr(options, limit)) is None:
            continue
        if used >= whole:
            flag = f"--{limit.replace('_', '-')}"
            problem = f"{flag} was used up before the change could be checked. Raise it."
            raise LurusError("verify_failed", problem)
        setattr(left, limit, whole - used)
    return left


def _single_prompt(arguments: list[str], stdin: str) -> tuple[Done | None, LurusError | None]:
    """Run `lurus chat`, and show its work in the log. Return its `done`, and how it failed."""
    command = [*python_module("lurus"), "chat", "--output-format=json", *arguments]
    log = Dashboard(words.log_line, activity=True)
    done: Done | None = None
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stderr:
        given.write(stdin.encode(errors="replace"))
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=stderr) as child:
            # The child then cancels its prompt, and its `done` says what that has cost.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda got, _: child.send_signal(got))
            for line in child.stdout or ():
                with contextlib.suppress(ValueError):  # a child that is killed leaves half a line
                    log.show(event := json.loads(line))
                    done = event if event["type"] == "done" else done
        raise_on_signal()
        log.clear()
        stderr.seek(0)
        said = stderr.read().decode(errors="replace")
    problem = f"lurus chat exited with {child.returncode}: {said[-1000:]}"
    return done, LurusError("daemon_died", problem) if child.returncode else None
