"""A private copy of the checkout for each prompt."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus.batch.files import writing
from lurus.batch.setup import SYSTEM_PATH, run_setup
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from lurus.client.asynchronous import Connection

# Commands can leave what cannot be read, and Go leaves folders that cannot be emptied.
_REMOVE = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
# Its stdin ends without a line if we are killed. The daemon's commands may then write for 2 s more.
_JANITOR = f'read -r line || {{ rm -rf "$0"; sleep 3; }}; {_REMOVE}'


class Worktrees:
    """Owns a temporary folder, which is made on first use and removed however we end."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._janitor: subprocess.Popen[bytes] | None = None
        self._numbers = itertools.count(1)
        self._snapshots: dict[Path, Path] = {}
        self._removals = trio.CapacityLimiter(16)  # more would only use up file descriptors

    async def __aenter__(self) -> Worktrees:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._janitor:
            self._janitor.communicate(b"\n")

    async def take_snapshot(self, root: Path, connection: Connection) -> None:
        """Copy a checkout as it is now, so that all its worktrees start alike."""
        with writing("the temporary folder (TMPDIR)"):
            path = self._snapshots[root] = self._new_path()
        await connection.request({"type": "checkout_copy", "cwd": str(root), "path": str(path)})

    @contextlib.asynccontextmanager
    async def place(self, root: Path) -> AsyncIterator[Path]:
        """Yield the path for a worktree, and remove it afterwards."""
        folder = self._new_path()
        try:
            yield folder / (root.name or "root")
        finally:
            with contextlib.suppress(OSError):  # what is left falls to the janitor
                async with self._removals:
                    await trio.run_process(
                        ["/bin/sh", "-c", _REMOVE, str(folder)],
                        check=False,
                        env={"PATH": SYSTEM_PATH},
                        stderr=subprocess.DEVNULL,
                        start_new_session=True,
                    )

    async def prepare(
        self, top: Path, root: Path, real_cwd: Path, setup: str | None, seconds: float
    ) -> Path:
        """Make a worktree at `top`, and return the folder in it that stands for `real_cwd`."""
        cwd = top / real_cwd.relative_to(root)
        with writing(top):
            await trio.to_thread.run_sync(shutil.copytree, self._snapshots[root], top, True)
            if setup:
                await run_setup(setup, top, root, seconds)
            if not cwd.exists() and os.listdir(real_cwd):
                problem = f"Git ignores what is in {real_cwd}, so a worktree lacks it."
                raise LurusError("setup_failed", f"{problem} Make it with --setup, or run one job.")
            cwd.mkdir(parents=True, exist_ok=True)
        return cwd

    def _new_path(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="lurus-batch-", dir=_parent())).resolve()
            self._janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, self._folder],
                env={"PATH": SYSTEM_PATH},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._folder / str(next(self._numbers))


def _parent() -> str:
    """Choose a temporary folder other than /tmp, where every prompt's commands may write."""
    usual = tempfile.gettempdir()
    is_shared = os.path.realpath(usual) == os.path.realpath("/tmp")
    return "/var/tmp" if is_shared and os.access("/var/tmp", os.W_OK) else usual
