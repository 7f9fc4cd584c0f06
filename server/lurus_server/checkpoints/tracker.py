"""Finds what a session's prompts change, and tells it apart from what the user does meanwhile.

A window is a time in which the prompt waits for a command, job, hook or MCP call. A look as it
opens takes in the user's changes, and a look as it closes finds ours. What changes between windows
while a job runs may be either's, and is recorded as unsure. The editing tools name their files
themselves, so they need no window, and their files are followed even if ignored or outside.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints.edits import add_up, by_path, stored
from lurus_server.checkpoints.versions import (
    FOLDER,
    TICK_NS,
    Copies,
    Edit,
    TooLarge,
    Version,
    is_file,
    read,
    same,
    stamp,
    status_of,
)
from lurus_server.core.errors import ToolError
from lurus_server.core.files import storing
from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Iterable, Sequence
    from contextlib import AbstractAsyncContextManager

    from lurus_protocol.common import Mode
    from lurus_server.checkpoints.baseline import Baseline, Found
    from lurus_server.core.workspace import Workspace
    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import Record

# A look that takes longer goes on beside the model's next request. By then the clock that stamps
# files has ticked, so a change that the user makes during the look is told by its time.
_QUICK_SECONDS = TICK_NS / 1e9
_MAX_IGNORED = 100


class Checkpoints:
    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        nursery: trio.Nursery,
        *,
        scratch: Path,
        cache: Path | None,
        has_jobs: Callable[[], bool],
        is_copy: bool,
    ) -> None:
        """Without a shared `cache` folder, nothing is left but what lies beside the journal.

        In a project that `is_copy`, as a batch's worktree is, no user changes anything.
        """
        self.copies, self.scratch = Copies(journal.snapshots), scratch
        self._journal, self._workspace, self._nursery = journal, workspace, nursery
        self._cache, self._has_jobs, self._is_copy = cache, has_jobs, is_copy
        self._baseline: Baseline | None = None
        self._cleanup = contextlib.ExitStack()
        self._written: dict[str, tuple[int, Version | None]] = {}  # with a stamp
        self._writing: list[str] = []
        self._linked: dict[str, int] = {}  # the inodes of written files that have other names
        self._turn = trio.Lock()  # of a look or an editing tool
        self._looked = trio.Event()
        self._looked.set()
        self._windows = 0
        self._had_jobs = False  # when the last look began
        self._gap = (0, 0)  # from the start of the opening look to the start of its window
        self._unsure: list[Edit] = []
        self._notify: Callable[[str, str], None] = lambda code, message: None
        self._prompt: int | None = None
        self._edits: list[Edit] = []
        self._noted: set[str] = set()  # kinds of checkpoint record that this prompt has
        self._has_failed = False
        self._too_large = ""
        self._ignored: set[str] = set()  # the ignored paths that this prompt's commands changed

    async def begin(self, prompt: int, notify: Callable[[str, str], None]) -> None:
        self._prompt, self._notify = prompt, notify
        self._noted, self._ignored, self._has_failed = set(), set(), False
        self._had_jobs = False
        if self._windows:  # a hook of an earlier prompt still runs
            self._look(None)
        if self._windows or self._has_jobs():
            async with self.window():
                pass

    async def finish(self) -> list[str]:
        """End the prompt, even if it is cancelled, and return the files that it changed."""
        self._catch_up()
        if "commands" in self._noted:
            with trio.CancelScope(shield=True):
                await self._looked.wait()
        if unsure := self._names(self._unsure):
            problem = "changed while only a background job ran, and may be your work"
            shown = ", ".join(unsure[:10]) + ", and more," * (len(unsure) > 10)
            self._notify("checkpoint", f"Not counted as the prompt's: {shown} {problem}.")
        edits, self._edits, self._unsure, self._prompt = self._edits, [], [], None
        return self._names(edits)

    def _names(self, edits: list[Edit]) -> list[str]:
        return [
            self._workspace.display(Path(path))
            for path, chain in by_path(edits).items()
            if any(is_file(edit.before) or is_file(edit.after) for edit in add_up(chain))
        ]

    async def recover(self) -> None:
        """Take back what a killed rewind or patch left half done in the project."""
        if next(self.scratch.glob("restore-*"), None):
            from lurus_server.checkpoints.restore import recover

            await recover(self._workspace.root, self.scratch)

    def close(self) -> None:
        """Save the baseline for the project's next session. This blocks."""
        self._cleanup.close()

    def around(self, tool: str, kind: str, mode: Mode) -> AbstractAsyncContextManager[None]:
        """Return what a tool call must run in, by the kind of access that it wants."""
        if kind == "write":
            return self._editing()
        if tool == "Job" and self._had_jobs:
            return self.window()
        if kind in ("mcp", "unsandboxed") or (kind == "command" and mode == "agent"):
            return self.window()
        return contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def window(self) -> AsyncIterator[None]:
        """Count what changes during the block as the prompt's."""
        if self._prompt is None:
            yield
            return
        began = time.time_ns()
        if not self._windows and not self._catch_up():
            self._look(None)
        while not self._looked.is_set():  # another call may have started one meanwhile
            await self._looked.wait()
        self._mark("commands")
        if not self._windows:
            self._gap = (began, time.time_ns() - TICK_NS)
        self._windows += 1
        try:
            yield
        finally:
            self._windows -= 1
            if not self._windows:
                self._look(time.time_ns())
        # Shielded, so that a cancellation does not lose the result of what has run.
        if not self._looked.is_set():
            with trio.move_on_after(_QUICK_SECONDS, shield=True):
                await self._looked.wait()

    @contextlib.asynccontextmanager
    async def _editing(self) -> AsyncIterator[None]:
        """Run an editing tool, which calls `before_write` for each file."""
        self._catch_up()
        await self._looked.wait()
        async with self._turn:
            try:
                yield
            finally:
                paths, self._writing = self._writing, []
                if paths:  # a write may have failed
                    with trio.CancelScope(shield=True):
                        await trio.to_thread.run_sync(self._confirm, paths)

    def before_write(self, path: Path, before: bytes | None, after: bytes | None) -> None:
        """Note that a file is about to change, and keep both contents. This blocks."""
        if not os.path.isdir(root := self._workspace.root):
            raise ToolError(f"The project's folder {root} was moved or deleted. Tell the user.")
        self._mark("edits")
        mode = status.st_mode if (status := status_of(str(path))) else 0
        if status and status.st_nlink > 1:
            self._linked[str(path)] = status.st_ino
        old, new = (None if d is None else Version(digest(d), mode) for d in (before, after))
        missing = [folder for folder in path.parents if not os.path.lexists(folder)]
        edits = [Edit(str(folder), None, FOLDER) for folder in reversed(missing)]
        edits.append(Edit(str(path), old, new))
        with storing(self.copies.folder):
            self._record(edits, {digest(d): d for d in (before, after) if d is not None}.get)
        if self._cache:
            from lurus_server.checkpoints.neighbours import tell

            tell(self._cache, edits)
        self._written |= {edit.path: (0, edit.after) for edit in edits}
        self._writing += [edit.path for edit in edits]

    def _catch_up(self) -> bool:
        """Start a look if anything of ours ran since the last one, and say whether it did."""
        if ran := bool(self._windows) or self._had_jobs:
            self._look(math.inf if self._windows else 0)
        return ran

    def _look(self, ours_until: float | None) -> None:
        """Start a look, in a task of the session's so that no cancelled prompt cuts it short.

        With 0, no window was open. With None, no job ran either.
        """
        self._had_jobs = self._has_jobs()
        jobs = self._had_jobs or ours_until == 0
        if self._looked.is_set() and self._is_plainly_unchanged():
            return
        earlier, self._looked = self._looked, trio.Event()
        self._nursery.start_soon(self._take_look, ours_until, jobs, earlier, self._looked)

    def _is_plainly_unchanged(self) -> bool:
        # The baseline stands for the written files in it; any other needs a look of its own.
        baseline = self._baseline
        if not baseline or self._turn.locked() or not baseline.holds(self._written):
            return False
        return baseline.is_plainly_unchanged()

    async def _take_look(
        self, until: float | None, jobs: bool, earlier: trio.Event, done: trio.Event
    ) -> None:
        import sqlite3

        try:
            await earlier.wait()
            async with self._turn:
                if self._has_failed:
                    return
                if self._too_large:
                    raise TooLarge(self._too_large)
                if self._baseline is None:
                    self._baseline, until = await trio.to_thread.run_sync(self._open), None
                found = await self._baseline.look(ours=until is not None)
                if found or self._written:
                    await trio.to_thread.run_sync(self._keep, self._baseline, found, until, jobs)
                if until is not None:
                    self._note_ignored(self._baseline.changed_ignored)
        except (OSError, sqlite3.Error, LurusError) as error:
            self._has_failed, self._baseline = True, None
            self._too_large = str(error) if isinstance(error, TooLarge) else ""
            await trio.to_thread.run_sync(self._cleanup.close)
            problem = f"What commands change in {self._workspace.root} is not recorded: {error}"
            self._notify("checkpoint", problem)
            with contextlib.suppress(LurusError):
                self._mark("problem", problem=problem)
        finally:
            done.set()

    def _open(self) -> Baseline:
        from lurus_server.checkpoints.baseline import Baseline
        from lurus_server.checkpoints.cache import Cache
        from lurus_server.storage.leftovers import held_folder

        workspace = self._workspace
        if workspace.root in (workspace.user_home, Path("/")):
            raise OSError("it is no project's folder. Start lurus in one.")
        cache = Cache(self._cache or self._cleanup.enter_context(held_folder(self.scratch)) / "own")
        hidden = (*workspace.state, workspace.temp, workspace.user_home)
        try:
            baseline = Baseline(workspace.root, hidden, cache, self.scratch, self._is_copy)
        except BaseException:
            cache.close(None)
            raise
        self._cleanup.callback(baseline.close)
        return baseline

    def _keep(
        self, baseline: Baseline, found: list[Found], until: float | None, jobs: bool
    ) -> None:
        found = [each for each in found if each.edit.path not in self._written]
        contents: dict[str, bytes] = {}
        written = self._compare_written(list(self._written), contents)
        if not os.path.isdir(self._workspace.root):  # so all in it would seem deleted
            raise OSError("it was moved or deleted.")
        for data in contents.values():  # ours may come next, and will need these
            baseline.cache.put(digest(data), data)
        baseline.cache.commit()
        if until is None:
            return
        now = time.time_ns()  # a time beyond it comes from a file server's clock
        ours: list[Edit] = []
        others: list[Edit] = []
        for edit, when in (*found, *written):
            is_outside = not until or until < when <= now or self._gap[0] < when < self._gap[1]
            (others if is_outside and not self._is_copy else ours).append(edit)
        if self._cache and (ours or others):
            from lurus_server.checkpoints.neighbours import without_theirs

            ours, others = (without_theirs(self._cache, self._gap[0], e) for e in (ours, others))

        def content(name: str) -> bytes | None:
            return contents.get(name, baseline.cache.get(name))

        self._record(sorted(ours), content, baseline.linked)
        if jobs:
            self._record(sorted(others), content, baseline.linked, is_sure=False)

    def _confirm(self, paths: list[str]) -> None:
        contents: dict[str, bytes] = {}
        with storing(self.copies.folder):
            self._record([edit for edit, _ in self._compare_written(paths, contents)], contents.get)

    def _compare_written(
        self, paths: list[str], contents: dict[str, bytes]
    ) -> list[tuple[Edit, int]]:
        changes, now = [], time.time_ns()
        for path in paths:
            known, before = self._written[path]
            try:
                status = status_of(path)
            except OSError:
                continue
            if status and known and known == stamp(status, now):
                continue
            if not status or self._linked.get(path) != status.st_ino:
                self._linked.pop(path, None)
            after, data = read(path, status) if status else (None, None)
            self._written[path] = (stamp(status, now) if status else 0, after)
            if not same(before, after):
                changes.append((Edit(path, before, after), status.st_ctime_ns if status else 0))
                contents |= {after.digest: data} if after and data is not None else {}
        return changes

    def _record(
        self,
        edits: list[Edit],
        content: Callable[[str], bytes | None],
        in_place: Iterable[str] = (),
        *,
        is_sure: bool = True,
    ) -> None:
        if not edits or self._prompt is None:
            return
        (self._edits if is_sure else self._unsure).extend(edits)
        lacking = []
        for edit in edits:
            for version in filter(None, (edit.before, edit.after)):
                if is_file(version) and not (self.copies.folder / version.digest).exists():
                    data = content(version.digest)
                    if data is None or not self.copies.put(data):
                        lacking.append(self._workspace.display(Path(edit.path)))
        root, prompt = self._workspace.root, self._prompt
        linked = {*self._linked, *in_place}
        records: list[Record] = [
            {"kind": "edit", "prompt": prompt, **stored(edit, root, linked, is_sure=is_sure)}
            for edit in edits
        ]
        self._journal.append(*records)
        if lacking:
            shown = ", ".join(list(dict.fromkeys(lacking))[:10])
            problem = f"Too large or unreadable, so `diff` and `rewind` will skip: {shown}"
            trio.from_thread.run_sync(self._notify, "checkpoint", problem)

    def _note_ignored(self, names: list[str]) -> None:
        root = self._workspace.root
        new = [n for n in names if n not in self._ignored and f"{root}/{n}" not in self._written]
        if new := new[: _MAX_IGNORED - len(self._ignored)]:
            self._ignored.update(new)
            self._mark(f"ignored {len(self._ignored)}", ignored=new)

    def _mark(self, what: str, *, problem: str = "", ignored: Sequence[str] = ()) -> None:
        """Record, once for each prompt, where HEAD stood and what may escape us."""
        from lurus_server.checkpoints.listing import head

        if what not in self._noted and self._prompt is not None:
            self._noted.add(what)
            self._journal.append(
                {
                    "kind": "checkpoint",
                    "prompt": self._prompt,
                    "head": head(self._workspace.root),
                    "commands": what != "edits",
                    "problem": problem,
                    "ignored": list(ignored),
                }
            )
