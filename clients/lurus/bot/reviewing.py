"""Runs a pull request's review, of only its new commits where an earlier one allows that."""

from __future__ import annotations

import json
import os
from argparse import Namespace

from lurus.bot import checkout, flags
from lurus.bot.folder import Bundle, Finding, Result, Review, ReviewState, Task
from lurus.bot.git import Git
from lurus.review import command, earlier, formats
from lurus.review.report import ReviewReport, digest
from lurus.review.runner import ReviewRunner
from lurus_protocol.errors import LurusError

_KEPT_MESSAGE_CHARS = 1000


def review(task: Task, bundle: Bundle, options: Namespace, result: Result) -> None:
    assert task.pull
    base = _commit_of("--base", options.base) or task.pull.base
    head = _commit_of("--head", options.head) or task.pull.head
    instructions = options.instructions or ""
    model = options.model or os.environ.get("LURUS_MODEL")
    base_name = options.base or task.pull.base_branch
    series = digest(json.dumps([base_name, instructions, model]))[:16]
    given = flags.for_review(options, is_fork=task.pull.is_fork)
    asked = command.parse([*given, f"--base={base}", f"--head={head}", "--", instructions])
    asked.context = bundle.material
    if states := [each for each in bundle.earlier if each.series == series]:
        # An older job that is run again goes by its own commit's review, and not by a later one.
        last = ([each for each in states if each.commit == head] or states)[-1]
        asked.earlier = earlier.parse(last.model_dump_json())
        if not task.request:  # whoever asks for a review again wants all of it
            asked.since = last.commit
    with checkout.reading(head):
        runner = ReviewRunner(asked)
        report = runner.run()
    if report.scope:
        report.scope["base"] = base_name
    result.commit, result.cost_usd = head, runner.budget.cost
    if report.summaries or not report.error:
        result.review = Review.model_validate_json(formats.render(report, "github"))
    if not report.error:
        result.review_state = ReviewState(series=series, commit=head, findings=_open(report))
    command.require_pass(report, asked.fail_on)


def _commit_of(flag: str, ref: str | None) -> str | None:
    if ref is None:
        return None
    if ref.startswith("-") or not Git().has(ref):
        problem = f"{flag} {ref} is no branch or commit of this checkout."
        raise LurusError("no_diff", f"{problem} Fetch it, and name a branch as origin/NAME.")
    return Git().text("rev-parse", f"{ref}^{{commit}}")


def _open(report: ReviewReport) -> list[Finding]:
    found = [*report.findings.values(), *report.unplaced]
    found += [each.finding for each in report.still_open]
    return [
        Finding.model_validate(each.as_json() | {"message": each.message[:_KEPT_MESSAGE_CHARS]})
        for each in found
    ]
