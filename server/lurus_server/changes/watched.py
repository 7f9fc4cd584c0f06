"""Keeps a baseline of one of a session's folders, whatever becomes of its cache."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import trio

from lurus_server.changes.baseline import Baseline
from lurus_server.changes.cache import Cache
from lurus_server.changes.versions import Findings, TooLarge
from lurus_server.core.workspace import Workspace, project_root
from lurus_server.storage.leftovers import held_folder


class WatchedFolder:
    """The project, or a folder that was added to it."""

    def __init__(self, root: Path, workspace: Workspace, cache: Path | None, scratch: Path) -> None:
        """Without a shared `cache` folder, the contents are kept only until `close`."""
        self.root, self._workspace, self._cache, self._scratch = root, workspace, cache, scratch
        self.baseline: Baseline | None = None
        self.has_failed = False  # during this prompt
        self._too_large = ""
        self._cleanup = contextlib.ExitStack()

    def begin_prompt(self) -> None:
        self.has_failed = False
        if self.baseline:
            self.baseline.begin_prompt()

    async def scan(self, *, ours: bool) -> Findings:
        """Return what has changed since the last scan, if that may be `ours`. Raise OSError."""
        if self._too_large:
            raise TooLarge(self._too_large)
        try:
            if self.baseline and ours:
                return await self._scan(self.baseline, ours=True)
            for _ in range(2):  # nothing is lost by starting over now
                if self.baseline and self.baseline.cache.is_damaged:
                    await trio.to_thread.run_sync(self.close)
                self.baseline = self.baseline or await trio.to_thread.run_sync(self._open)
                findings = await self._scan(self.baseline, ours=False)
                if not self.baseline.cache.is_damaged:
                    break
            return findings
        except BaseException as error:  # which leaves the baseline half updated
            self._too_large = str(error) if isinstance(error, TooLarge) else ""
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self.close)
            raise

    def close(self) -> None:
        """Save the baseline for the folder's next session. This blocks."""
        self.baseline = None
        self._cleanup.close()

    async def _scan(self, baseline: Baseline, *, ours: bool) -> Findings:
        findings = await baseline.scan(ours=ours)
        if not os.path.isdir(self.root):  # so all in it would seem deleted
            raise OSError("it was moved or deleted.")
        return findings

    def _open(self) -> Baseline:
        workspace = self._workspace
        if self.root in (workspace.user_home, Path("/")):
            raise OSError("it is no project's folder. Start lurus in one.")
        cache = Cache(
            self._cache or self._cleanup.enter_context(held_folder(self._scratch)) / "own"
        )
        hidden = {*workspace.state, workspace.temp, workspace.user_home, workspace.root} - {
            self.root
        }
        top = project_root(self.root, workspace.user_home)
        try:
            baseline = Baseline(self.root, top, hidden, cache, self._scratch)
        except BaseException:
            cache.close(None)
            raise
        self._cleanup.callback(baseline.close)
        return baseline
