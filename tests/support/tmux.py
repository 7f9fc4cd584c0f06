"""Drives the terminal chat in tmux."""

import shlex
import subprocess
import time

import psutil

from support.processes import all_gone

IDLE = "Ask anything"
READY = "Press a key to answer"
# A dialog waits a second for a person's typing to end. Most tests need not sit through that.
HURRIED = """
import sys
from lurus import cli
from lurus.terminal import composer, dialogs
dialogs.QUIET_SECONDS = composer.LONE_KEY_SECONDS = 0.05
sys.exit(cli.main())
"""


class Tmux:
    """A command in a tmux server of its own, which shows `exit CODE` at the end."""

    def __init__(self, scratch, folder, arguments, env, size):
        self._base = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"]
        self._env = scratch.environment({"SHELL": "/bin/sh"})
        changes = [f"-u{name}" for name, value in env.items() if value is None]
        changes += [f"{name}={value}" for name, value in env.items() if value is not None]
        command = shlex.join(["env", *changes, *arguments])
        self.raw = scratch.folder / f"raw-{time.monotonic_ns()}"
        self.tmux(
            *("new-session", "-d", "-x", str(size[0]), "-y", str(size[1]), "-c", scratch.project),
            f'trap : INT; {command}; echo "exit $?"; exec cat',
            *(";", "pipe-pane", f"cat > {shlex.quote(str(self.raw))}"),
        )

    def tmux(self, *arguments, stdin=None):
        command = [*self._base, *arguments]
        return subprocess.check_output(command, env=self._env, input=stdin, encoding="utf-8")

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def everything(self, *flags):
        """The scrollback too."""
        return self.screen("-S", "-", *flags)

    def sees(self, *texts, without=None):
        deadline = time.monotonic() + 30
        while True:
            screen = self.screen()
            assert "Traceback" not in screen, self.everything()
            # Where a line wraps depends on the length of the scratch folder's path.
            joined = "".join(screen.split())
            seen = all("".join(text.split()) in joined for text in texts)
            if seen and not (without and without in screen):
                return screen
            assert time.monotonic() < deadline, f"never saw {texts}:\n{self.everything()}"
            time.sleep(0.02)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.press("-l", "--", text)

    def enter(self, text):
        self.type(f"{text}\r")

    def paste(self, text):
        self.tmux("load-buffer", "-", ";", "paste-buffer", "-p", stdin=text)

    def answer(self, key, *texts):
        screen = self.sees(READY, *texts)
        self.press(key)
        return screen

    def processes(self):
        return psutil.Process(int(self.tmux("display", "-p", "#{pane_pid}"))).children(True)

    def close(self):
        ours = self.processes()
        self.tmux("kill-server")
        assert all_gone(ours), "closing the window left processes"
