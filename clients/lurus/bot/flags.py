"""Sorts the flags of `lurus bot run`: one workflow gives the same to tasks of every kind."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from lurus.review.command import REVIEW_SESSION_FLAGS
from lurus.review.findings import SEVERITIES
from lurus.shared.options import ATTEMPTS_FLAG, OUTCOME_FLAGS, PROMPT_FLAGS
from lurus_protocol.flags import SESSION_FLAGS, arguments_of, count, flag_value

_LIMITS = ("--max-cost", "--max-turns", "--timeout")
_NOT_TAKEN = ("--resume", "--continue", "--keep-alive", "--approval-timeout", "--base")

CHAT_FLAGS = {
    **PROMPT_FLAGS,
    **ATTEMPTS_FLAG,
    **OUTCOME_FLAGS,
    "--apply": {"action": "store_true", "default": None, "help": "as for `lurus chat`"},
    **{flag: argument for flag, argument in SESSION_FLAGS.items() if flag not in _NOT_TAKEN},
}
REVIEW_FLAGS: dict[str, dict[str, Any]] = {
    "--instructions": {"metavar": "TEXT", "help": "what a review should look for"},
    "--fail-on": {"choices": SEVERITIES, "help": "fail on a finding that is as bad, or worse"},
    "--max-parts": {"type": count, "metavar": "N", "help": "refuse a review of more parts"},
    "--base": {"metavar": "REF", "help": "review against REF, not the pull request's base"},
    "--head": {"metavar": "REF", "help": "review up to REF, not the pull request's head"},
}

# Listed one by one, so that no flag that is added later can run a fork's code.
_SAFE_FOR_A_FORK = (
    *_LIMITS, "--model", "--fallback-model", "--side-model", "--thinking-mode", "--effort",
    "--max-mode", "--deny", "--sandbox", "--require-sandbox", "--record", "--log-level",
)  # fmt: skip
_ONLY_READS = "--tools=Read,Grep,Glob"


def for_chat(options: Namespace, *, is_read_only: bool) -> list[str]:
    if is_read_only:
        only_reads = [_ONLY_READS, "--mode=ask", "--no-project-config"]
        return [*_arguments(options, _SAFE_FOR_A_FORK), *only_reads]
    return _arguments(options, [*CHAT_FLAGS, *(["--base"] if options.from_pr else [])])


def for_review(options: Namespace, *, is_fork: bool) -> list[str]:
    own = _arguments(options, ("--fail-on", "--max-parts"))
    if is_fork:
        return [*own, *_arguments(options, _SAFE_FOR_A_FORK), _ONLY_READS]
    return [*own, *_arguments(options, (*_LIMITS, "--trust", *REVIEW_SESSION_FLAGS))]


def for_diff(options: Namespace, *, is_read_only: bool) -> list[str]:
    """Return the daemon's flags that decide what the prompt may be shown of a diff."""
    if is_read_only:
        return [*_arguments(options, ("--model", "--deny")), "--no-project-config"]
    return _arguments(options, ("--model", "--deny", "--allow", "--trust", "--no-project-config"))


def _arguments(options: Namespace, flags: Iterable[str]) -> list[str]:
    return [each for flag in flags for each in arguments_of(flag, flag_value(options, flag))]
