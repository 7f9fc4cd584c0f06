import os
import pty
import select
import subprocess

import pytest

from support.scratch import LURUS


class AtTerminal:
    """`lurus ARGUMENTS` with a pseudo-terminal as stdin, stdout and stderr."""

    def __init__(self, scratch, arguments, env):
        self._ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [LURUS, *arguments],
            cwd=scratch.project,
            env=scratch.environment({"TERM": "xterm", **env}),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        )
        os.close(theirs)
        self._shown = b""

    def _read(self):
        assert select.select([self._ours], [], [], 30)[0], f"silent after {self._shown}"
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # how Linux says that the other side has closed
            data = b""
        self._shown += data
        return data

    def answer(self, question, line):
        while question.encode() not in self._shown:
            assert self._read(), f"never asked {question!r}: {self._shown}"
        os.write(self._ours, f"{line}\n".encode())

    def finish(self):
        """The exit code, and all that was shown."""
        while self._read():
            pass
        return self.process.wait(30), self._shown.decode()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture
def at_terminal(scratch):
    started = []

    def start(*arguments, **env):
        started.append(AtTerminal(scratch, arguments, env))
        return started[-1]

    yield start
    for each in started:
        each.close()
