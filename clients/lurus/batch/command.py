"""Runs a batch from its flags to its exit code, and reports however it ends."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from typing import TYPE_CHECKING

from lurus.batch.files import open_output, writing
from lurus.batch.output import Output
from lurus.batch.prompts import read_prompts
from lurus.batch.results import Report
from lurus.batch.signals import Signals
from lurus.batch.state import State
from lurus.client.process import Daemon
from lurus.shared import console
from lurus.shared.options import prompt_options
from lurus_protocol.errors import LurusError
from lurus_protocol.flags import daemon_arguments

if TYPE_CHECKING:
    from typing import BinaryIO


def run(options: Namespace) -> int:
    report = Report(options.file)
    output = Output(report, as_json=options.output_format == "json")
    with contextlib.ExitStack() as ending:
        ending.callback(output.end)
        try:
            if options.junit:  # opened now, so that a bad path costs nothing
                junit = ending.enter_context(open_output(options.junit, keep=False))
                ending.callback(_write_junit, junit, report)
            _run_prompts(options, report, output)
        except LurusError as error:
            report.error = error
        except KeyboardInterrupt:
            report.error = LurusError("interrupted", "Interrupted by SIGINT.")
    return 1 if report.error or report.failed or len(report.results) < len(report.prompts) else 0


def _run_prompts(options: Namespace, report: Report, output: Output) -> None:
    number, total = options.shard
    report.prompts = read_prompts(options.file)[number - 1 :: total]
    fields = dict(prompt_options(options, output.warn))
    with State(options.state) as state:
        if not report.prompts:
            return
        signals = Signals()
        # Each `session_start` names the pull request.
        shared = Namespace(**vars(options) | {"from_pr": None, "base": None})
        daemon = Daemon(["--no-session", "--unattended", *daemon_arguments(shared)])
        # Only now, so that these imports run beside the daemon's.
        import trio

        from lurus.batch.runner import Runner

        trio.run(Runner(daemon, options, report, state, output).run, fields, signals)


def _write_junit(file: BinaryIO, report: Report) -> None:
    from lurus.batch.junit import junit_xml

    try:
        with writing(file.name):
            console.write(file.fileno(), junit_xml(report))
    except LurusError as error:
        report.error = report.error or error
