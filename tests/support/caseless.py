"""Gives a folder on a file system that ignores case but preserves it, as a Mac's does."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

SERVER = Path(__file__).with_name("caseless_server.py")


@contextlib.contextmanager
def ignoring_case(folder):
    """Make `folder`, with what it holds, ignore case. Skips the test where that cannot be."""
    backing = folder.rename(folder.with_name(f"{folder.name}-backing"))
    folder.mkdir()
    command = [sys.executable, "-P", SERVER, backing, folder]
    with (
        open(f"{backing}.log", "w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            if not server.stdout.readline():
                server.wait()
                log.seek(0)
                pytest.skip(f"needs FUSE, libfuse and mfusepy (`uv sync`): {log.read()[-200:]}")
            yield folder
        finally:
            server.terminate()
            server.wait()
            folder.rmdir()
            backing.rename(folder)


@contextlib.contextmanager
def caseless_project(scratch):
    """Make the project of a scratch user ignore case, and tell its git so, as `git init` would."""
    with ignoring_case(scratch.project):
        scratch.git("config", "core.ignorecase", "true")
        try:
            yield scratch.project
        finally:
            scratch.close()
