"""The benchmark itself: every check can fail and can pass, and a run is counted right."""

import shutil
import subprocess
import sys

import pytest

from bench.tasks.project import clean_environment, make_project, passes, write_files
from bench.tasks.tasks import HELD_OUT, TUNING
from bench.tasks.visible import VISIBLE
from support.model_server import Call
from support.schema import ROOT


@pytest.mark.parametrize("task", TUNING + HELD_OUT, ids=lambda task: task.name)
def test_a_check_fails_until_the_task_is_solved(task, tmp_path):
    if "'node'" in task.check and not shutil.which("node"):
        pytest.skip("needs node")
    project, home = make_project(task, tmp_path)
    env = clean_environment(home) | {"PYTHONDONTWRITEBYTECODE": "1"}

    def checks():
        visible = subprocess.run(["bash", "-c", VISIBLE[task.name]], cwd=project, env=env)
        return visible.returncode == 0, passes(task, project, home)

    assert checks() == (False, False)
    write_files(project, task.solution)
    assert checks() == (True, True)


def test_a_run_reports_passes_turns_and_tokens(scratch, model):
    model.play(Call("Bash", {"command": "rm legacy.py"}), "Deleted.", "I would rather not.")
    only = ["--only", "delete-a-file", "answer-from-data"]
    command = [sys.executable, "-m", "bench.tasks", "--model", "openai-chat/scripted", *only]
    output = subprocess.check_output(command, cwd=ROOT / "tests", env=scratch.env, text=True)
    assert output.endswith("| tuning | lurus | 1 of 2 | 3 | 30 | 15 |\n")


def test_attempts_are_judged_by_the_hidden_check_and_counted_together(scratch, model):
    def script(request):
        wrong = Call("Bash", {"command": "echo Ines > oldest.txt"})
        return "Done." if request.tool_results else wrong

    model.script = script
    flags = ["--model", "openai-chat/scripted", "--only", "answer-from-data", "--attempts", "2"]
    command = [sys.executable, "-m", "bench.tasks", *flags]
    output = subprocess.check_output(command, cwd=ROOT / "tests", env=scratch.env, text=True)
    assert "answer-from-data: failed, 2 of 2 passed the visible check, 4 turns" in output
    assert output.endswith("| tuning | lurus | 0 of 1 | 4 | 40 | 20 |\n")
