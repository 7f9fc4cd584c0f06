"""Runs the user's `--setup` command in a new worktree, before the model has touched it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import trio

from lurus.batch.git import plain_environment
from lurus_protocol.errors import LurusError

_TAIL_BYTES = 2000
# The end of its stdin ends its whole process group, so nothing outlives the command, or us.
_SUPERVISED = 'exec 3<&0 </dev/null; (read -r line <&3; kill -s KILL 0) & exec "$0" -c "$1" 3<&-'


async def run_setup(command: str, top: Path, checkout: Path, seconds: float) -> None:
    with tempfile.TemporaryFile() as log:
        process = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", _SUPERVISED, shutil.which("bash") or "/bin/sh", command],
            cwd=top,
            env=plain_environment() | {"LURUS_PROJECT_DIR": str(checkout), "PWD": str(top)},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            with trio.move_on_after(seconds) as deadline:
                await process.wait()
        finally:
            with trio.CancelScope(shield=True):
                assert process.stdin
                await process.stdin.aclose()
                await process.wait()
        if process.returncode:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            said = log.read().decode(errors="replace").strip()
            late = deadline.cancelled_caught
            outcome = f"took over {seconds:g} s" if late else f"exited with {process.returncode}"
            raise LurusError("setup_failed", f"The --setup command {outcome}. {said}".strip())
