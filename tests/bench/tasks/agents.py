"""Runs one prompt through lurus or pi, and counts its turns and tokens."""

import contextlib
import json
import os
import signal
import subprocess
from typing import NamedTuple

from bench.tasks.project import clean_environment


class Run(NamedTuple):
    turns: int
    input_tokens: int  # cached ones included
    output_tokens: int
    output: str


def run_lurus(options, prompt, project, home):
    passed = {k: v for k, v in os.environ.items() if k in ("LURUS_API_KEY", "LURUS_BASE_URL")}
    command = [options.lurus, "chat", "--trust", "--model", options.model, "-o", "stream-json"]
    output = _output(
        [*command, "--prompt", prompt], project, home, passed, options, "turn_complete"
    )
    usages = [each["usage"] for each in _events(output) if each.get("subtype") == "turn_complete"]
    written = sum(usage["outputTokens"] for usage in usages)
    return Run(len(usages), sum(u["totalTokens"] for u in usages) - written, written, output)


def run_pi(options, prompt, project, home):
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
    command = [options.pi, "--model", f"bench/{model}", "--mode", "json", "-p", prompt]
    output = _output(command, project, home, {"PI_OFFLINE": "1"}, options, "turn_end")
    usages = [each["message"]["usage"] for each in _events(output) if each["type"] == "turn_end"]
    written = sum(usage["output"] for usage in usages)
    return Run(len(usages), sum(u["totalTokens"] for u in usages) - written, written, output)


def _output(command, project, home, variables, options, end_of_turn):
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
