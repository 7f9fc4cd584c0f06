"""Runs one prompt through lurus or pi, and counts its turns and tokens."""

import contextlib
import json
import os
import signal
import subprocess
from typing import NamedTuple

from bench.tasks.project import clean_environment, write_files
from bench.tasks.visible import VISIBLE


class Run(NamedTuple):
    turns: int
    input_tokens: int  # cached ones included
    output_tokens: int
    output: str
    checked: tuple[bool, ...] = ()  # whether each attempt passed the visible check


def run_lurus(options, task, project, home):
    output = _output(*_lurus(options, task, home), project, home, options, "turn_complete")
    usages = [each["usage"] for each in _events(output) if each.get("subtype") == "turn_complete"]
    written = sum(usage["outputTokens"] for usage in usages)
    return Run(len(usages), sum(u["totalTokens"] for u in usages) - written, written, output)


def run_checked(options, task, project, home):
    """lurus gets the visible check, and only its own limit on each attempt's turns stops it."""
    command, variables = _lurus(options, task, home)
    command += ["--verify", VISIBLE[task.name], "--max-turns", str(options.turns)]
    if options.attempts > 1:
        command += ["--attempts", str(options.attempts)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    env = clean_environment(home) | variables
    output = subprocess.run(command, cwd=project, env=env, **streams).stdout
    done = _events(output)[-1]
    written = done["usage"]["outputTokens"]
    checked = tuple(not each["error"] for each in done.get("attempts", [done]))
    return Run(done["turns"], done["usage"]["totalTokens"] - written, written, output, checked)


def _lurus(options, task, home):
    """Returns the command and its variables."""
    # A loaded machine must not make a slow server's request count as a failed one.
    patience = {"providers": {options.model.partition("/")[0]: {"stallSeconds": 3600}}}
    write_files(home, {"lurus/settings.json": json.dumps(patience)})
    passed = {k: v for k, v in os.environ.items() if k in ("LURUS_API_KEY", "LURUS_BASE_URL")}
    command = [options.lurus, "chat", "--trust", "--model", options.model, "-o", "stream-json"]
    return [*command, "--prompt", task.prompt], passed | {"LURUS_HOME": f"{home}/lurus"}


def run_pi(options, task, project, home):
    """pi gets the same server, which must speak Chat Completions."""
    model = options.model.partition("/")[2]
    provider = {
        "baseUrl": os.environ["LURUS_BASE_URL"],
        "api": "openai-completions",
        "apiKey": os.environ.get("LURUS_API_KEY", "none"),
        "models": [{"id": model}],
    }
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"bench": provider}}))
    command = [options.pi, "--model", f"bench/{model}", "--mode", "json", "-p", task.prompt]
    output = _output(command, {"PI_OFFLINE": "1"}, project, home, options, "turn_end")
    usages = [each["message"]["usage"] for each in _events(output) if each["type"] == "turn_end"]
    written = sum(usage["output"] for usage in usages)
    return Run(len(usages), sum(u["totalTokens"] for u in usages) - written, written, output)


def _output(command, variables, project, home, options, end_of_turn):
    """Both agents are stopped from outside, by the same limits on turns and time."""
    with subprocess.Popen(
        ["timeout", str(options.seconds), *command],
        cwd=project,
        env=clean_environment(home) | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        lines, turns = [], 0
        for line in process.stdout:
            lines.append(line)
            turns += f'type":"{end_of_turn}"' in line
            if turns == options.turns:
                break
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    return "".join(lines)


def _events(output):
    return [json.loads(line) for line in output.splitlines() if line.endswith("}")]
