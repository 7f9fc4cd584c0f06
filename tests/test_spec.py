"""The spec against the code. `UPDATE_EXAMPLES=1` rewrites the daemon's side of the examples."""

import json
import os
import re
import runpy
import subprocess
import sys
from typing import get_args

import pytest

from lurus_protocol import common
from support.daemon import kind
from support.model_server import Call, HttpError, Reply
from support.schema import ROOT, validator

SPEC = ROOT / "spec"
PROSE = "".join(path.read_text() for path in SPEC.glob("*.md"))
DEFINITIONS = json.loads((SPEC / "schema.json").read_text())["$defs"]

FIX = Call("Edit", {"file_path": "calc.py", "old_string": "a - b", "new_string": "a + b"})
EXAMPLES = {
    "answer": ["It subtracts."],
    "edit": [
        Reply("Fixing it.", calls=[FIX]),
        Call("Bash", {"command": "git reset --hard"}),
        "Fixed.",
    ],
    "cancel": [Reply("Once upon a time", ending="stall")],
    "structured": [HttpError(529, "Overloaded", {"retry-after-ms": "1"}), "One.", '{"count": 1}'],
    "bad-lines": [],
    "first-run": ["Hello."],
    "kept": [Reply("Fixing it.", calls=[FIX]), "Fixed."],
}


def test_generated_files_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/generate.py"))["generated"]()
    stale = [str(path) for path, text in generated.items() if path.read_text() != text]
    assert not stale, "run: uv run scripts/generate.py"


def test_the_prose_names_every_message():
    names = set()
    for top in ("Request", "Output"):
        for choice in DEFINITIONS[top].get("oneOf") or DEFINITIONS[top]["anyOf"]:
            fields = DEFINITIONS[choice["$ref"].rpartition("/")[2]]["properties"]
            subtype = fields.get("subtype", {"const": None})
            for each in subtype.get("enum") or [subtype["const"]]:
                names.add(kind({"type": fields["type"]["const"], "subtype": each}))
    assert len(names) > 50
    assert [name for name in [*names, *get_args(common.Category)] if f"`{name}`" not in PROSE] == []


def test_the_error_table_is_the_list_of_codes():
    table = (SPEC / "errors.md").read_text().partition("## Notices")[0]
    first_column = "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE))
    assert re.findall(r"`(\w+)`", first_column) == list(get_args(common.ErrorCode))


def test_lines_in_the_prose_fit_the_schema():
    lines = re.findall(r"^([←→]) (.*)", PROSE, re.MULTILINE)
    assert lines
    for arrow, line in lines:
        validator("Request" if arrow == "→" else "Output").validate(json.loads(line))


@pytest.mark.parametrize("path", sorted((SPEC / "examples").iterdir()), ids=lambda path: path.stem)
def test_an_example_is_what_the_daemon_does(scratch, model, path):
    """A request is sent once the kind of event that stands before it has come as often.

    At a second command line, the daemon of the first is killed.
    """
    scratch.write("calc.py", "def add(a, b):\n    return a - b\n")
    model.play(*EXAMPLES[path.stem])
    daemon, seen, session, keeper = None, [], "SESSION", "@KEEPER"
    for line in path.read_text().splitlines():
        if line.startswith("$ "):
            if daemon:
                daemon.kill()
            daemon = scratch.daemon(*line.split()[4:], trust=False)
        if line.startswith("← "):
            seen += [f"← {compact(event)}" for event in daemon.until(kind(json.loads(line[2:])))]
            session = next((e["sessionId"] for e in daemon.events if e.get("sessionId")), session)
            keeper = next(iter(re.findall(r"@[0-9a-f]{12}", seen[-1])), keeper)
            continue
        if line.startswith("→ "):
            request = line[2:].replace("SESSION", session).replace("@KEEPER", keeper)
            daemon.write(request.encode() + b"\n")
        seen.append(line)
    count = len(daemon.events)
    assert (daemon.finish(), daemon.events[count:]) == (0, [])
    text = "\n".join(seen).replace(keeper, "@KEEPER") + "\n"
    for local, shown in [(session, "SESSION"), (str(scratch.folder), ""), (f":{model.port}", "")]:
        text = text.replace(local, shown)
    text = re.sub(r'"sandboxGaps":\[.*?\]', '"sandboxGaps":[]', text)
    text = re.sub(r'("(?:sandbox|contextTokens)":)("[^"]*"|\d+)', steady, text)
    text = re.sub(r'"durationMs":\d+', '"durationMs":2', text)
    if os.environ.get("UPDATE_EXAMPLES"):
        path.write_text(text)
    assert text == path.read_text()


def compact(event):
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False)


def steady(match):
    """These two depend on the machine, and on the length of its paths."""
    return match[1] + ('"landlock"' if "sandbox" in match[1] else "1200")


def test_the_small_client_does_real_work(scratch, model):
    client = SPEC / "client.py"
    assert len(client.read_text().splitlines()) < 60
    content, answer = "x" * 100_000, "long " * 20_000
    model.play(Call("Write", {"file_path": "big.txt", "content": content}), answer, HttpError(401))

    def run():
        command = [sys.executable, "-S", client, "go", "--trust"]
        return subprocess.run(
            command, cwd=scratch.project, env=scratch.env, capture_output=True, text=True
        )

    finished = run()
    assert (finished.returncode, finished.stdout) == (0, f"{answer}\n")
    assert (scratch.project / "big.txt").read_text() == content
    assert run().returncode == 1
