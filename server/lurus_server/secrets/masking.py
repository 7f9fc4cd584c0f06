"""Masking known secret values in text, whole or as it streams."""

from __future__ import annotations

import codecs
import os
import threading
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path

import trio

from lurus_server.core.sensitive import REGISTRY_SETTINGS, is_env_file
from lurus_server.core.workspace import Workspace
from lurus_server.secrets.assignments import CONTEXT_CHARS, Assignments
from lurus_server.secrets.files import SecretFiles, may_hold_secrets
from lurus_server.secrets.git_settings import GitFiles
from lurus_server.secrets.matcher import SubstringMatcher
from lurus_server.secrets.values import (
    Word,
    can_mask,
    holds_secret,
    in_utf16,
    parse_env,
    private_key_lines,
    secret_values,
    spellings,
    values_in_file,
)

MASK = "[masked secret]"
MAX_FILE_BYTES = 1024 * 1024
_PIECE_CHARS = 1024
_TELLING_CHARS = 8  # a shorter start of a secret is often that of an ordinary word too


class SecretStore:
    """The secrets of each project, kept apart, and those of the user that hold everywhere."""

    def __init__(self) -> None:
        self._everywhere: set[str | Word] = set()
        self._projects: dict[tuple[Path, ...], Secrets] = {(): Secrets()}

    def add(self, values: Iterable[str | Word]) -> None:
        """Mask these in every project."""
        if fresh := set(values) - self._everywhere:
            self._everywhere |= fresh
            for secrets in self._projects.values():
                secrets.add(fresh)

    def of_project(self, *folders: Path) -> Secrets:
        """Return the secrets that all sessions in these folders share."""
        if folders not in self._projects:
            self._projects[folders] = Secrets()
            self._projects[folders].add(self._everywhere)
        return self._projects[folders]

    def mask(self, text: str) -> str:
        """Hide the secrets of every project, for the log that they share."""
        for secrets in list(self._projects.values()):
            text = secrets.mask(text)
        return text


class Secrets:
    """One project's secret values. None is forgotten: an old key may still be valid."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._new: list[str] = []
        self._verbatim: list[str] = []
        self._needles = SubstringMatcher()
        self._assignments = Assignments()
        self._trees: dict[Path, SecretFiles] = {}
        self._homes: set[Path] = set()
        self._users_git = GitFiles(self.set_source)
        self._first_scans: list[threading.Thread] = []
        self._sources: dict[Hashable, set[str | Word]] = {}
        self.retired: set[str | Word] = set()  # a later process cannot find these by itself
        self._lock = threading.Lock()

    def add(self, values: Iterable[str | Word]) -> None:
        """Mask these, except stand-ins such as `x` or `ollama` that local servers take as a key."""
        with self._lock:
            for value in values:
                if isinstance(value, Word):
                    if can_mask(value.text):
                        self._assignments.add(value)
                        self._verbatim.append(in_utf16(value.text))
                elif can_mask(value.strip()):
                    fresh = set(_pieces(value.strip())) - self._values
                    self._new += fresh
                    self._values |= fresh

    def set_source(self, source: Hashable, values: Iterable[str | Word]) -> None:
        """Mask the values that a file or a hook holds now, and retire those that it held before."""
        now = set(values)
        self.add(now - self._values)
        before, self._sources[source] = self._sources.get(source, set()), now
        self.retire(before - now)

    def retire(self, values: Iterable[str | Word]) -> None:
        """Go on masking values that are no longer where they were found."""
        if new := set(values) - self.retired:
            self.add(new)
            self.retired = self.retired | new  # anew, since a scan may run beside a reader

    def add_variables(self, variables: Mapping[str, str]) -> None:
        """Mask those values that are secret by their name or their looks."""
        self.add(secret_values(variables.items()))

    def learn(self, path: Path | str) -> None:
        """Mask the secret values of a file, if its name makes it a secret file."""
        folder, name = os.path.split(path)
        if is_env_file(name):
            example = parse_env(_read(os.path.join(folder, ".env.example")))
            public = {value for _, value in example}
            variables = list(parse_env(_read(path)))
            self.set_source(str(path), secret_values(variables, public))
            self._assignments.public |= public
            self._assignments.names |= {pair[0] for pair in variables if holds_secret(*pair)}
        elif may_hold_secrets(name):
            self._learn_credentials(path)

    def begin_scan(self, workspace: Workspace, original: Path) -> None:
        """Start to learn a session's secrets. A copy lacks the ignored `.env` of its `original`."""
        scans = [*self.scan(workspace), *self.scan_folders(original)]
        self._first_scans = [each for each in (*self._first_scans, *scans) if each.is_alive()]

    async def scanned(self) -> None:
        """Wait for `begin_scan` to finish, which in a large tree outlasts a session's opening."""
        for scan in self._first_scans:
            if scan.is_alive():
                await trio.to_thread.run_sync(scan.join, abandon_on_cancel=True)

    def scan(self, workspace: Workspace) -> list[threading.Thread]:
        """Learn the project's secret files, as far as they are new or changed.

        A large tree is finished by the threads returned; join them to be sure of the deepest files.
        """
        if workspace.user_home not in self._homes:
            self._homes.add(workspace.user_home)
            for name in REGISTRY_SETTINGS:  # the sandbox leaves these readable
                self._learn_credentials(f"{workspace.user_home}/{name}")
            self._users_git.watch_user(workspace.user_home)
        self._users_git.refresh()
        self._tree(workspace.root).watch(str(workspace.cwd))
        return self.scan_folders(workspace.root, *workspace.added)

    def scan_folders(self, *roots: Path) -> list[threading.Thread]:
        return [thread for root in roots if (thread := self._tree(root).refresh())]

    def mask(self, text: str) -> str:
        return _cover(text, self._spans(text), 0, len(text))

    def holds_known_value(self, text: str) -> bool:
        """Tell whether a text has a secret that we were given, and not only one by its looks."""
        return any(True for _ in self._current().spans(text))

    def mask_cut(self, line: str) -> str:
        """Mask a line that was cut short, and so may end with the start of a secret."""
        start = self._current().undecided_from(line)
        cut = [(start, len(line))] if len(line) - start >= _TELLING_CHARS else []
        return _cover(line, sorted([*self._spans(line), *cut]), 0, len(line)) if cut else line

    def stream(self, workspace: Workspace | None = None) -> MaskedStream:
        """Mask the output of a command, which may print a secret file that it has just made."""
        return MaskedStream(self, workspace)

    def _tree(self, root: Path) -> SecretFiles:
        if root not in self._trees:
            # A batch opens and removes a worktree for each prompt.
            self._trees = {path: tree for path, tree in self._trees.items() if os.path.isdir(path)}
            self._trees[root] = SecretFiles(str(root), self.learn, GitFiles(self.set_source))
        return self._trees[root]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        return sorted([*self._current().spans(text), *self._assignments.spans(text)])

    def _learn_credentials(self, path: Path | str) -> None:
        text = _read(path)
        if "\0" in text:
            return
        # A project may have hundreds of test keys, whose lines are base64 already.
        lines = set(private_key_lines(text))
        with self._lock:
            self._verbatim += lines - self._values
            self._values |= lines
        is_key = text.lstrip().startswith("-----BEGIN")
        self.set_source(str(path), [*lines, *(() if is_key else values_in_file(text))])

    def _current(self) -> SubstringMatcher:
        # Spelt out on first use, which a prompt without tool calls never pays for.
        with self._lock:
            if self._new or self._verbatim:
                self._needles.add(self._verbatim)
                self._needles.add(spelling for value in self._new for spelling in spellings(value))
                self._new, self._verbatim = [], []
            return self._needles


