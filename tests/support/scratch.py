"""A user of lurus: an empty home, a git project, a clean environment and a scripted model."""

import contextlib
import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import lurus_protocol
from lurus_protocol.common import GapCode
from support.daemon import Daemon
from support.keepers import end_keepers
from support.platforms import PACKAGE_FOLDERS
from support.schema import check_event

LURUS = str(Path(sys.executable).with_name("lurus"))
API_KEY = "sk-test-0123456789abcdefghij"


def python_path(folder):
    """A PYTHONPATH with `folder` that lurus heeds, because its own code is on it too."""
    return f"{folder}{os.pathsep}{Path(lurus_protocol.__file__).parents[1]}"


class Scratch:
    def __init__(self, folder, base_url):
        self.folder = folder.resolve()
        self.home = self.folder / "home"
        self.state = self.home / ".lurus"
        self.project = self.folder / "project"
        for path in (self.home, self.project, self.folder / "tmp"):
            path.mkdir()
        node = shutil.which("node")
        programs = [Path(sys.executable).parent, *([Path(node).parent] if node else [])]
        programs += PACKAGE_FOLDERS
        self.env = {
            "PATH": os.pathsep.join([*map(str, programs), "/usr/local/bin", "/usr/bin", "/bin"]),
            "HOME": str(self.home),
            "TMPDIR": str(self.folder / "tmp"),
            "LANG": "C.UTF-8",
            "LURUS_HOME": str(self.state),
            "LURUS_MODEL": "openai-chat/scripted",
            "LURUS_BASE_URL": base_url,
            "LURUS_API_KEY": API_KEY,
        }
        (self.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        # Which gaps the sandbox has depends on the kernel, so this user has been told them all.
        self.state.mkdir(mode=0o700)
        self.told_gaps = self.write(self.state / "sandbox-gaps.v1", "\n".join(get_args(GapCode)))
        self.git("init", "-q", "-b", "main")
        self._daemons = []

    def environment(self, changes=None):
        """`self.env` with `changes`, in which None removes a variable."""
        return {k: v for k, v in (self.env | (changes or {})).items() if v is not None}

    def write(self, name, content):
        """A file under the project, or at an absolute path. A dict is written as JSON."""
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def settings(self, **content):
        """Replace the user's settings."""
        return self.write(self.state / "settings.json", content)

    def lengthen(self, module, **seconds):
        """Set a module's time limits in later daemons, lest a loaded machine pass them."""
        module = f"lurus_server.{module}"
        assert all(vars(importlib.import_module(module))[name] < seconds[name] for name in seconds)
        limits = "".join(f" {module}:{name}:{value}" for name, value in seconds.items())
        self.env["LURUS_TEST_LIMITS"] = self.env.get("LURUS_TEST_LIMITS", "") + limits

    def git(self, *arguments, cwd=None):
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=cwd or self.project, env=self.env, text=True)

    def daemon(self, *flags, trust=True, env=None, cwd=None):
        daemon = Daemon(
            [LURUS, "chat", "--pipe", *(["--trust"] if trust else []), *flags],
            cwd=cwd or self.project,
            env=self.environment(env),
            stderr_path=self.folder / f"stderr-{len(self._daemons)}.log",
        )
        self._daemons.append(daemon)
        return daemon

    def run(self, *arguments, stdin=None, env=None, cwd=None, timeout=60):
        """Run `lurus ARGUMENTS` to its end, with `stdin` as text or else /dev/null."""
        finished = subprocess.run(
            [LURUS, *map(str, arguments)],
            cwd=cwd or self.project,
            env=self.environment(env),
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            **({"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}),
        )
        assert "Traceback" not in finished.stderr, finished.stderr
        return finished

    def close(self):
        with contextlib.ExitStack() as stack:
            stack.callback(end_keepers, self.state)
            while self._daemons:
                stack.callback(self._daemons.pop().close)


def events_of(finished):
    """The NDJSON that `Scratch.run` captured, checked against the schema."""
    return [check_event(json.loads(line)) for line in finished.stdout.splitlines()]
