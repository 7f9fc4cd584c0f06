"""A Mac, as far as Linux can play one. It shows what lurus asks for, not what a Mac does."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support.old_bash import OLD_BASH
from support.scratch import python_path

# It passes the check at start, and otherwise only notes its arguments.
_SANDBOX_EXEC = """#!/bin/sh
[ "$3" = /bin/sh ] && exit
printf '%s\\0' "$@" >"$0.arguments"
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""
_SEEMS_OLD = f"""#!/bin/sh
case $2 in *BASH_VERSINFO*) exit 1 ;; esac
exec {shutil.which("bash")} "$@"
"""


class Mac:
    def __init__(self, scratch):
        self.scratch, self.folder = scratch, scratch.folder / "mac"
        self.user_temp = self.folder / "T"
        self.user_temp.mkdir(parents=True)
        scratch.write(self.folder / "sandbox-exec", _SANDBOX_EXEC).chmod(0o755)
        if OLD_BASH:
            (self.folder / "bash").symlink_to(OLD_BASH)
        else:
            scratch.write(self.folder / "bash", _SEEMS_OLD).chmod(0o755)
        scratch.env |= {
            "LURUS_TEST_MAC": str(self.folder),
            "PYTHONPATH": python_path(Path(__file__).with_name("mac")),
            "TMPDIR": f"{self.user_temp}/",
        }

    def install_bash(self, folder):
        """Put a recent bash first on PATH, which sets $WHICH to its folder."""
        script = f'#!/bin/sh\nWHICH={folder} exec {shutil.which("bash")} "$@"\n'
        self.scratch.write(folder / "bash", script).chmod(0o755)
        self.scratch.env["PATH"] = f"{folder}:{self.scratch.env['PATH']}"

    def profile(self):
        """The profile of the latest command."""
        _, text, *rest = (self.folder / "sandbox-exec.arguments").read_text().split("\0")
        return Profile(text, dict(each[2:].split("=", 1) for each in rest[: rest.index("--")]))


class Profile:
    """The rules of sandbox-exec, of which the last that matches wins."""

    def __init__(self, text, parameters):
        stack = [[]]
        for token in re.findall(r'#?"[^"]*"|[()]|[^\s()]+', text):
            if token == "(":
                stack.append([])
            elif token == ")":
                form = stack.pop()
                stack[-1].append(parameters[form[1]] if form[0] == "param" else form)
            else:
                stack[-1].append(token.removeprefix("#").strip('"'))
        [[_version, *self.rules]] = stack

    def allows(self, operation, subject):
        for verdict, *rest in reversed(self.rules):
            names = [each for each in rest if isinstance(each, str)]
            filters = rest[len(names) :]
            is_meant = any(operation.startswith(name.rstrip("*")) for name in names)
            if is_meant and (not filters or any(_matches(f, str(subject)) for f in filters)):
                return verdict == "allow"
        return operation.startswith("process-info")  # which `deny default` does not cover


def _matches(form, subject):
    kind, *values = form
    match kind:
        case "require-all":
            return all(_matches(each, subject) for each in values if each[0] != "vnode-type")
        case "subpath":
            return any(Path(subject).is_relative_to(each) for each in values)
        case "regex":
            return any(re.search(each, subject) for each in values)
        case "sysctl-name-prefix":
            return subject.startswith(tuple(values))
    return subject in values


@pytest.fixture
def mac(scratch):
    if sys.platform != "linux":
        pytest.skip("it pretends on Linux")
    return Mac(scratch)
