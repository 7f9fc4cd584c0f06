"""Shows a batch to a person: answers in file order on stdout, and all else on stderr."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from lurus.batch.results import title
from lurus.shared import console
from lurus.shared.progress import ProgressDisplay, describe_denial, warning_of

if TYPE_CHECKING:
    from lurus.batch.results import Report, Result
    from lurus_protocol.results import Output as Event


class Output:
    def __init__(self, report: Report, *, as_json: bool) -> None:
        self._report = report
        self._as_json = as_json
        self._display = ProgressDisplay(activity=False)
        self._warned: set[str] = set()
        self._next = 0  # the position of the first prompt that is not printed yet
        self._failed = 0
        self._running = False

    def warn(self, text: str) -> None:
        """Print a warning once, however many sessions raise it."""
        if text not in self._warned:
            self._warned.add(text)
            self._display.line(f"lurus: {text}")
            self._draw_bar()

    def event(self, event: Event) -> None:
        if warning := warning_of(event):
            self.warn(warning)
        else:
            self._display.show(event)

    def begin(self) -> None:
        self._running = True
        self._print(wait=True)
        self._draw_bar()

    def finished(self, result: Result) -> None:
        """Show the result of a finished prompt. Raises if stdout cannot be written."""
        for text in (*result["attachmentNotices"], *map(describe_denial, result["deniedActions"])):
            self._display.line(f"lurus: prompt {result['index']}: {text}")
        self.failure(result)
        self._print(wait=True)
        self._draw_bar()

    def failure(self, result: Result) -> None:
        if error := result["error"]:
            self._failed += 1
            cause = self._report.error
            if not (cause and cause.code == error["code"]):  # which is told once, at the end
                problem = f"{error['message']} [{error['code']}]"
                self._display.line(f"lurus: prompt {result['index']}: {problem}")

    def end(self) -> None:
        report = self._report
        self._running = False
        self._display.clear()
        try:
            if self._as_json:
                console.out_json(report.as_json())
            self._print(wait=False)
        finally:
            self._tell_of_patches()
            if report.results and not self._as_json:
                console.note(_summary(report))
            if report.error:
                console.report(report.error)

    def _print(self, *, wait: bool) -> None:
        prompts = self._report.prompts
        while not self._as_json and self._next < len(prompts):
            result = self._report.results.get(prompts[self._next].number)
            if wait and not result:
                return
            self._next += 1
            if result:
                self._display.clear()
                console.out(_section(result))

    def _draw_bar(self) -> None:
        if self._running:
            done, total = len(self._report.results), len(self._report.prompts)
            failed = f", {self._failed} failed" if self._failed else ""
            self._display.bar(f"{done}/{total}{failed}", done, total)

    def _tell_of_patches(self) -> None:
        for result in self._report.ordered():
            label = f"lurus: prompt {result['index']}:"
            if result["patchStatus"] == "applied":
                console.note(f"{label} The patch is applied.")
            elif result["patchFile"] and result["checkout"]:
                command = shlex.join(
                    ["git", "-C", result["checkout"], "apply", result["patchFile"]]
                )
                console.note(f"{label} The patch is saved, not applied: {command}")


def _section(result: Result) -> str:
    mark = " (failed)" if result["error"] else " (reused)" if result["reused"] else ""
    prompt = console.safe_text(title(result["prompt"]), one_line=True)
    parts = [f"## {result['index']}. {prompt}{mark}", result["response"].rstrip("\n")]
    patch = result["patch"]
    return "".join(f"{part}\n\n" for part in parts if part) + (f"{patch}\n" if patch else "")


def _summary(report: Report) -> str:
    counts = {
        "failed": report.failed,
        "not run": len(report.prompts) - len(report.results),
        "reused": sum(result["reused"] for result in report.results.values()),
    }
    parts = [f"{len(report.results) - report.failed} of {len(report.prompts)} succeeded"]
    parts += [f"{number} {what}" for what, number in counts.items() if number]
    parts += [f"{report.tokens:,} tokens", *([f"${report.cost:.4f}"] if report.cost else [])]
    return f"lurus: {', '.join(parts)}."
