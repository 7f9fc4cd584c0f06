"""Runs git for the bot, with no hook. The token is in one command's environment, and in no file."""

from __future__ import annotations

import base64
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lurus_protocol.errors import LurusError

# Looked up before the model runs, whose commands may leave another on the PATH, as in a virtualenv.
_PROGRAM = shutil.which("git") or "git"


def nul_ended(paths: Iterable[str]) -> bytes:
    """Return paths as `-z --stdin` reads them."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


class Remote(NamedTuple):
    url: str
    token: str

    @property
    def settings(self) -> list[tuple[str, str]]:
        # After a redirect, git would send the header to the new host.
        settings = [("http.followRedirects", "false"), ("credential.helper", "")]
        if self.token:
            login = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
            settings.append((f"http.{self.url}.extraHeader", f"Authorization: Basic {login}"))
        return settings


class Git:
    """The repository in one folder."""

    def __init__(self, folder: Path | str = ".", **env: str) -> None:
        self._folder, self._env = folder, env

    def create_for(self, commit: str) -> None:
        """Make an empty, bare repository here, of the kind that can hold `commit`."""
        kind = "sha1" if len(commit) == 40 else "sha256"
        self.run("init", "--quiet", "--bare", "--template=", f"--object-format={kind}")

    def run(
        self, *arguments: str, remote: Remote | None = None, stdin: bytes = b"", **env: str
    ) -> bytes:
        """Return a command's output. With `remote`, it may use that one's token."""
        done = self._attempt(arguments, remote, stdin, env)
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise LurusError("git_failed", f"`git {arguments[0]}` failed: {said}")
        return done.stdout

    def text(self, *arguments: str, stdin: bytes = b"", **env: str) -> str:
        return (
            self.run(*arguments, remote=None, stdin=stdin, **env).decode(errors="replace").strip()
        )

    def succeeds(self, *arguments: str) -> bool:
        return not self._attempt(arguments, None, b"", {}).returncode

    def has(self, commit: str) -> bool:
        return self.succeeds("cat-file", "-e", f"{commit}^{{commit}}")

    def _attempt(
        self, arguments: tuple[str, ...], remote: Remote | None, stdin: bytes, env: dict[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        settings = [("core.hooksPath", os.devnull), ("core.fsmonitor", "false")]
        # A job in a container often finds its checkout owned by another user.
        settings += [("safe.directory", "*"), *(remote.settings if remote else ())]
        env = os.environ | self._env | env
        env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        env["GIT_CONFIG_COUNT"] = str(first + len(settings))
        try:
            return subprocess.run(
                [_PROGRAM, *arguments], cwd=self._folder, env=env, input=stdin, capture_output=True
            )
        except OSError as error:
            problem = f"Cannot run git: {error.strerror}. Install it, and put it on the PATH."
            raise LurusError("git_failed", problem) from None
