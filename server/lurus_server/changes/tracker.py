"""Finds what a session's prompts change, and says how sure that is.

Theory of operation

A window is a time in which the prompt waits for something that may write: a command, job, hook or
MCP call. Windows may overlap. The session's folders are scanned as the first one opens and as the
last one closes, and the prompt waits for both scans. What a scan finds is judged by the `Activity`
since the scan before, and by what the session has heard from its neighbours. No clock is asked.

    NOTHING      Not the prompt's. It only brings the baselines up to date.
    JOBS         Unknown, since only background jobs ran.
    WINDOW       Certain. It is doubtful if another session had a window open too.

In any activity, a change is not the prompt's if the user's save or another session's editing tool
explains all of it. It is doubtful if one explains only a part, or wrote its content under another
name. In a copy of a checkout, which no user works in, the changes of jobs are certain too.

The editing tools take turns with the scans. They name their files themselves, so they need no
window, unless a file has other names (hard links). If a folder's scan fails, the user is told, and
the next prompt tries again.
"""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import trio

from lurus_protocol.errors import LurusError
from lurus_server.changes.neighbours import Inbox, Messages, Presence, announce_edits
from lurus_server.changes.recording import PromptChanges
from lurus_server.changes.versions import Copies, Doubt, Findings, PathEdit, is_linked, status_of
from lurus_server.changes.written import WrittenFiles
from lurus_server.core.errors import ToolError
from lurus_server.core.files import storing
from lurus_server.core.fingerprints import Stamp, stamp_at
from lurus_server.core.reporter import Reporter
from lurus_server.core.workspace import Workspace
from lurus_server.git.layout import MOVE_LOGS
from lurus_server.storage.journal import Journal
from lurus_server.storage.leftovers import held_folder
from lurus_server.storage.store import Store

if TYPE_CHECKING:
    from lurus_protocol.common import SkippedFile
    from lurus_server.changes.watched import WatchedFolder

# What a tool call may do to files. With `named_edits`, it calls `before_write` for each.
Effect = Literal["nothing", "named_edits", "anything"]


class Activity(enum.Enum):
    """What of ours has run since the last scan."""

    NOTHING = enum.auto()
    JOBS = enum.auto()
    WINDOW = enum.auto()


