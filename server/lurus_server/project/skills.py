"""Skills: instructions that the model sees by name and description, and loads when it needs one."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from lurus_server.config.home import Home
from lurus_server.core.sensitive import SKILL_FOLDERS
from lurus_server.core.text import one_line
from lurus_server.project import Notify
from lurus_server.project.frontmatter import FrontMatter
from lurus_server.project.sources import (
    AT_ROOT,
    MAX_DESCRIPTION_CHARS,
    ProjectView,
    Source,
    checked_name,
    entries,
    load_definitions,
)


class Skill(NamedTuple):
    """A folder with a SKILL.md, as that file's front matter describes it."""

    name: str
    description: str
    folder: Path  # with links resolved
    file: Source
    argument_hint: str = ""
    for_model: bool = True  # authors turn this off for side effects, such as a deployment
    for_user: bool = True


def load_skills(
    home: Home, root: Path | None, notify: Notify, view: ProjectView = AT_ROOT
) -> list[Skill]:
    """Load the skills. A project's hides the user's of the same name."""
    folders = view.folders(home, root, SKILL_FOLDERS)
    folders += [Source(home.user_home / name, home, None) for name in SKILL_FOLDERS]
    return load_definitions(folders, _files_in, _define, notify, "skill_skipped")


def describe(head: FrontMatter) -> str:
    """Return a skill's or command's description, which defaults to its first line."""
    text = head.prose("description") or head.body.partition("\n")[0].lstrip("# ")
    if not (text := f"{text} {head.prose('when_to_use')}".strip()):
        raise ValueError("it has neither a `description` nor any text")
    return one_line(text, MAX_DESCRIPTION_CHARS)


def _files_in(folder: Source, notify: Notify, code: str) -> list[Source]:
    files = (entry.child("SKILL.md") for entry in entries(folder, notify, code))
    return [file for file in files if file.exists()]


def _define(_top: Source, file: Source) -> Skill:
    head, folder = FrontMatter(file.read(), optional=True), file._replace(path=file.path.parent)
    return Skill(
        checked_name(head.text("name") or folder.path.name),
        describe(head),
        folder.target(),
        file,
        one_line(head.prose("argument-hint")),
        for_model=not head.flag("disable-model-invocation", default=False),
        for_user=head.flag("user-invocable", default=True),
    )


def introduction(skill: Skill) -> str:
    return f"Paths in this skill are relative to its folder, {skill.folder}\n\n"
