"""Skills: instructions that the model sees by name and description, and loads when it needs one."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.errors import ToolError
from lurus_server.core.sensitive import SKILL_FOLDERS
from lurus_server.core.text import MAX_OUTPUT_CHARS, clip, one_line
from lurus_server.extensions.frontmatter import FrontMatter
from lurus_server.extensions.sources import (
    AT_ROOT,
    MAX_DESCRIPTION_CHARS,
    ProjectView,
    Source,
    checked_name,
    entries,
    load_definitions,
)
from lurus_server.policy.access import Access
from lurus_server.tools.base import Call, Tool, ToolResult, tool_spec

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from lurus_server.config.home import Home
    from lurus_server.core.conversation import Json
    from lurus_server.extensions import Notify


class Skill(NamedTuple):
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


class SkillTool(Tool):
    concurrent = True

    def __init__(self, skills: Sequence[Skill]) -> None:
        self._skills = {skill.name: skill for skill in skills}
        listing = "".join(f"\n- {skill.name}: {skill.description}" for skill in skills)
        self.spec = tool_spec(
            "Skill",
            f"Load a skill's instructions. Do so first when a task fits one of these:{listing}",
            {"skill": {"type": "string"}},
            {"args": {"type": "string"}},
        )

    def access(self, input_: Json) -> Access:
        return Access("Skill", "none", one_line(input_["skill"]))

    async def run(self, call: Call) -> ToolResult:
        from lurus_server.extensions.templates import Template

        if not (skill := self._skills.get(call.input["skill"])):
            raise ToolError(f"There is no such skill. Choose one of: {', '.join(self._skills)}.")
        root, session_id = call.files.workspace.root, call.reporter.address["sessionId"] or ""
        try:
            template = Template(skill.file, call.reporter.notice)
            pieces = template.fill(call.input.get("args", ""), root, session_id)
        except ValueError as cause:
            raise ToolError(f"Cannot load {skill.file.path}: {cause}. Go on without it.") from None
        body = "".join(f"(run `{text}` for this)" if runs else text for text, runs in pieces)
        where = f"Read {skill.folder / 'SKILL.md'} for the rest."
        room = MAX_OUTPUT_CHARS - len(introduction(skill)) - len(where) - 100
        return ToolResult(introduction(skill) + clip(body, room, where))


def introduction(skill: Skill) -> str:
    return f"Paths in this skill are relative to its folder, {skill.folder}\n\n"
