"""A session's background jobs, and who has yet to hear of each."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.errors import ToolError
from lurus_server.core.reporter import Reporter
from lurus_server.core.text import clip, one_line
from lurus_server.core.waiting import step_aside
from lurus_server.secrets.masking import Secrets
from lurus_server.storage import temp_folders
from lurus_server.storage.journal import Journal
from lurus_server.storage.notes import read_note, write_note

if TYPE_CHECKING:
    from lurus_protocol.common import ErrorCode
    from lurus_protocol.events import JobEntry
    from lurus_server.environment.shell.job import Job
    from lurus_server.environment.shell.terminal import Terminal

MAX_BACKGROUND = 32
_COMMAND_CHARS = 500
_NEWS_CHARS = 4000
_SECONDS_FOR_AN_ANSWER = 2


class BackgroundJob:
    """A job that has outlived its call."""

    def __init__(self, number: int, command: str, job: Job) -> None:
        self.number, self.command, self.job = number, command, job
        self.owner = job.command.owner
        self.end_heard = False  # by the model
        self.reminded: set[str | None] = set()  # the agents that answered while it ran
        self.announced = False  # the user knows that it outlives its prompt

    @property
    def running(self) -> bool:
        return not self.job.ended.is_set()

    @property
    def name(self) -> str:
        return f"{self.number} (`{one_line(self.command, 80)}`)"

    def terminal(self) -> Terminal:
        """Return what can be typed to, or raise."""
        if not self.running:
            raise ToolError(f"Job {self.number} has ended, so nothing was typed.")
        if not self.job.terminal:
            raise ToolError(f"Job {self.number} has no terminal. Run its command again with `tty`.")
        return self.job.terminal

    def entry(self) -> JobEntry:
        entry: JobEntry = {
            "job": self.number,
            "command": self.command,
            "state": "running" if self.running else "stopped",
            "exitCode": None,
        }
        if self.job.terminal:
            entry["tty"] = True
        if not self.running and self.job.finished:
            entry["state"], entry["exitCode"] = "exited", self.job.code
        return entry


class BackgroundJobs:
    """A session's jobs. An `agent` is a subagent's Agent call, or None for the main agent.

    A note in the journal holds what the model would have to be told if the session closed now. A
    resumed session tells it that before its first turn.
    """

    def __init__(self, secrets: Secrets, reporter: Reporter, journal: Journal, temp: Path) -> None:
        self.reporter = reporter  # the running prompt's, or else the session's
        self.by_number: dict[int, BackgroundJob] = {}
        self._secrets, self._journal, self._temp = secrets, journal, temp
        note = read_note(journal, "jobs") or {}
        self._last: int = note.get("last", 0)
        self._earlier: list[str] = note.get("unheard", [])  # from before the session was resumed
        self._are_forgotten = False
        self._has_lost_files: bool = note.get("hasFiles", False) and not _holds_files(temp)

    @contextlib.contextmanager
    def reporting_to(self, reporter: Reporter, *, are_kept: bool) -> Iterator[None]:
        """Give the events of jobs a prompt's address, and at its end name those that outlive it."""
        between_prompts, self.reporter = self.reporter, reporter
        try:
            yield
        finally:
            self.reporter = between_prompts
            self._save()
            for each in self.running():
                if not each.announced:
                    each.announced = True
                    advice = f"It {'goes on' if are_kept else 'is stopped'} when the session ends."
                    reporter.notice("job_running", f"Job {each.name} has not finished. {advice}")

    def any_running(self) -> bool:
        return bool(self.running())

    def running(self) -> list[BackgroundJob]:
        return [each for each in self.by_number.values() if each.running]

    def keep(self, job: Job) -> int:
        ended = [each for each in self.by_number.values() if not each.running]
        for each in ended[:-MAX_BACKGROUND]:
            del self.by_number[each.number]
        shown = one_line(self._secrets.mask(job.command.text), _COMMAND_CHARS)
        self._last += 1
        kept = BackgroundJob(self._last, shown, job)
        self.by_number[kept.number] = kept
        job.on_end = lambda: self._report(kept)
        self._report(kept)
        self._save()
        return kept.number

    def find(self, number: int) -> BackgroundJob:
        """Return a job for the model."""
        if number not in self.by_number:
            known = ", ".join(map(str, self.by_number)) or "none"
            raise ToolError(f"There is no background job {number}. Jobs: {known}.")
        return self.by_number[number]

    async def stop(self, number: int) -> None:
        """Stop a job for the user. One that has ended is left as it is."""
        job = self._for_user(number).job
        step_aside()
        await job.stop()

    async def type(self, number: int, text: str, *, is_raw: bool = False) -> str:
        """Type to a job for the user, and return its screen. Unless raw, that awaits its answer."""
        kept = self._for_user(number)
        if kept.job.terminal and not text:  # which may be the last screen of one that has ended
            return kept.job.terminal.output.screen(is_raw=is_raw)
        try:
            terminal = kept.terminal()
            step_aside()
            await terminal.type(text)
        except ToolError as error:
            code: ErrorCode = "invalid_request" if kept.running else "not_running"
            raise LurusError(code, str(error)) from None
        if not is_raw:
            with trio.move_on_after(_SECONDS_FOR_AN_ANSWER):
                await kept.job.await_pause()
        return terminal.output.screen(is_raw=is_raw)

    async def release(self) -> None:
        """Leave the jobs running when the session ends."""
        for each in self.running():
            with contextlib.suppress(OSError):  # or else an empty TMPDIR would be removed under it
                (self._temp / f"kept-job-{each.number}").mkdir()
            each.job.on_end = None
            await each.job.release()

    def note_lost_history(self) -> None:
        """Have the main agent told again what runs, since it may no longer see how that began."""
        self._are_forgotten = True

    def still_running(self, agent: str | None) -> str:
        """Name an agent's running jobs, for a history that no longer shows how they began."""
        names = ", ".join(each.name for each in self.running() if agent in (None, each.owner))
        return names and f"Still running from earlier in this session: job {names}."

    def take_news(self, agent: str | None) -> str:
        """Tell an agent of the jobs that have ended since it last heard."""
        news = [] if agent else self._take_losses()
        for each in self.by_number.values():
            if not (each.running or each.end_heard) and agent in (None, each.owner):
                each.end_heard = True
                code = each.entry()["exitCode"]
                ending = "was stopped by the user" if code is None else f"exited with code {code}"
                output = clip(each.job.output.peek(), _NEWS_CHARS, "Job shows more.")
                news.append(f"Background job {each.name} {ending}.\n{output}".rstrip())
        return "\n\n".join(news)

    def take_reminder(self, agent: str | None) -> str:
        """Tell an agent that has answered of its running jobs, once for each."""
        mine = [each for each in self.running() if agent in (None, each.owner)]
        if not (unheard := [each for each in mine if agent not in each.reminded]):
            return ""
        for each in unheard:
            each.reminded.add(agent)
        return (
            f"Still running in the background: job {', '.join(each.name for each in unheard)}. "
            "Jobs are stopped when the session ends, which may be right after your answer. If you "
            "need a result, wait for it with Job. Then give your whole final answer again."
        )

    def _for_user(self, number: int) -> BackgroundJob:
        if number not in self.by_number:
            known = ", ".join(map(str, self.by_number)) or "none"
            raise LurusError("not_found", f"There is no job {number}. Jobs: {known}.")
        return self.by_number[number]

    def _take_losses(self) -> list[str]:
        losses = []
        if self._earlier:
            losses.append(
                "The session was closed and opened again, so it no longer has these jobs: "
                f"{', '.join(self._earlier)}. Start again what you need and is not running."
            )
        if self._has_lost_files:
            losses.append("The files that were in $TMPDIR are gone.")
        if self._are_forgotten and (running := self.still_running(None)):
            losses.append(running)
        self._earlier, self._has_lost_files, self._are_forgotten = [], False, False
        return losses

    def _save(self) -> None:
        unheard = [each.name for each in self.by_number.values() if not each.end_heard]
        has_files = self._has_lost_files or _holds_files(self._temp)
        if self._last or has_files or "jobs" in self._journal.facts.notes:
            note = {"last": self._last, "unheard": self._earlier + unheard, "hasFiles": has_files}
            with contextlib.suppress(LurusError):  # the prompt's own records report a full disk
                write_note(self._journal, "jobs", note)

    def _report(self, kept: BackgroundJob) -> None:
        self.reporter.system("job", **kept.entry())


def _holds_files(temp: Path) -> bool:
    return any(each.name not in temp_folders.OWN_NAMES for each in temp.glob("*"))
