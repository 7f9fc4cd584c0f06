"""A command to run, and how it ended."""

from __future__ import annotations

from typing import NamedTuple

from lurus_server.policy.access import Grants

STILL_RUNNING = "[Still running.]"


class ShellCommand(NamedTuple):
    """A shell command that may run, and the terms on which it does."""

    text: str
    read_only: bool = False
    may_edit: bool = True  # or else the project's files are closed to it, since nobody records them
    sandboxed: bool = True
    has_terminal: bool = False
    is_the_users: bool = False  # so what it detaches, such as an editor, is theirs too
    approved: bool = False  # it may change protected files
    owner: str | None = None  # the Agent call whose subagent runs it
    variables: dict[str, str] | None = None  # beyond those that every command gets
    grants: Grants | None = None  # asks for the hosts and credentials that it turns out to need


class CommandResult(NamedTuple):
    text: str
    failed: bool = False
    undone: tuple[str, ...] = ()  # a sentence for each protected file that was put back
    exit_code: int | None = None
