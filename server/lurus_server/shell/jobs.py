"""A session's background jobs, and who has yet to hear of each."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from lurus_server.core.text import clip, one_line

if TYPE_CHECKING:
    from collections.abc import Callable

    from lurus_protocol.events import JobEntry
    from lurus_server.core.reporter import Reporter
    from lurus_server.shell.job import Job

MAX_BACKGROUND = 32
_COMMAND_CHARS = 500
_NEWS_CHARS = 4000


class BackgroundJob:
    def __init__(self, number: int, command: str, job: Job, owner: str | None) -> None:
        self.number, self.command, self.job = number, command, job
        self.owner = owner  # the Agent call whose subagent started it
        self.end_heard = False  # by the model
        self.reminded: set[str | None] = set()  # the agents that answered while it ran
        self.announced = False  # the user knows that it outlives its prompt

    @property
    def running(self) -> bool:
        return not self.job.ended.is_set()

    @property
    def name(self) -> str:
        return f"{self.number} (`{one_line(self.command, 80)}`)"

    def entry(self) -> JobEntry:
        exited = not self.running and self.job.finished
        return {
            "job": self.number,
            "command": self.command,
            "state": "running" if self.running else "exited" if exited else "stopped",
            "exitCode": self.job.code if exited else None,
        }


class BackgroundJobs:
    """Keeps the jobs. An `agent` is a subagent's Agent call, or None for the main agent."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self.reporter: Reporter | None = None  # the running prompt's, or else the session's
        self.by_number: dict[int, BackgroundJob] = {}
        self._numbers = itertools.count(1)
        self._mask = mask

    def running(self) -> list[BackgroundJob]:
        return [each for each in self.by_number.values() if each.running]

    def keep(self, job: Job, command: str, owner: str | None) -> int:
        ended = [each for each in self.by_number.values() if not each.running]
        for each in ended[:-MAX_BACKGROUND]:
            del self.by_number[each.number]
        shown = one_line(self._mask(command), _COMMAND_CHARS)
        kept = BackgroundJob(next(self._numbers), shown, job, owner)
        self.by_number[kept.number] = kept
        job.on_end = lambda: self._report(kept)
        self._report(kept)
        return kept.number

    def take_news(self, agent: str | None) -> str:
        """Tell an agent of the jobs that have ended since it last heard."""
        news = []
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

    def announce_running(self, reporter: Reporter) -> None:
        """Tell the user of the jobs that outlive their prompt, once for each."""
        for each in self.running():
            if not each.announced:
                each.announced = True
                message = f"Job {each.name} has not finished. It is stopped when the session ends."
                reporter.notice("job_running", message)

    def _report(self, kept: BackgroundJob) -> None:
        if reporter := self.reporter:
            reporter.emit({"type": "system", "subtype": "job", **reporter.address, **kept.entry()})
