"""Lays out a task's project, and checks the result."""

import os
import subprocess
import sys


def clean_environment(home):
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}


def write_files(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


def make_project(task, folder):
    """Makes `folder/project`, a git checkout of the task's files, and an empty `folder/home`."""
    project, home = folder / "project", folder / "home"
    home.mkdir()
    write_files(project, task.files)
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], cwd=project, env=clean_environment(home), check=True)
    return project, home


def passes(task, project, home):
    """Runs the hidden check, and with it what the model wrote, outside any sandbox."""
    command = [sys.executable, "-B", "-c", task.check]
    options = {"env": clean_environment(home), "stdin": subprocess.DEVNULL, "timeout": 20}
    try:
        return subprocess.run(command, cwd=project, capture_output=True, **options).returncode == 0
    except subprocess.TimeoutExpired:
        return False
