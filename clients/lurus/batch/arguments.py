"""Declares and checks the flags of `lurus batch`."""

from __future__ import annotations

import argparse
import os

from lurus.shared.options import ATTEMPTS_FLAG, PROMPT_FLAGS, check_prompt_flags, command_parser
from lurus_protocol.flags import (
    SESSION_FLAGS,
    Parser,
    add_flags,
    amount,
    check_session_flags,
    count,
    flag_value,
)

MAX_JOBS = 200

_REFUSED = {
    "--resume": "each prompt of a batch starts a new session. To go on with a batch, use --state",
    "--continue": "each prompt of a batch starts a new session. See --continue-on-error, --state",
    "--approval-timeout": "a batch never waits for an approval",
    "--keep-alive": "a batch's sessions end with it. To go on with a batch, use --state",
    "--no-persist": "a batch never saves its settings",
}

_DESCRIPTION = """\
Run each prompt of FILE with an empty history and nobody to ask. Exit 1 if any fails.
Lines that hold only --- separate the prompts. A .jsonl file has {"prompt": ...} on each line."""

_EXAMPLES = """
    lurus batch prompts.txt --output-format json --continue-on-error
    lurus batch questions.txt --mode ask --jobs 20 --state questions.state
    lurus batch fixes.txt --jobs 4 --setup "npm ci" --verify "npm test" --apply
    lurus batch checks.jsonl --shard 2/4 --junit report.xml
"""


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    for flag, reason in _REFUSED.items():
        if flag_value(options, flag) is not None:
            parser.error(f"{flag} does not apply: {reason}")
    if options.jobs > MAX_JOBS:
        parser.error(f"--jobs may be at most {MAX_JOBS}. Use --shard for more")
    for flag in ("--state", "--junit"):
        if (value := flag_value(options, flag)) is not None and not value.strip():
            parser.error(f"{flag} is empty. Give it a value")
    named = {os.path.realpath(path) for path in (options.file, options.json_schema) if path}
    for path in filter(None, (options.state, options.junit, options.record)):
        if os.path.realpath(path) in named:
            parser.error(f"{path} is named twice, and would be overwritten. Name another file")
        named.add(os.path.realpath(path))
    check_session_flags(options)
    check_prompt_flags(options)
    return options


def _shard(text: str) -> tuple[int, int]:
    try:
        number, total = map(count, text.split("/"))
        if number <= total:
            return number, total
    except (ValueError, argparse.ArgumentTypeError):
        pass
    remedy = "Add 1 to an index that starts at 0"
    raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, as in 2/4. {remedy}")


def _parser() -> Parser:
    parser = command_parser("batch", _DESCRIPTION, _EXAMPLES, usage="%(prog)s FILE [OPTIONS]")
    add = parser.add_argument_group("batch").add_argument
    add("file", metavar="FILE", help="the prompts")
    add(
        "-o",
        "--output-format",
        choices=("text", "json"),
        default="text",
        help="the answers as they come (default), or one report at the end",
    )
    add("--continue-on-error", action="store_true", help="go on after a failure; still exit 1")
    add("-j", "--jobs", type=count, default=1, metavar="N", help="run N prompts side by side")
    add("--apply", action="store_true", help="apply the worktrees' patches in file order")
    add("--state", metavar="FILE", help="keep results here, and reuse those that succeeded")
    add(
        "--shard",
        type=_shard,
        default=(1, 1),
        metavar="I/N",
        help="run every Nth prompt, starting with prompt I",
    )
    add("--junit", metavar="FILE", help="write a JUnit XML report")
    add("--max-total-cost", type=amount, metavar="USD", help="cap the cost of this run")
    each = parser.add_argument_group("each prompt")
    add_flags(each, PROMPT_FLAGS | ATTEMPTS_FLAG)
    each.add_argument(
        "--fail-on-denied", action="store_true", help="fail the prompt if any action is denied"
    )
    hidden = {flag: SESSION_FLAGS[flag] | {"help": argparse.SUPPRESS} for flag in _REFUSED}
    add_flags(parser.add_argument_group("session"), SESSION_FLAGS | hidden)
    return parser
