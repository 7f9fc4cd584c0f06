"""Shows a batch to a person: answers in file order on stdout, and all else on stderr."""

from __future__ import annotations

import shlex

from lurus.batch import long_patches
from lurus.batch.results import BatchReport, PromptResult, notes_of, title
from lurus.shared import console
from lurus.shared.changes import describe_changed
from lurus.shared.progress import Dashboard, describe_part


class BatchOutput:
    """The printed form of a report, which grows as the results come in."""

    def __init__(self, report: BatchReport, *, as_json: bool) -> None:
        self.dashboard = Dashboard()
        self._report = report
        self._as_json = as_json
        self._next = 0  # the position of the first prompt that is not printed yet
        self._failed = 0  # counted here, since a batch may have 100,000 results

    def refresh(self) -> None:
        """Print the results whose turn has come, and the bar. Raises if stdout fails."""
        self._print(wait=True)
        done, total = len(self._report.results), len(self._report.prompts)
        failed = f", {self._failed} failed" if self._failed else ""
        self.dashboard.tally(f"{done}/{total}{failed}", done, total)

    def finished(self, result: PromptResult) -> None:
        for text in notes_of(result):
            self.dashboard.line(f"lurus: prompt {result['index']}: {text}")
        self.tell_failure(result)
        self.refresh()

    def tell_failure(self, result: PromptResult) -> None:
        if error := result["error"]:
            self._failed += 1
            cause = self._report.error
            if not (cause and cause.code == error["code"]):  # which is told once, at the end
                problem = f"{error['message']} [{error['code']}]"
                self.dashboard.line(f"lurus: prompt {result['index']}: {problem}")

    def end(self) -> None:
        report = self._report
        self.dashboard.clear()
        try:
            if self._as_json:
                line, patches = (
                    console.json_line(report.as_json()),
                    [r["patch"] for r in report.ordered()],
                )
                for piece in long_patches.expanded(line, patches, console.json_line):
                    console.write_stdout(piece)
            self._print(wait=False)
        finally:
            self._tell_of_patches()
            if report.results and not self._as_json:
                console.note(_summary(report))
            if report.error:
                console.report(report.error)

    def _print(self, *, wait: bool) -> None:
        """Print results in file order. With `wait`, stop at the first that is missing."""
        prompts = self._report.prompts
        while not self._as_json and self._next < len(prompts):
            result = self._report.results.get(prompts[self._next].number)
            if wait and not result:
                return
            self._next += 1
            if result:
                self.dashboard.clear()
                console.out(_section(result))
                if result["patch"] and result["patchStatus"] != "in_place":
                    for piece in long_patches.pieces(result["patch"]):
                        console.out_part(piece)
                    console.out("")

    def _tell_of_patches(self) -> None:
        for result in self._report.ordered():
            label = f"lurus: prompt {result['index']}:"
            for line in () if self._as_json else describe_changed(result["changedFiles"]):
                console.note(f"{label} {line}")
            if result["patchStatus"] == "applied":
                console.note(f"{label} The patch is applied.")
            elif result["patchFile"] and result["checkout"]:
                command = ["git", "-C", result["checkout"], "apply", result["patchFile"]]
                console.note(f"{label} The patch is saved, not applied: {shlex.join(command)}")


def _section(result: PromptResult) -> str:
    name = console.safe_text(title(result["prompt"], result["id"]), one_line=True)
    heading = f"## {result['index']}. {name}"
    if result["error"]:
        heading += " (failed)"
    elif result["reused"]:
        heading += " (reused)"
    text = f"{heading}\n\n"
    if response := result["response"].rstrip("\n"):
        text += f"{response}\n\n"
    return text


def _summary(report: BatchReport) -> str:
    counts = {
        "failed": report.failed,
        "not run": len(report.prompts) - len(report.results),
        "reused": sum(result["reused"] for result in report.results.values()),
    }
    parts = [f"{len(report.results) - report.failed} of {len(report.prompts)} succeeded"]
    parts += [f"{number} {what}" for what, number in counts.items() if number]
    parts.append(f"{report.tokens:,} tokens")
    if report.cost:
        parts.append(f"${report.cost:.4f}")
    if side_model := report.side_model:
        parts[-1] += f"; of this, {describe_part(side_model)}"
    return f"lurus: {', '.join(parts)}."
