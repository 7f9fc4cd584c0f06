"""Runs a review from its flags to its exit code."""

import argparse
import re

from lurus.review import earlier, formats, words
from lurus.review.findings import SEVERITIES
from lurus.review.report import ReviewReport
from lurus.review.runner import ReviewRunner
from lurus.shared import console
from lurus.shared.options import command_parser
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import SESSION_FLAGS, add_flags, amount, count

# No subagents, whose requests --max-turns would not count.
_TOOLS = "Read,Grep,Glob,Bash"
_MAX_PARTS = 20
_MAX_FILE_BYTES = 8 * 1024 * 1024

REVIEW_SESSION_FLAGS = (
    "--model", "--thinking-mode", "--effort", "--max-mode", "--add-dir", "--tools", "--allow",
    "--deny", "--mcp-config", "--sandbox", "--require-sandbox", "--record", "--log-level",
    "--fallback-model", "--side-model",
)  # fmt: skip

_DESCRIPTION = """\
Review a change: by default the uncommitted one, with untracked files. Nothing is edited, and
without --trust nothing of the project's configuration is loaded. Exit 1 if the review fails."""

_EXAMPLES = """
    lurus review
    lurus review --base origin/main "Look for races" --fail-on error
    lurus review --base origin/main --since 1a2b3c4 --earlier first.json
    lurus review --from-pr 123 -o sarif --max-cost 2 > review.sarif
"""


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    report = ReviewRunner(options).run()
    # An empty report would read as a clean change, to a gate or to code scanning.
    if report.summaries or not report.error:
        console.out(formats.render(report, options.output_format))
        if options.output_format != "text":
            for note in filter(None, [report.taken, *report.notes, *report.earlier_notes]):
                console.note(f"lurus: {words.log_line(note)}")
    require_pass(report, options.fail_on)
    return 0


def require_pass(report: ReviewReport, fail_on: str | None) -> None:
    """Raise if the review has failed, or has a finding at or above `fail_on`."""
    if report.error:
        raise LurusError(report.error.code, words.log_line(report.error.message))
    if fail_on:
        failing = SEVERITIES[: SEVERITIES.index(fail_on) + 1]
        if found := sum(severity in failing for severity in report.severities):
            problem = f"Findings at or above --fail-on {fail_on}: {found}."
            if old := sum(each.finding.severity in failing for each in report.still_open):
                problem += f" Earlier ones among them: {old}."
            raise LurusError("findings", problem)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = command_parser(
        "review", _DESCRIPTION, _EXAMPLES, usage="%(prog)s [OPTIONS] [INSTRUCTIONS]"
    )
    add = parser.add_argument_group("review").add_argument
    add("instructions", nargs="?", default="", metavar="INSTRUCTIONS", help="what to look for")
    add("--base", type=_ref, metavar="REF", help="review the commits since REF")
    add(
        "--head", type=_ref, metavar="REF", help="with --base or --since: up to REF (default: HEAD)"
    )
    add("--from-pr", type=count, metavar="N", help="review pull request N")
    add("--since", type=_ref, metavar="REF", help="only what is new since the commit REF")
    add(
        "--earlier",
        type=_earlier,
        default=earlier.EarlierReview([]),
        metavar="FILE",
        help="an earlier review's -o json: say which of its findings are mended",
    )
    add(
        "--context",
        type=_text,
        metavar="FILE",
        help="text about the change, which the reviewer gets as data",
    )
    add(
        "-o",
        "--output-format",
        choices=formats.FORMATS,
        default="text",
        metavar="FORMAT",
        help=f"{', '.join(formats.FORMATS)} (default: text)",
    )
    add("--fail-on", choices=SEVERITIES, help="exit 1 on a finding of this severity or a worse one")
    add("--trust", action="store_true", default=None, help="load the project's configuration")
    add = parser.add_argument_group("limits of the whole review").add_argument
    add(
        "--max-parts",
        type=count,
        default=_MAX_PARTS,
        metavar="N",
        help=f"refuse a change of more parts (default: {_MAX_PARTS})",
    )
    add("--max-cost", type=amount, metavar="USD", help="cap the cost")
    add("--max-turns", type=count, metavar="N", help="cap model requests, retries included")
    add("--timeout", type=amount, metavar="SECONDS", help="cap the time")
    add_flags(
        parser.add_argument_group("session"), {f: SESSION_FLAGS[f] for f in REVIEW_SESSION_FLAGS}
    )
    parser.set_defaults(mode="ask", no_save=True, tools=_TOOLS)
    options = parser.parse_args(arguments)
    options.no_project_config = None if options.trust else True
    if options.head and (options.from_pr or not (options.base or options.since)):
        parser.error("--head needs --base or --since, and no --from-pr")
    if options.earlier.is_incomplete and options.since and not (options.base or options.from_pr):
        parser.error("the --earlier review was incomplete. Add --base, to review the whole change")
    return options


def _ref(text: str) -> str:
    if not re.fullmatch(r"[^-\s]\S*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no branch or commit, such as origin/main")
    return text


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise argparse.ArgumentTypeError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError(f"{path} is not saved as UTF-8") from None


def _earlier(path: str) -> earlier.EarlierReview:
    try:
        return earlier.parse(_text(path))
    except ValueError as error:
        remedy = "Give what `lurus review -o json` printed"
        raise argparse.ArgumentTypeError(f"cannot use {path}: {error}. {remedy}") from None
