"""One run of a program, and the ways to record what it would do."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Protocol

from lurus_server.core.sensitive import is_secret_name
from lurus_server.policy.findings import MAX_PATH_CHARS, Finding, Part, excerpt, touch
from lurus_server.policy.shell.expansion import UNKNOWN, Match, is_known

if TYPE_CHECKING:
    from collections.abc import Sequence

    from lurus_protocol.common import Category
    from lurus_server.policy.findings import Use
    from lurus_server.policy.places import Places

_DEVICES = frozenset(
    f"/dev/{name}"
    for name in ("null", "zero", "stdin", "stdout", "stderr", "tty", "random", "urandom")
)


class Walker(Protocol):
    """The part of the script's walk that the judge of one program calls back."""

    places: Places
    read_only: bool
    findings: list[Finding]
    fetched: set[str]  # files that the script downloads
    created: set[str]  # folders that the script makes
    tested: set[str]  # files whose existence the script tests

    def spend(self, steps: int = 1) -> None: ...
    def program(self, call: Invocation) -> str: ...
    def source(self, text: str, call: Invocation, arguments: Sequence[str]) -> str: ...


class Invocation:
    def __init__(
        self,
        shell: Walker,
        words: Sequence[str],
        cwd: str,
        stdin: str | None,
        variables: Sequence[str] = (),
        wrapper: Part | None = None,
    ) -> None:
        self.shell = shell
        self.words = words
        self.name = os.path.basename(words[0]) if words else ""
        self.arguments = words[1:]
        self.cwd = cwd
        self.stdin = stdin  # None unless it is piped or redirected
        written = [
            word.pattern if isinstance(word, Match) else word
            for word in words
            if not isinstance(word, Match) or word.first
        ]
        self.part = Part(tuple(written), tuple(variables), wrapper, stdin is not None)

    def note(self, category: Category | None, problem: str = "") -> None:
        """Records a finding. `problem` completes a sentence that starts with the command."""
        shown = " ".join((*self.part.variables, *self.part.words))
        reason = f"`{excerpt(shown)}` {problem}." if category else ""
        self.shell.findings.append(Finding(category, reason, self.part))

    def changes_machine(self, problem: str) -> None:
        """Records what endangers only this machine, which is routine if that is disposable."""
        self.note("command" if self.shell.places.disposable else "dangerous", problem)

    def acts(self) -> None:
        self.note("command", "may change files or run programs")

    def use(self, use: Use, name: str, *, recodes: bool = False, redirect: bool = False) -> None:
        """Records a use of `name`, which the program certainly takes for a path."""
        if not is_known(name):
            self.note("command", "works on a path that is only known when it runs")
        if name.startswith(("/dev/tcp/", "/dev/udp/")):
            self.acts()
        elif finding := self._touch(use, name):
            if not recodes and self._is_masked(name, finding):
                changes = use in ("write", "delete")
                finding = finding._replace(category="command" if changes else None)
            # No rule for the program covers where its output is sent.
            self.shell.findings.append(finding if redirect else finding._replace(part=self.part))

    def mention(self, text: str, use: Use = "read") -> None:
        """Records a possible use of `text`, which may be a path, a route, a pattern or
        a package.
        """
        if text == "/" or "\n" in text or len(text) > MAX_PATH_CHARS:
            return
        path = os.path.join(self.cwd, text)
        exists = os.path.lexists(path)
        if not exists and is_secret_name(os.path.basename(text)):  # as in `openssl -out a.key`
            self.shell.findings.append(Finding(None, path=os.path.realpath(path)))
        if not (exists or "/" in text or use == "write"):
            return
        finding = self._touch(use, text)
        if not finding or self._is_masked(text, finding):
            return
        if not exists and self.shell.places.classify_path(finding.path) not in (
            "store",
            "state",
            "protected",
        ):
            # Nothing can be read there, and `/api/users` is more likely a route than a new file.
            folder = os.path.dirname(finding.path)
            plausible = finding.path.startswith(self.shell.places.home) or os.path.isdir(folder)
            if use == "read" or folder == "/" or not plausible:
                return
        if use == "read" or finding.category != "command":
            self.shell.findings.append(finding._replace(part=self.part))
        else:  # the command is asked for as a whole, but what it makes there is the agent's
            self.shell.findings.append(Finding(None, path=finding.path))

    def filters(self, patterns: Sequence[str]) -> None:
        """Judges patterns that choose the files whose contents are printed."""
        for pattern in patterns:
            if not pattern.startswith("!") and aims_at_secrets(pattern):
                self.note("secret", "picks out secret files")

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, name))

    def chdir(self, folder: str) -> None:
        self.cwd = os.path.realpath(os.path.join(self.cwd, folder[:MAX_PATH_CHARS]))

    def wraps(self, words: Sequence[str], variables: Sequence[str] = ()) -> str:
        """Judge a command that this one runs, and return what that prints."""
        variables = (*self.part.variables, *variables)
        inner = Invocation(self.shell, words, self.cwd, self.stdin, variables, self.part)
        return self.shell.program(inner) if words else UNKNOWN

    def _touch(self, use: Use, name: str) -> Finding | None:
        self.shell.spend(1 + (name.count("/") + self.cwd.count("/")) // 16)
        descriptor = name.startswith("/dev/fd/") and name[8:].isdigit()
        if name in ("", "-") or name in _DEVICES or descriptor:
            return None
        return touch(self.shell.places, use, name, self.cwd, shell=True)

    def _is_masked(self, name: str, finding: Finding) -> bool:
        """Tells whether a finding is left to masking: a project's secret file that `*` includes."""
        return (
            isinstance(name, Match)
            and name.incidental
            and finding.category == "secret"
            and self.shell.places.classify_path(finding.path) == "project"
        )


def aims_at_secrets(pattern: str) -> bool:
    return is_secret_name(os.path.basename(pattern).replace("*", ""))