class Checkpoints:
    """The recorder of what one session's prompts change in files."""

    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        store: Store,
        *,
        has_jobs: Callable[[], bool],
        is_saved: bool,
    ) -> None:
        """Prepare to record. An unsaved session, or one in a copy, leaves no cache behind."""
        self.copies, self.scratch = Copies(journal.snapshots), store.scratch
        self._journal, self._workspace, self._store = journal, workspace, store
        self._has_jobs, self._is_saved, self._is_copy = has_jobs, is_saved, workspace.is_copy
        self._folders: dict[Path, WatchedFolder] = {}
        self._written = WrittenFiles(workspace.root)
        self._inbox: Inbox | None = None
        self._cleanup = contextlib.ExitStack()
        self._turn = trio.Lock()  # of a scan or an editing tool
        self._prompt: PromptChanges | None = None
        self._windows = 0
        self._had_jobs = False  # when the last scan began
        self._has_company = False  # since the first open window opened
        self._is_only_check = False  # whether nothing but `verify` has run since then
        self._last_found = Findings()
        self._move_logs: list[Stamp] = []  # of a copy, as the last scan ended
        self._writing: list[PathEdit] = []
        self._writing_has_window = False

    async def begin(self, number: int, reporter: Reporter) -> None:
        self._prompt = PromptChanges(number, self._journal, self.copies, self._workspace, reporter)
        for folder in self._folders.values():
            folder.begin_prompt()
        if self._windows or self._has_jobs():  # a hook or job of an earlier prompt still runs
            async with self._turn:
                if not self._windows:
                    self._open_inbox().set(Presence.LISTENING)
                await self._scan(Activity.NOTHING)
                self._prompt.mark(commands=True)

    async def finish(self) -> tuple[list[str], list[SkippedFile]]:
        """End the prompt, even a cancelled one. Return its changed files and uncertain changes."""
        if self._inbox:
            with trio.CancelScope(shield=True):
                async with self._turn:
                    await self._catch_up()
            if not self._windows:
                self._inbox.set(Presence.AWAY)
        prompt, self._prompt = self._prompt, None
        self._had_jobs, self._last_found = False, Findings()
        return prompt.conclude() if prompt else ([], [])

    async def recover(self) -> None:
        """Take back what a killed rewind or patch left half done in the project."""
        if next(self.scratch.glob("restore-*"), None):
            from lurus_server.changes.restore import recover

            await recover(self._workspace.root, self.scratch)

    def close(self) -> None:
        """Save the baselines for later sessions. This blocks."""
        self._cleanup.close()

    def around(self, effect: Effect) -> AbstractAsyncContextManager[None]:
        """Return what a tool call must run in, by what it may do to files."""
        if effect == "named_edits":
            return self._editing()
        if effect == "anything":
            return self.window()
        return contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def window(self, *, is_check: bool = False) -> AsyncIterator[None]:
        """Count what changes during the block as the prompt's. `is_check` is for `verify`."""
        if not await self._open_window(is_check):
            yield
            return
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):  # what has run must be recorded
                async with self._turn:
                    await self._remove_window()

    async def _add_window(self, is_check: bool = False) -> None:
        if not self._windows:
            self._has_company = self._open_inbox().begin_work()
            await self._scan(Activity.JOBS if self._had_jobs else Activity.NOTHING)
        self._is_only_check = is_check and not (self._windows or self._had_jobs)
        self._windows += 1

    async def _remove_window(self) -> None:
        self._windows -= 1
        if not self._windows:
            await self._scan(Activity.WINDOW, closes=True)

    async def _open_window(self, is_check: bool) -> bool:
        async with self._turn:
            if self._prompt is None:  # a hook in the background may come after its prompt's end
                return False
            self._prompt.mark(commands=True)
            await self._add_window(is_check)
            return True

    @contextlib.asynccontextmanager
    async def _editing(self) -> AsyncIterator[None]:
        """Run an editing tool, which calls `before_write` for each file."""
        async with self._turn:
            await self._catch_up()
            try:
                yield
            finally:
                edits, self._writing = self._writing, []
                has_window, self._writing_has_window = self._writing_has_window, False
                with trio.CancelScope(shield=True):
                    try:
                        if edits:
                            await trio.to_thread.run_sync(self._confirm, edits)
                    finally:
                        if has_window:
                            await self._remove_window()

    def before_write(self, path: Path, before: bytes | None, after: bytes | None) -> None:
        """Note that a file is about to change, and keep both contents. This blocks."""
        if not os.path.isdir(root := self._workspace.root):
            raise ToolError(f"The project's folder {root} was moved or deleted. Tell the user.")
        status = status_of(str(path))
        if status and is_linked(status) and self._prompt and not self._writing_has_window:
            trio.from_thread.run(self._add_window)
            self._writing_has_window = True
        edits = self._written.add(path, before, after)
        self._writing += edits
        if self._prompt:
            self._prompt.mark(commands=False)
        self._record(edits, dict(zip(edits[-1].digests, (before, after), strict=True)).get)
        announce_edits(self.scratch, edits, self._inbox)

    def _confirm(self, edits: list[PathEdit]) -> None:
        """Record what is really on the disk, since a write may have failed."""
        contents: dict[str, bytes] = {}
        found = self._written.compare((edit.path for edit in edits), contents)
        self._record(found.edits, contents.get)
        announce_edits(self.scratch, edits, self._inbox)

    async def _catch_up(self) -> None:
        """Scan if anything of ours has run since the last scan. Else only hear of late saves."""
        if self._windows or self._had_jobs:
            await self._scan(Activity.WINDOW if self._windows else Activity.JOBS)
        elif self._inbox and (messages := self._inbox.take()).saved:
            await trio.to_thread.run_sync(self._keep, Findings(), Activity.NOTHING, messages)

    async def _scan(self, activity: Activity, *, closes: bool = False) -> None:
        found = Findings()
        is_ours, inbox = activity is not Activity.NOTHING, self._open_inbox()
        had_jobs = self._has_jobs()  # one that ends during the scan may still write behind it
        with trio.CancelScope(shield=is_ours):
            for folder in self._watched():
                try:
                    found.extend(await folder.scan(ours=is_ours))
                except (OSError, LurusError) as error:
                    self._give_up(folder, error)
        if self._is_copy:
            logs = [stamp_at(self._workspace.root / name) for name in MOVE_LOGS]
            found.head_stayed, self._move_logs = logs == self._move_logs, logs
        if closes:
            inbox.set(Presence.LISTENING if self._prompt else Presence.AWAY)
        self._had_jobs = had_jobs
        with trio.CancelScope(shield=True):
            await self._settle(found, activity, inbox)

    async def _settle(self, found: Findings, activity: Activity, inbox: Inbox) -> None:
        """Record what a scan has found."""
        try:
            contents: dict[str, bytes] = {}
            if self._written.known:
                await trio.to_thread.run_sync(self._compare_written, found, contents)
            messages = inbox.take()
            self._has_company |= messages.has_company
            if found.edits or found.outdated or messages.saved:
                await trio.to_thread.run_sync(self._keep, found, activity, messages, contents)
            if self._prompt and activity is not Activity.NOTHING:
                self._tell_of_the_unfollowed(self._prompt, found)
        except (OSError, LurusError) as error:
            for folder in self._watched():
                self._give_up(folder, error)

    def _compare_written(self, found: Findings, contents: dict[str, bytes]) -> None:
        """Put the written files' own edits in place of those that the baselines found for them."""
        if not os.path.isdir(self._workspace.root):  # so all in it would seem deleted
            return
        known = self._written.known
        doubts = {edit.path: edit.doubt for edit in found.edits if edit.doubt == "origin"}
        own = self._written.compare(known, contents)
        own.edits = [e._replace(by_command=True, doubt=doubts.get(e.path)) for e in own.edits]
        found.edits = [edit for edit in found.edits if edit.path not in known]
        found.left_out = [path for path in found.left_out if path not in known]
        found.extend(own)
        if contents and (baseline := self._folders[self._workspace.root].baseline):
            for name, data in contents.items():  # a command's edit may come next, and need these
                baseline.cache.put(name, data)
            baseline.cache.commit()

    def _keep(
        self,
        found: Findings,
        activity: Activity,
        messages: Messages,
        contents: dict[str, bytes] | None = None,
    ) -> None:
        baselines = [each.baseline for each in self._folders.values() if each.baseline]

        def content(name: str) -> bytes | None:
            if contents and name in contents:
                return contents[name]
            copies = (baseline.cache.get(name) for baseline in baselines)
            return next((data for data in copies if data is not None), None)

        # The report of a save may come just after the scan that found it. All deletions look
        # alike, so one that is reported after a later command began is taken for a new one.
        last = self._last_found
        late = [
            edit
            for edit in last.edits
            if _is_saved(edit, last, messages) and (edit.after or activity is Activity.NOTHING)
        ]
        last.edits = [edit for edit in last.edits if edit not in late] if late else last.edits
        self._record(
            [edit._replace(before=edit.after, after=edit.before) for edit in late], content
        )
        if activity is not Activity.NOTHING:
            is_check = activity is Activity.WINDOW and self._is_only_check
            found.edits = [
                edit._replace(
                    doubt=self._doubt(edit, activity, messages),
                    head_stayed=found.head_stayed,
                    by_check=is_check,
                )
                for edit in sorted(found.edits, key=lambda edit: edit.path)
                if not (_is_saved(edit, found, messages) or messages.explains(edit))
            ]
            self._record(found.edits, content, found.linked)
            self._last_found = found
        for baseline in baselines:
            baseline.discard(found.outdated)

    def _doubt(self, edit: PathEdit, activity: Activity, messages: Messages) -> Doubt | None:
        if activity is Activity.JOBS and not self._is_copy:
            return "job"
        content = edit.digests[1]
        if edit.path in messages.saved or content in messages.saved_contents:
            return "saved"
        is_written = edit.path in messages.written or content in messages.written_contents
        if is_written or (self._has_company and not self._workspace.is_private(edit.path)):
            return "session"
        return edit.doubt

    def _record(
        self,
        edits: list[PathEdit],
        content: Callable[[str], bytes | None],
        linked: set[str] | None = None,
    ) -> None:
        if edits and self._prompt:
            with storing(self.copies.folder):
                self._prompt.add(edits, content, {*self._written.linked, *(linked or ())})

    def _tell_of_the_unfollowed(self, prompt: PromptChanges, found: Findings) -> None:
        prompt.add_left_out(found.left_out)
        for folder, has_appeared in found.checkouts.items():
            name = self._workspace.display(Path(folder, ".git"))
            if has_appeared:
                problem = (
                    f"The repository {name} appeared. No diff has it, and no rewind removes it."
                )
            else:
                problem = f"The repository {name} is gone. A rewind cannot bring back its history."
            prompt.add_gap(f"{folder}/.git", problem)

    def _give_up(self, folder: WatchedFolder, error: Exception) -> None:
        folder.has_failed = True
        if self._prompt:
            problem = f"What commands change in {folder.root} is not recorded: {error}"
            self._prompt.add_gap(folder.root, problem)

    def _roots(self) -> list[Path]:
        root, added = self._workspace.root, self._workspace.added
        others = [each for each in dict.fromkeys(added) if not each.is_relative_to(root)]
        return [root, *(each for each in others if not set(each.parents).intersection(others))]

    def _watched(self) -> list[WatchedFolder]:
        from lurus_server.changes.watched import WatchedFolder

        roots = self._roots()
        for root in roots:
            if root not in self._folders:
                is_lasting = self._is_saved and not (self._is_copy and root == roots[0])
                cache = self._store.cache_of(root) if is_lasting else None
                self._folders[root] = WatchedFolder(root, self._workspace, cache, self.scratch)
                self._cleanup.callback(self._folders[root].close)
        return [self._folders[root] for root in roots if not self._folders[root].has_failed]

    def _open_inbox(self) -> Inbox:
        roots = list(map(str, self._roots()))
        if self._inbox is None:
            with storing(self.scratch):
                self._inbox = Inbox(self._cleanup.enter_context(held_folder(self.scratch)))
            self._cleanup.callback(self._inbox.close)
        self._inbox.set_roots(roots)
        return self._inbox


def _is_saved(edit: PathEdit, found: Findings, messages: Messages) -> bool:
    """Tell whether the scan saw the file just as the user had saved it."""
    return found.stamps.get(edit.path) in messages.saved.get(edit.path, ())
