"""Runs a review from its flags to its exit code."""

from __future__ import annotations

from argparse import Namespace

from lurus.client.process import Daemon
from lurus.review.arguments import SEVERITIES
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments

# No subagents, whose requests --max-turns would not count.
_TOOLS = "Read,Grep,Glob,Bash"


def run(options: Namespace) -> int:
    session = vars(options) | {
        "mode": "ask",
        "no_project_config": None if options.trust else True,
        "no_save": True,
        "tools": _TOOLS if options.tools is None else options.tools,
        "from_pr": None,
        "base": None,
    }
    daemon = Daemon(["--no-session", "--unattended", *daemon_arguments(Namespace(**session))])
    # Only now, so that these imports run beside the daemon's.
    import trio

    from lurus.review import formats, words
    from lurus.review.runner import Runner
    from lurus.shared import console

    report = trio.run(Runner(daemon, options).run)
    # An empty report would read as a clean change, to a gate or to code scanning.
    if report.has_answer or not report.error:
        console.out(formats.render(report, options.output_format))
        if options.output_format != "text":
            for note in report.notes:
                console.note(f"lurus: {words.log_line(note)}")
    if report.error:
        raise LurusError(report.error.code, words.log_line(report.error.message))
    if options.fail_on:
        failing = SEVERITIES[: SEVERITIES.index(options.fail_on) + 1]
        if count := sum(severity in failing for severity in report.severities):
            problem = f"Findings at or above --fail-on {options.fail_on}: {count}."
            raise LurusError("findings", problem)
    return 0
