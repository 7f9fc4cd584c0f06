"""The examples in the pages on reviews and CI, as a shell without `pipefail` runs them."""

import json
import re
import subprocess

import pytest
import yaml

from support.model_server import HttpError
from support.review import AFTER, BEFORE, answer, commit, finding
from support.schema import ROOT


def block(page, language):
    return re.search(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())[1]


@pytest.fixture
def shell(scratch, model):
    base = commit(scratch, {"a.txt": BEFORE})
    scratch.git("checkout", "-qb", "topic")
    commit(scratch, {"a.txt": AFTER})
    scratch.write("a.txt", AFTER.replace("five", "5"))
    env = scratch.env | {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "LURUS_MODEL": "openai/gpt-4o"}
    model.script = answer(finding())
    return lambda code: subprocess.run(
        ["sh", "-ec", code], cwd=scratch.project, env=env, capture_output=True, text=True
    )


def test_the_first_examples(shell):
    finished = shell(block("review.md", "sh"))
    assert (finished.returncode, finished.stdout.count("a.txt:5: warning")) == (0, 2)


def test_the_gitlab_job(scratch, shell):
    job = yaml.safe_load(block("ci.md", "yml"))["review"]
    finished = shell("\n".join(job["script"]))
    assert finished.returncode == 0, finished.stderr
    (issue,) = json.loads(
        (scratch.project / job["artifacts"]["reports"]["codequality"]).read_text()
    )
    assert issue["location"] == {"path": "a.txt", "lines": {"begin": 5, "end": 5}}


def test_the_gate_fails_with_our_message(model, shell):
    model.play(answer(finding()), answer(finding(severity="error")), HttpError(401))
    runs = [shell(block("ci.md", "sh")) for _ in range(3)]
    assert [(each.returncode, re.findall(r"\[(\w+)\]$", each.stderr)) for each in runs] == [
        (0, []),
        (1, ["findings"]),
        (1, ["auth_failed"]),
    ]
