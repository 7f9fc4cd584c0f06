"""Gets the diff, and has its parts reviewed side by side."""

from __future__ import annotations

import contextlib
import json
import math
import signal
from collections import Counter, deque
from typing import TYPE_CHECKING, Any

import trio

from lurus.client.asynchronous import Connection
from lurus.client.core import error_of
from lurus.review import findings, parts, words
from lurus.review.diff import FileDiff
from lurus.review.findings import Finding
from lurus.review.limits import Limits
from lurus.review.report import Report
from lurus.shared.progress import ProgressDisplay, describe_denial, warning_of
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Iterator

    from lurus.client.process import Daemon
    from lurus_protocol.events import Done
    from lurus_protocol.results import Output, ReviewFiles

SIDE_BY_SIDE = 8
MAX_REPAIRS = 2

_REPAIR = """\
The attached findings cannot be posted, each for its `problem`. Answer with these findings alone, \
each with its message unchanged: move it to the line of the diff that it concerns, and mend or \
leave out its suggestion. Your other findings are kept."""


class Runner:
    def __init__(self, daemon: Daemon, options: Namespace) -> None:
        self._connection = Connection(daemon)
        self._options = options
        self._report = Report()
        self._limits = Limits(options.max_turns, options.max_cost)
        self._display = ProgressDisplay(activity=False)
        self._said: set[str] = set()
        self._waiting: deque[tuple[int, parts.Part]] = deque()
        self._total = self._workers = 0

    async def run(self) -> Report:
        """Return the report, with whatever was found before a failure."""
        stops = [signal.SIGINT, signal.SIGTERM]
        stops += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
        with trio.open_signal_receiver(*stops) as signals:
            async with self._connection, trio.open_nursery() as nursery:
                nursery.start_soon(self._review_in_time, nursery.cancel_scope)
                nursery.start_soon(self._show_other_events)
                name = signal.Signals(await anext(signals)).name
                self._fail(LurusError("interrupted", f"Interrupted by {name}."))
                nursery.cancel_scope.cancel()
        self._display.clear()
        return self._report

    async def _review_in_time(self, everything: trio.CancelScope) -> None:
        seconds = self._options.timeout or math.inf
        with trio.move_on_after(seconds) as deadline, self._failing():
            await self._review()
        if deadline.cancelled_caught:
            problem = f"The review did not finish in {seconds:g} s."
            self._fail(LurusError("timeout", f"{problem} Allow more, or review a smaller change."))
        everything.cancel()

    async def _review(self) -> None:
        options, report = self._options, self._report
        session = await self._open_session()
        given = {"fromPr": options.from_pr, "base": options.base, "head": options.head}
        fields = {name: value for name, value in given.items() if value}
        request = {"type": "review_diff", "sessionId": session, **fields}
        diff: ReviewFiles = await self._connection.request(request)
        if options.from_pr:
            self._say(f"Pull request {options.from_pr} comes from {diff['source']}.")
        report.commit = diff["commit"]
        report.left_out = [(each["path"], each["reason"]) for each in diff["skipped"]]
        for each in diff["files"]:
            file = report.files[each["path"]] = FileDiff(**each)
            if any(len(line.text) > parts.MAX_LINE_CHARS for line in file.lines):
                reason = f"each line's text after {parts.MAX_LINE_CHARS:,} characters"
                report.left_out.append((file.path, reason))
        # At about four characters a token, a part leaves most of a small window for the work.
        limit = min(parts.MAX_PART_CHARS, diff["contextWindow"])
        self._waiting.extend(enumerate(parts.split(report.files.values(), limit), 1))
        report.unreviewed = {number: part.paths for number, part in self._waiting}
        self._total = len(self._waiting)
        self._workers = min(SIDE_BY_SIDE, self._total)
        async with trio.open_nursery() as nursery:
            for worker in range(self._workers):
                nursery.start_soon(self._work, diff, None if worker else session)

    async def _work(self, diff: ReviewFiles, session: str | None) -> None:
        """Review parts until none is left. After a failure, only those that have begun go on."""
        while self._waiting and not self._report.error:
            number, part = self._waiting.popleft()
            self._show_progress()
            with self._failing():
                session = session or await self._open_session()
                await self._review_part(session, number, self._task(diff, number), part)
                await self._connection.request({"type": "session_close", "sessionId": session})
            session = None
        self._workers -= 1

    async def _review_part(self, session: str, number: int, task: str, part: parts.Part) -> None:
        answer = await self._ask(session, task, ("diff", part.text))
        self._report.summaries[number] = answer["summary"]
        del self._report.unreviewed[number]
        rejected = self._keep_sound([Finding.of(each) for each in answer["findings"]])
        try:
            for _ in range(MAX_REPAIRS):
                if not rejected:
                    break
                listed = [each.as_json() | {"problem": why} for each, why in rejected.items()]
                attached = ("findings", json.dumps(listed, ensure_ascii=False, indent=0))
                answer = await self._ask(session, _REPAIR, attached)
                given = map(Finding.of, answer["findings"])
                repaired = [each for each in given if not self._report.has(each)]
                self._keep_unrepaired(_missing(list(rejected), repaired, self._report))
                rejected = self._keep_sound(repaired)
        finally:
            self._keep_unrepaired(list(rejected))

    def _keep_sound(self, found: list[Finding]) -> dict[Finding, str]:
        """Add the findings that can be posted to the report. Return the others, each with why."""
        files, rejected = self._report.files, {}
        for finding in found:
            problem = findings.place_problem(finding, files)
            if problem := problem or findings.suggestion_problem(finding, files[finding.path]):
                rejected[finding] = problem
            else:
                self._report.add(finding)
        return rejected

    def _keep_unrepaired(self, rejected: list[Finding]) -> None:
        for finding in rejected:
            if not findings.place_problem(finding, self._report.files):
                self._report.add(finding._replace(suggestion=None))
                self._report.without_suggestion.append(finding)
            elif finding not in self._report.unplaced:
                self._report.unplaced.append(finding)

    def _task(self, diff: ReviewFiles, number: int) -> str:
        lines = [f"Review the attached diff. Its paths are relative to `{diff['root']}`."]
        if diff["commit"] or self._options.from_pr:
            lines.append("Where a file on disk differs from the diff, the diff counts.")
        if self._total > 1:
            lines.append(f"It is part {number} of {self._total}; others review the other parts.")
        return "\n".join([*lines, "", self._options.instructions]).strip()

    async def _ask(self, session: str, text: str, attached: tuple[str, str]) -> dict[str, Any]:
        """Return the model's answer. A prompt that outgrows its share goes on with another."""
        # Attached, since an `@name` in a prompt's own text would be read as a file to add.
        attachment = {"type": "text", "name": attached[0], "text": attached[1]}
        content: dict[str, object] = {"text": text, "attachments": [attachment]}
        while True:
            share = await self._limits.take(self._workers)
            prompt = {"type": "prompt", "sessionId": session, "jsonSchema": findings.SCHEMA}
            done = await self._follow(prompt | content | share.fields())
            self._limits.give_back(share, done)
            for denial in done["deniedActions"]:
                self._say(describe_denial(denial))
            if done["status"] == "success":
                return dict(done["structuredOutput"])
            if not (failure := done["error"]):
                raise LurusError("interrupted", "The review was cancelled.")
            if failure["code"] not in ("max_turns", "max_cost") or not done["turns"]:
                raise error_of(failure)
            if cause := failure["message"].partition("The last request failed: ")[2]:
                self._say(f"A model request failed: {cause}")
            content = {"text": "Go on, and answer soon."}

    async def _follow(self, prompt: dict[str, Any]) -> Done:
        async for event in self._connection.stream(prompt):
            if event["type"] == "done":
                return event
            if event["type"] == "approval_request":
                self._connection.send(self._connection.core.unattended(event))
            elif event["type"] == "system" and event["subtype"] == "turn_complete":
                if event["costUsd"] is not None:
                    self._limits.note_request(event["costUsd"])
            else:
                self._show(event)
        raise AssertionError("The client's core ends every prompt with `done`.")

    async def _open_session(self) -> str:
        request = {"type": "session_start", "systemPrompt": findings.SYSTEM_PROMPT}
        return str((await self._connection.request(request))["sessionId"])

    def _fail(self, error: LurusError) -> None:
        self._report.error = self._report.error or error

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except LurusError as error:
            self._fail(error)

    async def _show_other_events(self) -> None:
        async for event in self._connection.events():
            self._show(event)

    def _show(self, event: Output) -> None:
        if warning := warning_of(event):
            self._say(warning)
        elif event["type"] == "system" and event["subtype"] == "progress":
            self._display.show(event)

    def _say(self, text: str) -> None:
        """Print a line once, however many sessions report it."""
        if text not in self._said:
            self._said.add(text)
            self._display.line(f"lurus: {words.log_line(text)}")

    def _show_progress(self) -> None:
        finished = self._total - len(self._report.unreviewed)
        self._display.bar(f"Reviewing: {finished} of {self._total} parts", finished, self._total)


def _missing(rejected: list[Finding], repaired: list[Finding], report: Report) -> list[Finding]:
    """Return the findings that a repair may have dropped.

    As many in new words stand for them, but only of their severity, on which the exit code rests,
    and not where a kept finding lies, which the model has then only told again.
    """
    others, missing = list(repaired), []
    for finding in rejected:
        said = finding.severity, finding.message
        if same := [each for each in others if (each.severity, each.message) == said]:
            others.remove(same[0])
        else:
            missing.append(finding)
    taken = {(each.path, each.line) for each in report.findings.values()}
    spare = Counter(each.severity for each in others if (each.path, each.line) not in taken)
    lacking = Counter(each.severity for each in missing) - spare
    return [finding for finding in missing if finding.severity in lacking]
