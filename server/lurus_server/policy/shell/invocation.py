"""One run of a program: its options and operands, and the ways to record what it would do."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from lurus_server.core.sensitive import is_secret_name
from lurus_server.core.workspace import MAX_PATH_CHARS
from lurus_server.policy.access import excerpt
from lurus_server.policy.findings import CHANGES, CommandPart, Finding, Use, judge_path
from lurus_server.policy.places import Place, Places
from lurus_server.policy.repositories import RepositorySearch
from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN, GlobMatch, as_written, is_known

if TYPE_CHECKING:
    from lurus_protocol.common import Category

_NO_FILE = re.compile(r"-?|/dev/(?:null|zero|stdin|stdout|stderr|tty|u?random|fd/[0-9]+)")


class Walker(Protocol):
    """The part of the script's walk that the judge of one program calls back."""

    places: Places
    read_only: bool
    findings: list[Finding]
    fetched: set[str]  # files that the script downloads
    created: set[str]  # folders that the script makes
    tested: set[str]  # files whose existence the script tests
    repositories: RepositorySearch

    def spend(self, steps: int = 1) -> None: ...
    def judge_program(self, call: Invocation) -> str: ...
    def judge_script(self, text: str, call: Invocation, arguments: Sequence[str]) -> str: ...


class Invocation:
    """One simple command with its arguments expanded. Its judge records findings through it."""

    def __init__(
        self,
        shell: Walker,
        words: Sequence[str],
        cwd: str,
        stdin: str | None,
        variables: Sequence[str] = (),
        wrapper: CommandPart | None = None,
    ) -> None:
        self.shell = shell
        self.places = shell.places
        self.words = words
        self.name = os.path.basename(words[0]) if words else ""
        self.arguments = words[1:]
        self.cwd = cwd
        self.stdin = stdin  # None unless it is piped or redirected
        written = [as_written(w) for w in words if not isinstance(w, GlobMatch) or w.first]
        self.part = CommandPart(tuple(written), tuple(variables), wrapper, stdin is not None)

    def note(self, category: Category | None, problem: str = "") -> None:
        """Record a finding. `problem` completes a sentence that starts with the command."""
        reason = f"`{excerpt(self.part.text)}` {problem}." if category else ""
        self.shell.findings.append(Finding(category, reason, self.part))

    def note_machine_change(self, problem: str) -> None:
        """Record what endangers only this machine, which is routine if that is disposable."""
        self.note("command" if self.places.disposable else "dangerous", problem)

    def note_acting(self) -> None:
        self.note("command", "may change files or run programs")

    def use(self, use: Use, name: str, *, recodes: bool = False, redirect: bool = False) -> None:
        """Record a use of `name`, which the program certainly takes for a path."""
        if not is_known(name):
            self.note("command", "works on a path that is only known when it runs")
        if name.startswith(("/dev/tcp/", "/dev/udp/")):
            self.note_acting()
        elif finding := self._judge_path(use, name):
            if not recodes and self._is_masked(name, finding):
                finding = finding._replace(category="command" if use in CHANGES else None)
            # No rule for the program covers where its output is sent.
            self.shell.findings.append(finding if redirect else finding._replace(part=self.part))

    def mention(self, text: str, use: Use = "read") -> None:
        """Record a possible use of `text`, which may be a path, route, pattern or package."""
        if text == "/" or "\n" in text or len(text) > MAX_PATH_CHARS:
            return
        path = os.path.join(self.cwd, text)
        exists = os.path.lexists(path)
        if not exists and is_secret_name(os.path.basename(text)):  # as in `openssl -out a.key`
            self.shell.findings.append(Finding(None, path=os.path.realpath(path)))
        if not (exists or "/" in text or use == "write"):
            return
        finding = self._judge_path(use, text)
        if not finding or self._is_masked(text, finding):
            return
        if not exists and self.place_of(finding.path) not in ("store", "state", "protected"):
            # Nothing can be read there, and `/api/users` is more likely a route than a new file.
            folder = os.path.dirname(finding.path)
            plausible = finding.path.startswith(self.places.home) or os.path.isdir(folder)
            if use == "read" or folder == "/" or not plausible:
                return
        if use == "read" or finding.category != "command":
            self.shell.findings.append(finding._replace(part=self.part))
        else:  # the command is asked for as a whole, but what it makes there is the agent's
            self.shell.findings.append(Finding(None, path=finding.path))

    def judge_filters(self, patterns: Sequence[str]) -> None:
        """Judge patterns that choose the files whose contents are printed."""
        for pattern in patterns:
            if not pattern.startswith("!") and aims_at_secrets(pattern):
                self.note("secret", "picks out secret files")

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.cwd, name))

    @property
    def reads_fetched(self) -> bool:
        return FETCHED in (self.stdin or "")

    def is_fetched(self, name: str) -> bool:
        """Return whether a file is one that the script has downloaded or decoded."""
        return FETCHED in name or self.path(name) in self.shell.fetched

    def place_of(self, name: str) -> Place:
        return self.places.classify_path(self.path(name))

    def chdir(self, folder: str) -> None:
        self.cwd = os.path.realpath(os.path.join(self.cwd, folder[:MAX_PATH_CHARS]))

    def judge_inner(self, words: Sequence[str], variables: Iterable[str] = ()) -> str:
        """Judge a command that this one runs, and return what that prints."""
        in_force = (*self.part.variables, *variables)
        inner = Invocation(self.shell, words, self.cwd, self.stdin, in_force, self.part)
        return self.shell.judge_program(inner) if words else UNKNOWN

    def judge_script(self, text: str, arguments: Sequence[str] = ()) -> str:
        """Judge text that this command hands to a new shell, and return what that prints."""
        return self.shell.judge_script(text, self, arguments)

    def _judge_path(self, use: Use, name: str) -> Finding | None:
        self.shell.spend(1 + (name.count("/") + self.cwd.count("/")) // 16)
        if _NO_FILE.fullmatch(name):
            return None
        return judge_path(self.places, use, name, self.cwd, shell=True)

    def _is_masked(self, name: str, finding: Finding) -> bool:
        """Return whether masking is left to hide it: a project's secret file that `*` includes."""
        return (
            isinstance(name, GlobMatch)
            and name.incidental
            and finding.category == "secret"
            and self.place_of(finding.path) == "project"
        )


def without_leading(words: list[str], word: str) -> list[str]:
    return words[1:] if words[:1] == [word] else words


def aims_at_secrets(pattern: str) -> bool:
    return is_secret_name(os.path.basename(pattern).replace("*", ""))


class Arguments:
    """A program's arguments, sorted into options and operands as `getopt` would."""

    def __init__(self, words: Sequence[str], valued: str = "", *, wraps: bool = False) -> None:
        """Sort them. The `valued` options take a value. With `wraps`, an operand ends options."""
        self.options: list[tuple[str, str]] = []  # `-xvf a` is ("-x", ""), ("-v", ""), ("-f", "a")
        self.operands: list[str] = []
        self._valued = valued.split()
        self._present: dict[str, bool] = {}  # handlers ask again for each operand
        rest = iter(words)
        for word in rest:
            if word == "--":
                self.operands.extend(rest)
            elif not word.startswith("-") or word == "-":
                self.operands.append(word)
                if wraps:
                    self.operands.extend(rest)
            elif word.startswith("--") or word in self._valued:
                name, equals, value = word.partition("=")
                # Whole names only: `--color` must not swallow a word because `--colors` would.
                if name in self._valued and not equals:
                    value = next(rest, "")
                self.options.append((name, value))
            else:
                for index, letter in enumerate(word[1:64], 2):
                    if f"-{letter}" in self._valued:
                        self.options.append((f"-{letter}", word[index:] or next(rest, "")))
                        break
                    self.options.append((f"-{letter}", ""))
        self.names = {name for name, _ in self.options}  # as they were written
        self.first = self.operands[0] if self.operands else ""

    def values(self, names: str) -> list[str]:
        """Return the values given to any of the space-separated options."""
        wanted = names.split()
        return [value for option, value in self.options if self._is_one_of(option, wanted)]

    def has(self, names: str) -> bool:
        if names not in self._present:
            self._present[names] = bool(self.values(names))
        return self._present[names]

    def _is_one_of(self, option: str, names: Sequence[str]) -> bool:
        if option.startswith("--") and option not in self._valued:  # as in `git reset --har`
            return any(name.startswith(option) for name in names)
        return option in names
