"""Every example in the pages on batches, worktrees, attempts, benchmarks and CI."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from support.model_server import Call, HttpError
from support.schema import ROOT

ANSWER = '{"summary": "Fine.", "blockers": []}'


def blocks(language, holding="", pages=("batch.md", "ci.md", "worktrees.md", "attempts.md")):
    pages = "".join((ROOT / "docs" / page).read_text() for page in pages)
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


@pytest.mark.parametrize(
    "code", blocks("sh", "lurus batch") + blocks("sh", "--worktree") + blocks("sh", "--attempts")
)
def test_the_example_runs(scratch, model, code):
    scratch.write("README.md", "# A project\n")
    model.script = ANSWER
    assert "Fine." in run(scratch, code)


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not on PATH")
@pytest.mark.parametrize("code", blocks("sh", pages=["benchmarks.md"]))
def test_the_recipe_gives_swe_benchs_predictions(scratch, model, code):
    upstream = scratch.write(scratch.folder / "hub/acme/calc/calc.py", "a - b\n").parent
    for command in ("init -q", "add -A", "commit -qm bug", "commit -qm fix --allow-empty"):
        scratch.git(*command.split(), cwd=upstream)
    base = scratch.git("rev-parse", "HEAD~", cwd=upstream).strip()
    scratch.git("config", "--global", f"url.{scratch.folder}/hub/.insteadOf", "https://github.com/")
    issues = {"acme__calc-1": 'It "subtracts".\r\n---\nSee @alice', "acme__calc-2": "Hopeless"}
    rows = [
        {"instance_id": id_, "repo": "acme/calc", "base_commit": base, "problem_statement": text}
        for id_, text in issues.items()
    ]
    scratch.write("instances.jsonl", "\n".join(map(json.dumps, rows)))

    def script(request):
        if "Hopeless" in request.user_texts[-1]:
            return HttpError(400)
        return "Done." if request.tool_results else Call("Bash", {"command": "echo a + b >calc.py"})

    model.script = script
    run(scratch, code)
    fixed, failed = map(
        json.loads, (scratch.project / "predictions.jsonl").read_text().splitlines()
    )
    assert failed == {
        "instance_id": "acme__calc-2",
        "model_name_or_path": "lurus",
        "model_patch": "",
    }
    assert fixed["instance_id"] == "acme__calc-1"
    scratch.git("apply", scratch.write("fix.patch", fixed["model_patch"]), cwd=upstream)
    assert (upstream / "calc.py").read_text() == "a + b\n"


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
@pytest.mark.parametrize("workflow", blocks("yaml", pages=("ci.md", "bot.md")))
def test_the_workflow_passes_actionlint(workflow):
    found = subprocess.run(["actionlint", "-"], input=workflow, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
