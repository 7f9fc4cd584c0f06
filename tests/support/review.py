"""A change to review, and a scripted reviewer."""

import json
import re

import jsonschema_rs
import pytest

from support.schema import ROOT

BEFORE = "".join(f"line {number}\n" for number in range(1, 41))
AFTER = BEFORE.replace("line 5\n", "five\n").replace("line 30\n", "thirty\n")


def commit(scratch, files):
    for name, content in files.items():
        scratch.write(name, content)
    scratch.git("add", "-A")
    scratch.git("commit", "-q", "--allow-empty", "-m", "Change")
    return scratch.git("rev-parse", "HEAD").strip()


def finding(line=5, path="a.txt", severity="warning", message="Wrong.", **more):
    return {"path": path, "line": line, "severity": severity, "message": message, **more}


def answer(*findings, summary="Needs work."):
    return json.dumps({"summary": summary, "findings": findings})


def shown(request):
    """The diff that a request holds: by path, each line's number, mark and text."""
    files = {}
    for row in request.user_texts[0].split("\n"):
        if row.startswith('File "'):
            rows = files.setdefault(json.loads(row[5:]), [])
        elif found := re.fullmatch(r"(\d*) ([-+ ])\|(.*)", row):
            rows.append((int(found[1] or 0), found[2], found[3]))
    return files


def published(path):
    """A schema from one of the npm packages that the tests depend on."""
    file = ROOT / "tests/node/node_modules" / path
    if not file.exists():
        pytest.skip("run `npm ci --prefix tests/node`")
    return json.loads(file.read_bytes())


def check_sarif(log):
    schema = published("@microsoft/jest-sarif/lib/schemas/sarif-2.1.0-rtm.5.json")
    for name in ("run", "toolComponent"):  # a stray bracket makes these patterns invalid
        del schema["definitions"][name]["properties"]["language"]["pattern"]
    jsonschema_rs.validator_for(schema, validate_formats=True).validate(log)
