"""Declares and checks the flags of `lurus review`."""

from __future__ import annotations

import argparse
import re

from lurus.shared.options import command_parser
from lurus_protocol.flags import SESSION_FLAGS, add_flags, amount, count

SEVERITIES = ("error", "warning", "note")
FORMATS = ("text", "json", "sarif", "annotations", "github", "gitlab", "rdjson")

_SESSION_FLAGS = (
    "--model", "--thinking-mode", "--effort", "--max-mode", "--add-dir", "--tools", "--allow",
    "--deny", "--mcp-config", "--sandbox", "--require-sandbox", "--record", "--log-level",
)  # fmt: skip

_DESCRIPTION = """\
Review a change: by default the uncommitted one, with untracked files. Nothing is edited, and
without --trust nothing of the project's configuration is loaded. Exit 1 if the review fails."""

_EXAMPLES = """
    lurus review
    lurus review --base origin/main "Look for races" --fail-on error
    lurus review --from-pr 123 -o sarif --max-cost 2 > review.sarif
"""


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = command_parser(
        "review", _DESCRIPTION, _EXAMPLES, usage="%(prog)s [OPTIONS] [INSTRUCTIONS]"
    )
    add = parser.add_argument_group("review").add_argument
    add("instructions", nargs="?", default="", metavar="INSTRUCTIONS", help="what to look for")
    add("--base", type=_ref, metavar="REF", help="review the commits since REF")
    add("--head", type=_ref, metavar="REF", help="with --base: up to REF (default: HEAD)")
    add("--from-pr", type=count, metavar="N", help="review pull request N")
    add(
        "-o",
        "--output-format",
        choices=FORMATS,
        default="text",
        metavar="FORMAT",
        help=f"{', '.join(FORMATS)} (default: text)",
    )
    add("--fail-on", choices=SEVERITIES, help="exit 1 on a finding of this severity or a worse one")
    add("--trust", action="store_true", default=None, help="load the project's configuration")
    add = parser.add_argument_group("limits of the whole review").add_argument
    add("--max-cost", type=amount, metavar="USD", help="cap the cost")
    add("--max-turns", type=count, metavar="N", help="cap model requests, retries included")
    add("--timeout", type=amount, metavar="SECONDS", help="cap the time")
    add_flags(parser.add_argument_group("session"), {f: SESSION_FLAGS[f] for f in _SESSION_FLAGS})
    options = parser.parse_args(arguments)
    if options.head and (options.from_pr or not options.base):
        parser.error("--head needs --base, and no --from-pr")
    return options


def _ref(text: str) -> str:
    if not re.fullmatch(r"[^-\s]\S*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no branch or commit, such as origin/main")
    return text
