"""The shell lines that SessionStart hooks leave in CLAUDE_ENV_FILE, to run before each command."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from lurus_server.secrets.masking import Secrets
from lurus_server.secrets.values import parse_env, secret_values
from lurus_server.storage.journal import Journal
from lurus_server.storage.notes import read_note, write_note


class Export(NamedTuple):
    """What one run of a hook wrote."""

    command: str
    source: str  # why the hook ran: `startup` or `resume`
    script: str
    confined: bool


class HookVariables:
    """A session's exports. A resume keeps them, since a hook may run only at `startup`."""

    def __init__(self, journal: Journal, secrets: Secrets, commands: Collection[str]) -> None:
        """Take up the saved exports of the hooks whose `commands` are still in force."""
        self._journal, self._secrets = journal, secrets
        saved = [Export(*fields) for fields in read_note(journal, "hookVariables") or ()]
        self._exports = [each for each in saved if each.command in commands]
        for each in saved:
            self._mask(each)

    def add(self, export: Export) -> None:
        """Put an export in force, in place of the one from the same hook and source."""
        self._mask(export)
        others = [each for each in self._exports if each[:2] != export[:2]]
        self._exports = [*others, export]
        write_note(self._journal, "hookVariables", list(map(list, self._exports)))

    def scripts(self, *, sandboxed: bool) -> list[str]:
        """Return what runs before a command. What came from the sandbox never runs outside it."""
        return [each.script for each in self._exports if sandboxed or not each.confined]

    def _mask(self, export: Export) -> None:
        values = secret_values(list(parse_env(export.script)))
        self._secrets.set_source((self._journal.id, export.command, export.source), values)
