"""Runs the review or the prompt, writes the step summary and sets the outputs."""

from __future__ import annotations

import json
import os
import secrets
import shlex
import subprocess
import tempfile

from workflow import fail, fenced, listed, pull_request, set_output, write_summary

_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_SHOWN_ANSWER_CHARS = 200_000


def main() -> None:
    try:
        flags = shlex.split(os.environ["INPUT_ARGS"])
    except ValueError as error:
        fail(f"`args` cannot be read: {error}.")
    if not any(flag.partition("=")[0] == "--sandbox" for flag in flags):
        flags.append("--require-sandbox")
    _refuse_stored_token()
    if prompt := os.environ["INPUT_PROMPT"]:
        _prompt(prompt, flags)
    else:
        _review(flags)


def _refuse_stored_token() -> None:
    keys, values = r"^(http\..*extraheader|remote\..*url)$", "^A(UTH|uth)|^https?://[^/]*:[^/]*@"
    asked = ["git", "config", "--get-regexp", keys, values]
    if subprocess.run(asked, capture_output=True).stdout:
        fail(
            "The checkout holds a token, which the model's commands could read. "
            "Give actions/checkout `persist-credentials: false`."
        )


def _prompt(prompt: str, flags: list[str]) -> None:
    if os.environ["INPUT_INSTRUCTIONS"] or os.environ["INPUT_FAIL_ON"]:
        fail("`instructions` and `fail-on` only apply to a review. Leave them out, or `prompt`.")
    if "--trust" not in flags:
        flags = ["--mode=ask", "--no-project-config", *flags]
    answer, failure = _lurus("chat", "--no-stdin", *flags, "--", prompt)
    set_output("answer", answer.removesuffix("\n"))
    write_summary([fenced(text[:_SHOWN_ANSWER_CHARS]) for text in (answer, failure) if text])
    if failure:
        fail(failure)


def _review(flags: list[str]) -> None:
    request = pull_request()
    flags += [f"--{end}={request[end]['sha']}" for end in ("base", "head")]
    if level := os.environ["INPUT_FAIL_ON"]:
        flags.append(f"--fail-on={level}")
    text, failure = _lurus("review", *flags, "-o", "github", "--", os.environ["INPUT_INSTRUCTIONS"])
    if not text:
        write_summary([fenced(failure)])
        fail(failure)
    review = json.loads(text)
    write_summary([review["body"], *map(listed, review["comments"])])
    descriptor, path = tempfile.mkstemp(".json", "review-", os.environ["RUNNER_TEMP"])
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    set_output("review-file", path)
    set_output("findings", len(review["comments"]))
    set_output("failure", failure)  # the next step fails with it, once the review is posted


def _lurus(*arguments: str) -> tuple[str, str]:
    """Return what lurus printed, and its message if it failed."""
    env = {name: value for name, value in os.environ.items() if name not in _TOKENS}
    command, resume, last = [os.environ["PROGRAM"], *arguments], secrets.token_hex(16), ""
    print(f"::stop-commands::{resume}", flush=True)  # the log may quote the model
    with tempfile.TemporaryFile() as stdout:
        with subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE
        ) as process:
            for data in process.stderr or ():
                print(line := data.decode(errors="replace").rstrip(), flush=True)
                last = line.removeprefix("lurus: ") if line.startswith("lurus: ") else last
        stdout.seek(0)
        text = stdout.read().decode(errors="replace")
    print(f"::{resume}::", flush=True)
    return text, (last or f"lurus exited with {process.returncode}.") if process.returncode else ""


main()