class MaskedStream:
    """The masking of text that comes in pieces, with the same result as masking it whole.

    Each piece is added to the text that is held, and all is released up to where more text could
    still complete a secret. The end of the released line is held as well, since a value may be
    secret only by the name before it.
    """

    def __init__(self, secrets: Secrets, workspace: Workspace | None) -> None:
        self._secrets, self._workspace = secrets, workspace
        self._held = ""
        self._sent = 0  # how much of `_held` was sent already, and is kept for the names in it
        self._covered = 0  # how much of `_held` was sent, or lies under a mask that was

    def feed(self, text: str) -> str:
        secrets, text = self._secrets, self._held + text
        if self._workspace:
            secrets.scan(self._workspace)
        ends = (each.undecided_from(text) for each in (secrets._current(), secrets._assignments))
        return self._release(text, max(self._sent, min(ends)))

    def flush(self) -> str:
        return self._release(self._held, len(self._held))

    def _release(self, text: str, end: int) -> str:
        spans = [span for span in self._secrets._spans(text) if span[0] < end]
        released = _cover(text, spans, self._covered, end)
        kept = max(end - CONTEXT_CHARS, text.rfind("\n", 0, end) + 1)
        self._covered = max(end, self._covered, *(stop for _, stop in spans)) - kept
        self._held, self._sent = text[kept:], end - kept
        return released


def _pieces(value: str) -> list[str]:
    """Cut a long value up, since searching for one that overlaps itself takes quadratic time."""
    starts = range(0, len(value) - _PIECE_CHARS, _PIECE_CHARS)
    return [*(value[start : start + _PIECE_CHARS] for start in starts), value[-_PIECE_CHARS:]]


def _cover(text: str, spans: list[tuple[int, int]], start: int, end: int) -> str:
    """Return `text[start:end]` with one mask for each run of overlapping spans."""
    pieces = []
    for first, stop in spans:
        if first >= start:
            pieces += [text[start:first], MASK]
        start = max(start, stop)
    return "".join([*pieces, text[start:end]])


def _read(path: Path | str) -> str:
    if not os.path.isfile(path):  # opening a named pipe would wait for ever
        return ""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except OSError:
        return ""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves it
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
