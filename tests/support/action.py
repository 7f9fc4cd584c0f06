"""Runs the composite action's steps as GitHub's runner does."""

import re
import subprocess
import sys

import yaml

from support.schema import ROOT

ACTION = ROOT / "clients/github-action"
_SHELLS = {"bash": "bash --noprofile --norc -eo pipefail", "/bin/sh -e {0}": "/bin/sh -e"}


def run_action(workspace, env, token, inputs, program=None):
    """Run the steps as a runner does, and return the exit code, log and outputs.

    With `program`, that lurus is used and the step that installs one is left out.
    """
    action = yaml.safe_load((ACTION / "action.yml").read_text())
    assert inputs.keys() <= action["inputs"].keys()
    values = {"github.token": token, "steps.install.outputs.program": program}
    values["steps.install.outputs.python"] = sys.executable

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: values.get(found[1], ""), text)

    for name, declared in action["inputs"].items():
        values[f"inputs.{name}"] = inputs.get(name, filled(declared.get("default", "")))
    # The runners of Gitea and Forgejo do this, and GitHub's does not.
    env = env | {f"INPUT_{name.upper()}": values[f"inputs.{name}"] for name in action["inputs"]}
    code, log, outputs = 0, "", workspace.parent / "outputs"
    for step in action["runs"]["steps"][bool(program) :]:
        terms = step.get("if", "").split(" && ")
        needed = [term.removesuffix(" != ''") for term in terms if term not in ("", "always()")]
        if (code and "always()" not in terms) or not all(map(values.get, needed)):
            continue
        assert "${{" not in step["run"]
        shell = _SHELLS[step["shell"]]
        outputs.write_text("")
        own = {name: filled(value) for name, value in step.get("env", {}).items()}
        assert not token or step["id"] != "run" or token not in (env | own)["INPUT_GITHUB-TOKEN"]
        done = subprocess.run(
            [*shell.split(), "-c", step["run"]],
            cwd=workspace,
            env=env | own | {"GITHUB_OUTPUT": str(outputs), "GITHUB_ACTION_PATH": str(ACTION)},
            capture_output=True,
            text=True,
        )
        code, log = code or done.returncode, log + done.stdout + done.stderr
        for name, _, value in re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", outputs.read_text()):
            values[f"steps.{step['id']}.outputs.{name}"] = value
    assert "Traceback" not in log, log
    return code, log, {name: filled(each["value"]) for name, each in action["outputs"].items()}
