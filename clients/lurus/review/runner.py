"""Gets the diff, and has its parts reviewed side by side."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import trio

from lurus.client.core import error_in, request_of
from lurus.review import earlier, findings, parts, words
from lurus.review.diff import FileDiff
from lurus.review.earlier import EarlierFinding
from lurus.review.findings import ReviewFinding
from lurus.review.report import ReviewReport
from lurus.shared.budget import Budget
from lurus.shared.fleet import Fleet
from lurus.shared.progress import Dashboard, describe_denial
from lurus_protocol.display import counted
from lurus_protocol.errors import LurusError
from lurus_protocol.review import MAX_BACKGROUND_CHARS, background

if TYPE_CHECKING:
    from lurus_protocol.requests import ReviewFiles

SIDE_BY_SIDE = 8
MAX_REPAIRS = 2

_REPAIR = """\
The attached findings cannot be posted, each for its `problem`. Answer with these findings alone, \
each with its message unchanged: move it to the line of the diff that it concerns, and mend or \
leave out its suggestion. Your other findings are kept."""
_LIMIT_REMEDY = "Raise it, or review a smaller change."
_REDONE = "The whole change is reviewed, because the earlier review was incomplete."
_SESSION = {"systemPrompt": findings.SYSTEM_PROMPT}


class ReviewRunner:
    """One review, which fills in its report."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._report = ReviewReport()
        self._report.earlier = options.earlier.findings
        self._dashboard = Dashboard(words.log_line)
        self.budget = Budget(options.max_cost, options.max_turns, _LIMIT_REMEDY)
        self._fleet = Fleet(options, self.budget, self._dashboard, self._report)
        self._total = 0  # of parts
        self._ended = 0

    def run(self) -> ReviewReport:
        """Return the report, with whatever was found before a failure."""
        trio.run(self._fleet.run, self._review_in_time)
        self._dashboard.clear()
        return self._report

    async def _review_in_time(self) -> None:
        seconds = self._options.timeout or math.inf
        with self._fleet.interruptible(), trio.move_on_after(seconds) as deadline:
            await self._review()
        if deadline.cancelled_caught:
            problem = f"The review did not finish in {seconds:g} s."
            raise LurusError("timeout", f"{problem} Allow more, or review a smaller change.")

    async def _review(self) -> None:
        first_session = await self._fleet.open_session(_SESSION)
        diff, files = await self._read_diff(first_session)
        # At about four characters a token, a part leaves most of a small window for the work.
        limit = min(parts.MAX_PART_CHARS, diff["contextWindow"])
        numbered = dict(enumerate(parts.split(files, limit), 1))
        self._admit(len(files), list(numbered.values()))
        shares = earlier.share_out(self._report.earlier, [part.paths for part in numbered.values()])
        beside = background(diff, self._options.context or "")
        self._report.unreviewed = {number: part.paths for number, part in numbered.items()}
        self._total = len(numbered)

        async def review(number: int) -> None:
            label = f"Reviewing: {self._ended} of {self._total} parts"
            self._dashboard.tally(label, self._ended, self._total)
            session = first_session if number == 1 else await self._fleet.open_session(_SESSION)
            asked = shares[number - 1]
            attached = {"diff": numbered[number].text} | self._about_earlier(asked, diff, limit)
            task = self._task(diff, number, asked)
            await self._review_part(session, number, task, attached | beside, asked)
            self._ended += 1
            await self._fleet.close_session(session)

        await self._fleet.run_each(numbered, review, at_once=SIDE_BY_SIDE)

    def _admit(self, file_count: int, diff: list[parts.DiffPart]) -> None:
        """Say how large the review is, or refuse it, before any model is asked."""
        characters = sum(len(part.text) for part in diff)
        files = counted(file_count, "file")
        size = f"{files} in {counted(len(diff), 'part')} ({characters:,} characters)"
        if len(diff) > self._options.max_parts:
            raise LurusError(
                "max_parts",
                f"Nothing was reviewed: the change has {size}, and the limit is "
                f"{counted(self._options.max_parts, 'part')}. Review a smaller change, or allow it "
                f"with --max-parts {len(diff)}.",
            )
        if diff:
            self._dashboard.warn(f"Reviewing {size}.")

    async def _read_diff(self, session: str) -> tuple[ReviewFiles, list[FileDiff]]:
        """Return the daemon's answer, and the files that the model is to read."""
        options, report = self._options, self._report
        change = {"fromPr": options.from_pr, "base": options.base, "head": options.head}
        since = None if options.earlier.is_incomplete else options.since
        request = request_of("review_diff", sessionId=session, since=since, **change)
        diff: ReviewFiles = await self._fleet.connection.request(request)
        if options.from_pr:
            self._dashboard.warn(f"Pull request {options.from_pr} comes from {diff['source']}.")
        report.commit, report.scope = diff["commit"], diff["scope"]
        report.scope_notes = diff["notes"] if since == options.since else [_REDONE, *diff["notes"]]
        report.left_out = [(each["path"], each["reason"]) for each in diff["skipped"]]
        files = [FileDiff(**each) for each in diff["files"]]
        whole = [FileDiff(**each) for each in diff["wholeFiles"]] if "wholeFiles" in diff else files
        report.files = {file.path: file for file in whole}
        # A finding in a deleted file has the base's line numbers, which only the whole diff shows.
        deleted = {file.path: file for file in whole if file.is_removed}
        files = [deleted.get(file.path, file) for file in files]
        for file in files:
            if any(len(line.text) > parts.MAX_LINE_CHARS for line in file.lines):
                reason = f"each line's text after {parts.MAX_LINE_CHARS:,} characters"
                report.left_out.append((file.path, reason))
        if len(options.context or "") > MAX_BACKGROUND_CHARS:
            report.left_out.append(("--context", f"after {MAX_BACKGROUND_CHARS:,} characters"))
        return diff, files

    def _about_earlier(
        self, asked: list[EarlierFinding], diff: ReviewFiles, limit: int
    ) -> dict[str, str]:
        """Return the attachments that let a part judge its share of the earlier findings."""
        if not asked:
            return {}
        attached = {"earlier findings": earlier.listing(asked)}
        paths = {each.finding.path for each in asked}
        files = [file for path, file in self._report.files.items() if path in paths]
        if files and diff["scope"]["since"]:
            whole = parts.split(files, limit // 2)
            extent = "the whole change" if len(whole) == 1 else "the start of the whole change"
            attached[f"{extent} to their files, only to judge them by"] = whole[0].text
        return attached

    async def _review_part(
        self,
        session: str,
        number: int,
        task: str,
        attached: dict[str, str],
        asked: list[EarlierFinding],
    ) -> None:
        handed_back: list[dict[str, Any]] = []
        schema = earlier.SCHEMA_WITH_VERDICTS if asked else findings.SCHEMA
        try:
            answer = await self._ask(session, task, attached, schema, handed_back)
        except LurusError:
            if handed_back:  # the part still counts as unreviewed
                self._report.summaries[number] = handed_back[-1]["summary"]
                found = [ReviewFinding.of(each) for each in handed_back[-1]["findings"]]
                self._keep_unrepaired(list(self._keep_sound(found)))
            raise
        self._report.summaries[number] = answer["summary"]
        del self._report.unreviewed[number]
        earlier.take_verdicts(asked, answer)
        rejected = self._keep_sound([ReviewFinding.of(each) for each in answer["findings"]])
        try:
            for _ in range(MAX_REPAIRS):
                if not rejected:
                    break
                listed = [each.as_json() | {"problem": why} for each, why in rejected.items()]
                attached = {"findings": json.dumps(listed, ensure_ascii=False, indent=0)}
                answer = await self._ask(session, _REPAIR, attached, findings.SCHEMA, [])
                given = map(ReviewFinding.of, answer["findings"])
                repaired = [each for each in given if each.key not in self._report.findings]
                self._keep_unrepaired(_missing(list(rejected), repaired, self._report))
                rejected = self._keep_sound(repaired)
        finally:
            self._keep_unrepaired(list(rejected))

    def _keep_sound(self, found: list[ReviewFinding]) -> dict[ReviewFinding, str]:
        """Add the findings that can be posted to the report. Return the others, each with why."""
        files, rejected = self._report.files, {}
        for finding in found:
            problem = findings.place_problem(finding, files)
            problem = problem or findings.suggestion_problem(finding, files[finding.path])
            if problem:
                rejected[finding] = problem
            else:
                self._report.add(finding)
        return rejected

    def _keep_unrepaired(self, rejected: list[ReviewFinding]) -> None:
        for finding in rejected:
            if not findings.place_problem(finding, self._report.files):
                self._report.add(finding._replace(suggestion=None))
                self._report.without_suggestion.append(finding)
            elif finding not in self._report.unplaced:
                self._report.unplaced.append(finding)

    def _task(self, diff: ReviewFiles, number: int, asked: list[EarlierFinding]) -> str:
        lines = [f"Review the attached diff. Its paths are relative to `{diff['root']}`."]
        if diff["commit"] or self._options.from_pr:
            lines.append("Where a file on disk differs from the diff, the diff counts.")
        if diff["scope"]["since"]:
            lines.append("It holds only what is new in a change that was reviewed before.")
        if asked:
            lines.append(earlier.TASK)
        if self._total > 1:
            lines.append(f"It is part {number} of {self._total}; others review the other parts.")
        return "\n".join([*lines, "", self._options.instructions]).strip()

    async def _ask(
        self,
        session: str,
        text: str,
        attached: dict[str, str],
        schema: Mapping[str, Any],
        handed_back: list[dict[str, Any]],
    ) -> dict[str, Any]:
        """Return the model's answer.

        A prompt that outgrows its share adds its report to `handed_back`, and goes on with another.
        """
        # Attached, since an `@name` in a prompt's own text would be read as a file to add.
        attachments = [{"type": "text", "name": k, "text": v} for k, v in attached.items()]
        fields = {"text": text, "attachments": attachments, "jsonSchema": schema}
        while True:
            among = min(SIDE_BY_SIDE, self._total - self._ended)
            async with self._fleet.budget.share(among) as share:
                done = await self._fleet.prompt(session, fields, share, self._dashboard.show)
            for denial in done["deniedActions"]:
                self._dashboard.warn(describe_denial(denial))
            if not (error := error_in(done)):
                return dict(done["structuredOutput"])
            if done.get("handedBack"):
                handed_back.append(done["structuredOutput"])
            if error.cause:
                self._dashboard.warn(f"A model request failed: {error.cause['message']}")
            if error.code not in ("max_turns", "max_cost") or not done["turns"]:
                raise error
            fields = {"text": "Go on, and answer soon.", "jsonSchema": schema}


def _missing(
    rejected: list[ReviewFinding], repaired: list[ReviewFinding], report: ReviewReport
) -> list[ReviewFinding]:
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
