"""Installs lurus from the action's own checkout, with the versions that it pins."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from workflow import fail, set_output

SOURCE = Path(__file__).resolve().parents[2]


def main() -> None:
    try:
        import tomllib
    except ImportError:
        fail("lurus needs Python 3.11 or later. Put actions/setup-python before this action.")
    project = tomllib.loads((SOURCE / "pyproject.toml").read_text(encoding="utf-8"))
    folder = Path(tempfile.mkdtemp(prefix="lurus-", dir=os.environ["RUNNER_TEMP"]))
    (pins := folder / "pins.txt").write_text(
        "\n".join(project["tool"]["uv"]["constraint-dependencies"])
    )
    # A cloud's provider, or the embedded model, needs the extra of its name.
    models = f"{os.environ['INPUT_MODEL']} {os.environ['INPUT_ARGS']}"
    named = set(re.findall(r"(?<![\w./-])(\w+)(?=/|[\s,'\"]|$)", models))
    extras = ",".join(sorted(named & project["project"]["optional-dependencies"].keys()))
    wanted = f"{SOURCE}[{extras}]" if extras else SOURCE  # pip refuses empty brackets
    for command in (
        [sys.executable, "-m", "venv", folder],
        [folder / "bin/pip", "install", "--quiet", "--constraint", pins, wanted],
    ):
        # Not in the workspace, where `-m` would find a stranger's module first.
        if subprocess.run(list(map(str, command)), cwd=folder).returncode:
            fail("lurus could not be installed. The cause is in the log above.")
    set_output("python", folder / "bin/python")
    set_output("program", folder / "bin/lurus")


main()
