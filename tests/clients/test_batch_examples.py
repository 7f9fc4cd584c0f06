"""Every example in the pages on batches and CI."""

import re
import shutil
import subprocess

import pytest
import yaml

from support.schema import ROOT

ANSWER = '{"summary": "Fine.", "blockers": []}'


def blocks(language, holding=""):
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("batch.md", "ci.md"))
    found = re.findall(rf"^```{language}\n(.*?)^```$", pages, re.M | re.S)
    assert found
    return [
        pytest.param(code, id=str(number))
        for number, code in enumerate(found, 1)
        if holding in code
    ]


def run(scratch, code, **env):
    finished = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", code],
        cwd=scratch.project,
        env=scratch.environment(env),
        input="",
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("code", blocks("sh", "lurus batch"))
def test_the_example_runs(scratch, model, code):
    scratch.write("README.md", "# A project\n")
    model.script = ANSWER
    assert "Fine." in run(scratch, code)


@pytest.mark.parametrize("workflow", blocks("yaml", "lurus batch"))
def test_the_workflows_step_runs(scratch, model, workflow):
    scratch.write("prompts.txt", "Audit")
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "change")
    (out := scratch.folder / "out").mkdir()
    (job,) = yaml.safe_load(workflow)["jobs"].values()
    assert not any("${{" in step.get("run", "") for step in job["steps"])
    (step,) = [step for step in job["steps"] if "LURUS_API_KEY" in step.get("env", {})]
    model.script = ANSWER
    run(
        scratch,
        step["run"],
        SHARD="1/4",
        LURUS_MODEL="openai/gpt-4o",
        RUNNER_TEMP=str(out),
    )
    kept = ["batch.json", "reports/junit.xml"]
    assert all("Fine." in (out / name).read_text() for name in kept)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
@pytest.mark.parametrize("workflow", blocks("yaml"))
def test_the_workflow_passes_actionlint(workflow):
    found = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
