"""The workflow that runs these tests on other systems."""

import shutil
import subprocess

import pytest

from support.schema import ROOT


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_it_passes_actionlint():
    command = ["actionlint", ROOT / ".github/workflows/tests.yml"]
    found = subprocess.run(command, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
