"""Commands: the prompts that a user calls as `/name arguments`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lurus_protocol.errors import LurusError
from lurus_server.config.home import Home
from lurus_server.core.text import one_line
from lurus_server.project import Notify
from lurus_server.project.frontmatter import FrontMatter
from lurus_server.project.skills import Skill, describe, introduction
from lurus_server.project.sources import (
    ProjectView,
    Source,
    checked_name,
    load_definitions,
    markdown_files,
)
from lurus_server.project.templates import Piece, Template

# Takes the arguments as they were typed. It raises LurusError if there is no prompt to give.
Expand = Callable[[str], Awaitable[list[Piece]]]


class Command(NamedTuple):
    """A prompt with a name, from a file, a skill or an MCP server."""

    name: str
    description: str
    argument_hint: str
    expand: Expand
    is_skill: bool = False
    mentions_files: bool = True  # an `@path` in its text attaches that file


def load_commands(
    home: Home,
    root: Path | None,
    view: ProjectView,
    skills: Sequence[Skill],
    working_root: Path,
    session_id: str,
    notify: Notify,
    skip: Notify,
) -> list[Command]:
    """List the skills that users may call, then the command files. The first of a name counts.

    `skip` is told now of the files that cannot be used, and `notify` of a command's later use.
    """

    def expander(file: Source, start: str = "") -> Expand:
        async def expand(arguments: str) -> list[Piece]:
            try:
                pieces = Template(file, notify).fill(arguments, working_root, session_id)
            except ValueError as cause:
                problem = f"Cannot use {file.path}: {cause}. Correct it, then try again."
                raise LurusError("invalid_settings", problem) from None
            return [Piece(start), *pieces]

        return expand

    def define(folder: Source, file: Source) -> Command:
        head = FrontMatter(file.read(), optional=True)
        name = _typable(":".join(file.path.relative_to(folder.path).with_suffix("").parts))
        hint = one_line(head.prose("argument-hint"))
        return Command(checked_name(name), describe(head), hint, expander(file))

    folders = view.markdown_folders(home, root, "commands")
    called = [
        Command(
            _typable(skill.file.path.parent.name),
            skill.description,
            skill.argument_hint,
            expander(skill.file, introduction(skill)),
            is_skill=True,
        )
        for skill in skills
        if skill.for_user
    ]
    return called + load_definitions(folders, markdown_files, define, skip, "command_skipped")


def _typable(name: str) -> str:
    return "-".join(name.split())
