"""The benchmark itself: every check can fail and can pass, and a run is counted right."""

import shutil
import subprocess
import sys

import pytest

from bench.tasks.project import make_project, passes, write_files
from bench.tasks.tasks import HELD_OUT, TUNING
from support.model_server import Call
from support.schema import ROOT


@pytest.mark.parametrize("task", TUNING + HELD_OUT, ids=lambda task: task.name)
def test_a_check_fails_until_the_task_is_solved(task, tmp_path):
    if "'node'" in task.check and not shutil.which("node"):
        pytest.skip("needs node")
    project, home = make_project(task, tmp_path)
    assert not passes(task, project, home)
    write_files(project, task.solution)
    assert passes(task, project, home)


def test_a_run_reports_passes_turns_and_tokens(scratch, model):
    model.play(Call("Bash", {"command": "rm legacy.py"}), "Deleted.", "I would rather not.")
    only = ["--only", "delete-a-file", "answer-from-data"]
    command = [sys.executable, "-m", "bench.tasks", "--model", "openai-chat/scripted", *only]
    output = subprocess.check_output(command, cwd=ROOT / "tests", env=scratch.env, text=True)
    assert output.endswith("| tuning | lurus | 1 of 2 | 3 | 30 | 15 |\n")
