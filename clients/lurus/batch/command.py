"""Runs a batch from its flags to its exit code, and reports however it ends."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from typing import BinaryIO

from lurus.batch.arguments import parse
from lurus.batch.files import open_output, writing
from lurus.batch.junit import junit_xml
from lurus.batch.output import BatchOutput
from lurus.batch.prompts import read_prompts
from lurus.batch.results import BatchReport
from lurus.batch.runner import BatchRunner
from lurus.batch.state import StateFile
from lurus.shared import console
from lurus.shared.options import prompt_options
from lurus_protocol.errors import LurusError


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    report = BatchReport(options.file)
    output = BatchOutput(report, as_json=options.output_format == "json")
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


def _run_prompts(options: Namespace, report: BatchReport, output: BatchOutput) -> None:
    number, total = options.shard
    report.prompts = read_prompts(options.file)[number - 1 :: total]
    fields = dict(prompt_options(options, output.dashboard.warn))
    with StateFile(options.state) as state:
        if report.prompts:
            BatchRunner(options, report, state, output).run(fields)


def _write_junit(file: BinaryIO, report: BatchReport) -> None:
    try:
        with writing(file.name):
            console.write(file.fileno(), junit_xml(report))
    except LurusError as error:
        report.error = report.error or error
