"""Every example in the pages on getting started, the command, tools and the Python API."""

import re
import subprocess
import sys

import pytest

from support.schema import ROOT


def blocks(page):
    """Those that start with `uv` are run by CI itself, and with the real model."""
    return re.findall(r"(?ms)^```(sh|python)\n(?!uv )(.*?)^```$", (ROOT / page).read_text())


EXAMPLES = [
    pytest.param(*block, id=f"{page}-{number}")
    for page in ("cli.md", "kept-sessions.md", "python.md")
    for number, block in enumerate(blocks(f"docs/{page}"), 1)
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_the_example_runs(scratch, model, language, code):
    scratch.write("README.md", "# A project\n")
    model.script = '{"summary": "A project."}'
    program = {"sh": ["bash", "-e", "-o", "pipefail"], "python": [sys.executable]}[language]
    finished = subprocess.run(
        [*program, "-c", code],
        cwd=scratch.project,
        env=scratch.env,
        input="",
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.strip()


@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md", "docs/tools.md"])
def test_the_examples_for_a_trusted_project_run(scratch, model, page):
    scratch.run("trust", "--yes")
    assert blocks(page)
    for language, code in blocks(page):
        test_the_example_runs(scratch, model, language, code)
