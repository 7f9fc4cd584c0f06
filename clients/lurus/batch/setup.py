"""Runs the user's `--setup` command in a new worktree, before the model has touched it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import trio

from lurus_protocol.errors import LurusError

_TAIL_BYTES = 2000
# A command may have planted a program in the user's PATH, as in an activated virtualenv.
SYSTEM_PATH = f"{os.defpath}:/usr/local/bin:/run/current-system/sw/bin"
# The key, and what would point git elsewhere when a git hook runs us.
_WITHHELD = (
    "LURUS_API_KEY", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
)  # fmt: skip
# The end of its stdin ends its whole process group, so nothing outlives the command, or us.
_SUPERVISED = 'exec 3<&0 </dev/null; (read -r line <&3; kill -s KILL 0) & exec "$0" -c "$1" 3<&-'


async def run_setup(command: str, top: Path, checkout: Path, seconds: float) -> None:
    bash = shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"
    env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    with tempfile.TemporaryFile() as log:
        process = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", _SUPERVISED, bash, command],
            cwd=top,
            env=env | {"LURUS_PROJECT_DIR": str(checkout), "PWD": str(top)},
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
