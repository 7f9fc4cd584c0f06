"""What the shell may know at one point of a script. Branches make several such states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lurus_server.policy.shell.expansion import FETCHED, UNKNOWN
from lurus_server.policy.shell.syntax import Unclear

MAX_STATES = 8
_MAX_VALUE_CHARS = 10_000


class ShellState(NamedTuple):
    """The working folder and the variables, as far as they are known."""

    cwd: str
    variables: dict[str, str]  # never changed in place

    def set(self, name: str, value: str) -> ShellState:
        return ShellState(self.cwd, {**self.variables, name: bounded(value)})

    def assign(self, assignment: str) -> ShellState:
        name, _, value = assignment.partition("=")
        if name.endswith("+"):
            return self.set(name[:-1], self.variables.get(name[:-1], "") + value)
        return self.set(name, value)

    def called_with(self, arguments: Sequence[str]) -> ShellState:
        """Return this state with new positional parameters. `arguments` starts with `$0`."""
        kept = {name: value for name, value in self.variables.items() if not name.isdigit()}
        kept |= {str(index): value for index, value in enumerate(arguments[:10])}
        return ShellState(self.cwd, kept).set("@", " ".join(arguments[1:]) or UNKNOWN)


class Exits(NamedTuple):
    """The states in which a part of a script may pass and may fail, and what it may print."""

    passed: list[ShellState]
    failed: list[ShellState]
    output: str = ""

    @property
    def states(self) -> list[ShellState]:
        return merged(self.passed + self.failed)


def bounded(value: str) -> str:
    """Limit the size of a value, so that one that doubles in a loop cannot fill the memory."""
    if len(value) <= _MAX_VALUE_CHARS:
        return value
    return FETCHED if FETCHED in value else UNKNOWN


def joined(outcomes: list[Exits]) -> Exits:
    if len(outcomes) == 1:
        return outcomes[0]
    passed = merged([state for outcome in outcomes for state in outcome.passed])
    failed = merged([state for outcome in outcomes for state in outcome.failed])
    return Exits(passed, failed, bounded("\n".join({o.output: None for o in outcomes})))


def merged(states: list[ShellState]) -> list[ShellState]:
    """Return the states without repeats.

    Of too many, one is kept for each folder, with the variables they share.
    """
    distinct = [state for index, state in enumerate(states) if state not in states[:index]]
    if len(distinct) <= MAX_STATES:
        return distinct
    shared = {
        name: value
        for name, value in distinct[-1].variables.items()
        if all(state.variables.get(name, value) == value for state in distinct)
    }
    folders = dict.fromkeys(state.cwd for state in distinct)
    if len(folders) > 4 * MAX_STATES:
        raise Unclear(f"may end up in more than {4 * MAX_STATES} different folders")
    return [ShellState(cwd, shared) for cwd in folders]
