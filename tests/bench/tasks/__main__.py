"""Runs the coding tasks, and prints passes, turns and tokens for each half.

    cd tests && LURUS_API_KEY=… uv run python -m bench.tasks --model PROVIDER/NAME

The checks, and pi's commands, run what the model wrote without a sandbox: use a disposable machine.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from bench.tasks.agents import run_checked, run_lurus, run_pi
from bench.tasks.project import make_project, passes
from bench.tasks.tasks import HALVES


def attempt(agent, run_agent, task, options, folder):
    # Every task gets the same path, so that a prompt which names it stays in the server's cache.
    project, home = make_project(task, folder)
    started = time.monotonic()
    run = run_agent(options, task, project, home)
    seconds, passed = time.monotonic() - started, passes(task, project, home)
    shutil.rmtree(project)
    shutil.rmtree(home)
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)
        (options.logs / f"{agent}-{task.name}.jsonl").write_text(run.output)
    verdict = "passed" if passed else "failed"
    if run.checked:
        verdict += f", {sum(run.checked)} of {len(run.checked)} passed the visible check"
    print(f"{agent} {task.name}: {verdict}, {run.turns} turns, {seconds:.0f} s", flush=True)
    return passed, run.turns, run.input_tokens, run.output_tokens


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--model", required=True, metavar="PROVIDER/NAME")
    add("--lurus", default=shutil.which("lurus"), help="the installed command; empty for none")
    add("--pi", help="pi's command, to run it against LURUS_BASE_URL too")
    add("--half", choices=HALVES, help="default: both")
    add("--only", nargs="+", metavar="TASK")
    add("--attempts", type=int, metavar="N", help="give lurus the visible check, and N attempts")
    add("--turns", type=int, default=12, help="for each task or attempt (default: 12)")
    add("--seconds", type=int, default=300, help="for each task without --attempts (default: 300)")
    add("--logs", type=Path, metavar="DIR", help="keep each run's events there")
    add("--scratch", metavar="DIR", help="where the projects are made")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tasks-", dir=options.scratch) as folder:
        report(options, Path(folder))


def report(options, folder):
    run_ours = run_checked if options.attempts else run_lurus
    agents = {"lurus": options.lurus and run_ours, "pi": options.pi and run_pi}
    rows = []
    for half in [options.half] if options.half else HALVES:
        tasks = [task for task in HALVES[half] if not options.only or task.name in options.only]
        for agent, run_agent in agents.items():
            if run_agent and tasks:
                results = [attempt(agent, run_agent, task, options, folder) for task in tasks]
                passed, turns, read, written = map(sum, zip(*results, strict=True))
                figures = f"{passed} of {len(tasks)} | {turns} | {read:,} | {written:,}"
                rows.append(f"| {half} | {agent} | {figures} |")
    print(
        "\n| Half | Agent | Passed | Turns | Input tokens | Output tokens |",
        "|---" * 6 + "|",
        sep="\n",
    )
    print(*rows, sep="\n")


main()
